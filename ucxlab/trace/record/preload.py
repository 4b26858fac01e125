"""Naming the probe to the dynamic loader, which splits LD_PRELOAD at spaces and colons and has no quoting."""

import contextlib
import hashlib
import os
import re
from pathlib import Path

from ucxlab.errors import Error

_EXPANDED = r"\$\{?(ORIGIN|LIB|PLATFORM)\b"
_BREAKS_PRELOAD = re.compile(f"[ :]|{_EXPANDED}")
_BREAKS_SEARCH = re.compile(f"[;:]|{_EXPANDED}")


def variables(library: str, folder: Path) -> dict[str, str]:
    """What preloads `library` on every host that records to `folder`, also after the command has ended."""
    if not _BREAKS_PRELOAD.search(library):
        return _after_theirs(LD_PRELOAD=library)
    cache = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")).absolute() / "ucxlab"
    # Whoever records can reach the trace's folder; a home is shared by most clusters, but not by all.
    for home in (folder, cache):
        if not _BREAKS_PRELOAD.search(str(home)) and (link := _link(library, home)):
            return _after_theirs(LD_PRELOAD=str(link))
    # A search path may hold spaces. It comes last because job scripts often replace it.
    if not _BREAKS_SEARCH.search(str(folder)) and (link := _link(library, folder)):
        return _after_theirs(LD_PRELOAD=link.name, LD_LIBRARY_PATH=str(folder))
    raise Error(
        f"The loader cannot preload {library}, because of a space or colon in its path, and no link to it "
        f"can be used in {folder} or {cache}. Record to a folder whose path has neither."
    )


def remove_link(library: str, folder: Path) -> None:
    (folder / _link_name(library)).unlink(missing_ok=True)


def _after_theirs(**ours: str) -> dict[str, str]:
    """A sanitizer's runtime insists on coming first."""
    return {name: ":".join(filter(None, [os.environ.get(name), path])) for name, path in ours.items()}


def _link_name(library: str) -> str:
    """One for each installation, since hosts may differ in where ucxlab is."""
    return f".probe-{hashlib.sha256(os.fsencode(library)).hexdigest()[:12]}.so"


def _link(library: str, home: Path) -> Path | None:
    link = home / _link_name(library)
    with contextlib.suppress(OSError):
        home.mkdir(parents=True, exist_ok=True)
        with contextlib.suppress(FileExistsError):  # another rank was first
            link.symlink_to(library)
        if os.readlink(link) == library:
            return link
    return None
