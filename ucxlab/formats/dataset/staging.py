"""Makes an export appear whole or not at all, and replace only what it was asked to."""

import contextlib
import os
import re
import tempfile
from collections.abc import Iterator
from pathlib import Path

from ucxlab.errors import Error
from ucxlab.formats.dataset import manifest

_OTF2_FILE = re.compile(r"traces(\.otf2|\.def|/\d+\.(evt|def))?")


@contextlib.contextmanager
def staged(out: Path, *, folder: bool, overwrite: bool, source: Path | None) -> Iterator[Path]:
    """Give a path to write to, and move it to `out` if the block succeeds."""
    try:
        out = Path(os.path.realpath(out))
        _check(out, folder, overwrite, source)
        if not out.parent.exists():
            out.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".ucxlab-export-", dir=out.parent) as scratch:
            draft, old = Path(scratch, "new"), Path(scratch, "old")
            if folder:
                draft.mkdir()
            yield draft
            _check(out, folder, overwrite, source)  # Something may have appeared meanwhile.
            try:
                if folder and out.exists():
                    out.rename(old)
                draft.replace(out)
            finally:
                if old.exists() and not out.exists():
                    old.rename(out)
    except OSError as error:
        reason = os.strerror(error.errno) if error.errno else error
        raise Error(f"Cannot export to {out}: {reason}. Nothing was changed; choose another place.") from None


def _foreign_file(out: Path) -> Path | None:
    anchor = out / "traces.otf2"
    if not (anchor.is_file() and b"ucxlab " in anchor.read_bytes()):
        return manifest.foreign_file(out)
    entries = (entry.relative_to(out) for entry in out.rglob("*"))
    return next((entry for entry in entries if not _OTF2_FILE.fullmatch(str(entry))), None)


def _check(out: Path, folder: bool, overwrite: bool, source: Path | None) -> None:
    if not out.exists():
        return
    source = source and source.resolve()
    if source and source.is_relative_to(out):
        raise Error(f"{out} holds what is being exported. Choose another name.")
    if not (out.is_dir() if folder else out.is_file()):
        wanted = "folder" if folder else "regular file"
        raise Error(f"{out} exists and is not a {wanted}, which this format needs. Choose another name.")
    if folder:
        if Path.cwd().is_relative_to(out):
            raise Error(f"An export is a folder of its own, and {out} is the one you are in. Name a new one.")
        if not any(out.iterdir()):
            return
        if foreign := _foreign_file(out):
            raise Error(
                f"{out} holds {foreign}, which is not part of an export, so it is never overwritten. "
                "Choose another folder."
            )
    elif source and out.is_relative_to(source) and out.suffix != ".pftrace":
        raise Error(f"{out} may be part of what is being exported. Choose another name.")
    if not overwrite:
        raise Error(f"{out} exists. Choose another name, or replace it with --overwrite (overwrite=True).")
