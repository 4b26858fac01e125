"""Places the probe between this process and whichever UCX it loads."""


def install() -> None:
    """Load the probe, unless `UCXLAB_PROBE=off`. It sees only a UCX that is loaded afterwards."""


def route(name: str, address: int) -> int:
    """The address to call for the UCX function `name`, found at `address`: its hook, if it has one."""
    return address
