"""What a sweep's transport names mean to UCX."""

import re
from collections.abc import Iterable

from ucxlab.errors import Error, suggest

LOCAL = ("self", "posix", "sysv", "cma", "tcp")
ALONE = ("self", "cuda_copy", "rocm_copy")  # these reach only their own process

# These carry no active messages or cannot connect by themselves, so UCP needs a second transport.
_PARTNERS = {"cma": "posix", "knem": "posix", "rc_verbs": "ud_verbs", "rc_mlx5": "ud_mlx5"}
_PARTNERS |= {"cuda_copy": "self", "rocm_copy": "self", "cuda_ipc": "posix", "rocm_ipc": "posix"}
_ALIASES = ("all", "sm", "shm", "mm", "ib", "rc", "rc_v", "rc_x", "ud", "ud_v", "ud_x", "dc", "dc_x")
_GPU = ("cuda", "gdr_copy", "rocm", "ze_copy")
_KNOWN = (*LOCAL, *_PARTNERS, *_PARTNERS.values(), *_ALIASES, *_GPU, "xpmem", "dc_mlx5", "srd", "ugni")


def transport_name(name: object) -> str:
    """One value of the transport axis: a transport, or several joined as in `UCX_TLS`."""
    joined = ",".join(part for part in re.split(r"[\s,+]+", str(name).lower()) if part)
    if not isinstance(name, str) or not re.fullmatch(r"\^?\w+(,\w+)*", joined):
        raise Error(f"{name!r} is not the name of a transport. Every machine has {', '.join(LOCAL)}.")
    return joined


def check_known(name: str, present: Iterable[str]) -> None:
    """Refuse a typo. A real transport that this machine lacks passes, and becomes `unsupported` rows."""
    present = sorted(set(present))
    for part in name.removeprefix("^").split(","):
        if part not in (*_KNOWN, *present):
            hint = suggest(part, (*present, *_KNOWN))
            raise Error(f"transports: UCX has no {part!r}.{hint} Present here: {', '.join(present)}.")


def needs_nic(name: str) -> bool:
    """Whether `name` asks for an RDMA device, which loopback is not."""
    return not name.startswith("^") and any(re.match("ib|rc|ud|dc|srd|gga|ugni", p) for p in name.split(","))


def ucx_tls(name: str, memory: str) -> str:
    """The value of `UCX_TLS` under which UCP uses the transport `name` for `memory`."""
    if name == "all" or name.startswith("^"):
        return name
    parts = [name, _PARTNERS[name]] if name in _PARTNERS else [name]
    if memory != "host":
        parts.append(f"{memory.removesuffix('-managed')}_copy")
    return ",".join(dict.fromkeys(parts))
