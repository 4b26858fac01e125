"""The exception and warning that users see, and help for wording them."""

import difflib
from collections.abc import Iterable


class Error(Exception):
    """Something the user can put right. The message names the cause and the remedy."""


class TraceWarning(UserWarning):
    """A trace is usable but lacks something; the message says what."""


def suggest(name: str, known: Iterable[str]) -> str:
    """A sentence, with its leading space, that offers the known name nearest to a mistyped one."""
    by_lower = {each.lower(): each for each in known}
    nearest = difflib.get_close_matches(name.lower(), by_lower, n=1, cutoff=0.5)
    return f" Did you mean {by_lower[nearest[0]]!r}?" if nearest else ""
