"""One colour per transport, the same in every plot and every process."""

import zlib

from matplotlib.colors import to_hex, to_rgb
from matplotlib.typing import ColorType

UNKNOWN = "unknown"
INK = "#333333"
MUTED = "#666666"
RECEIVE_TINT = 0.62

# The transports that are usually seen together take Okabe and Ito's colours, the rest Paul Tol's.
_TRANSPORTS = {
    "self": "#3A3A3A",
    "posix": "#0072B2",
    "sysv": "#56B4E9",
    "cma": "#009E73",
    "tcp": "#D55E00",
    "rc_verbs": "#CC79A7",
    "cuda_copy": "#E69F00",
    "rc_mlx5": "#882255",
    "dc_mlx5": "#332288",
    "ud_verbs": "#DDCC77",
    "ud_mlx5": "#999933",
    "cuda_ipc": "#117733",
    "rocm_copy": "#AA4499",
    "rocm_ipc": "#CC6677",
    "xpmem": "#44AA99",
    "knem": "#661100",
    UNKNOWN: "#A8A8A8",
}
# What a thread was doing. Warm hues are waits for another process.
ACTIVITIES = {
    "outside": "#DDE8D6",
    "late_sender": "#EE6677",
    "late_receiver": "#EE9944",
    "collective": "#AA3377",
    "no_progress": "#EEDD55",
    "connection": "#997755",
    "registration": "#44AA99",
    "backpressure": "#66CCEE",
    "transfer": "#4477AA",
    UNKNOWN: "#A8A8A8",
}
# For any other name, such as an imported cluster's: hues that the transports of one host leave free.
_OTHERS = ("#762A83", "#B8860B", "#C51B7D", "#8C510A", "#9970AB", "#6B6B00", "#E07B91")


def color(transport: object) -> str:
    """The colour of a transport, as `#RRGGBB`; grey for a null."""
    name = transport if isinstance(transport, str) else UNKNOWN
    return _TRANSPORTS.get(name) or _OTHERS[zlib.crc32(name.encode(errors="replace")) % len(_OTHERS)]


def tint(base: str, amount: float) -> str:
    """`base` mixed with that share of white, or of black where the share is negative."""
    towards = 1.0 if amount > 0 else 0.0
    red, green, blue = (part + (towards - part) * abs(amount) for part in to_rgb(base))
    return to_hex((red, green, blue))


def contrast(one: ColorType, other: ColorType) -> float:
    """WCAG's ratio, from 1 to 21. Text needs 4.5."""

    def luminance(color: ColorType) -> float:
        red, green, blue = (
            c / 12.92 if c <= 0.04045 else ((c + 0.055) / 1.055) ** 2.4 for c in to_rgb(color)
        )
        return 0.2126 * red + 0.7152 * green + 0.0722 * blue

    darker, lighter = sorted(map(luminance, (one, other)))
    return (lighter + 0.05) / (darker + 0.05)


def ink_on(background: str) -> str:
    """A colour in which text can be read on this one."""
    return max(("white", "black"), key=lambda ink: contrast(ink, background))


def order(transport: str) -> tuple[int, str]:
    """Sort key that lists transports alike everywhere."""
    known = list(_TRANSPORTS)
    return (known.index(transport) if transport in known else len(known) - 2, transport)
