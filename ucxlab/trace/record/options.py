"""The choices that every way of recording shares."""

from collections.abc import Mapping

from ucxlab.errors import Error, suggest
from ucxlab.trace.record import launchers
from ucxlab.units import format_size

LEVELS = ("counts", "profile", "events")
KEEPS = ("first", "last")
DEFAULT_MAX_BYTES = 1 << 30
MOST_CALLERS = 64
# NVTX serves the one tool that this names. One that the user has named is left in place.
NVTX_TOOL = "NVTX_INJECTION64_PATH"
# The probe sets aside addresses for the whole file.
_SMALLEST_CAP, _LARGEST_CAP = 64 << 10, 31 << 30


def check(level: str, max_bytes: int, keep: str = "first", stacks: int = 0) -> None:
    if type(stacks) is not int or not 0 <= stacks <= MOST_CALLERS:
        raise Error(f"The depth of stacks is a number of callers from 0 to {MOST_CALLERS}, not {stacks!r}.")
    if stacks and level == "counts":
        raise Error("Level 'counts' has no sites, and so no stacks. Choose level 'profile' or 'events'.")
    if keep not in KEEPS:
        raise Error(
            f"A trace keeps the 'first' or the 'last' events, not {keep!r}.{suggest(str(keep), KEEPS)}"
        )
    if level not in LEVELS:
        raise Error(
            f"The level is 'counts', 'profile' or 'events', not {level!r}.{suggest(str(level), LEVELS)}"
        )
    if not isinstance(max_bytes, int) or not _SMALLEST_CAP <= max_bytes <= _LARGEST_CAP:
        raise Error(
            f"The size cap is a number of bytes from {format_size(_SMALLEST_CAP)} to "
            f"{format_size(_LARGEST_CAP)}, not {max_bytes!r}."
        )


def rank_in(environment: Mapping[str, str]) -> int | None:
    return next((rank for _, rank in launchers.ranks(environment)), None)


def size_in(environment: Mapping[str, str]) -> int | None:
    """How many ranks the launcher that `rank_in` believes has started."""
    own = rank_in(environment)
    for launcher, rank in launchers.ranks(environment):
        if rank != own:
            break
        # PMIx and PALS give no size, but srun and PALS give the same rank under a second name that has one.
        if launcher.size:
            size = launchers.number(environment, launcher.size)
            return size if size and rank < size else None
    return None
