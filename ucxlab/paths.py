"""Paths as users give them."""

import os
from pathlib import Path

from ucxlab.errors import Error


def user_path(given: object) -> Path:
    """With `~` expanded."""
    if not isinstance(given, str | os.PathLike) or not os.fspath(given) or "\0" in os.fsdecode(given):
        raise Error(f"{given!r:.80} is not a path. Give the name of one file or folder.")
    return Path(os.path.expanduser(os.fsdecode(given)))
