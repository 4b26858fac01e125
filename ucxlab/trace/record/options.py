"""The choices that every way of recording shares."""

from collections.abc import Mapping

from ucxlab.errors import Error, suggest
from ucxlab.units import format_size

LEVELS = ("counts", "events")
DEFAULT_MAX_BYTES = 1 << 30
# Records name each other by 32-bit offsets, in units of 8 bytes.
_SMALLEST_CAP, _LARGEST_CAP = 64 << 10, 31 << 30


def check(level: str, max_bytes: int) -> None:
    if level not in LEVELS:
        raise Error(f"The level is 'counts' or 'events', not {level!r}.{suggest(str(level), LEVELS)}")
    if not isinstance(max_bytes, int) or not _SMALLEST_CAP <= max_bytes <= _LARGEST_CAP:
        raise Error(
            f"The size cap is a number of bytes from {format_size(_SMALLEST_CAP)} to "
            f"{format_size(_LARGEST_CAP)}, not {max_bytes!r}."
        )


def rank_in(environment: Mapping[str, str]) -> int | None:
    names = ["OMPI_COMM_WORLD_RANK", "PMIX_RANK", "PMI_RANK"]
    # A batch script has SLURM_PROCID=0 too, without being a rank of anything.
    if "SLURM_STEP_ID" in environment:
        names.append("SLURM_PROCID")
    values = (environment.get(name, "") for name in names)
    return next(
        (int(value) for value in values if value.isascii() and value.isdigit() and len(value) < 10), None
    )
