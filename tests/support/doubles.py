"""The stand-ins for rc_mlx5, dc_mlx5 and rocm_copy in tests/doubles."""

import functools

from support import ROOT
from support.programs import QUICK_START
from support.ucx_builds import build


@functools.cache
def module():
    sources = ROOT / "tests" / "doubles"
    built = build().compile(sources / "module.c", sources / "mlx5.c", sources / "rocm.c", "-shared", "-fPIC")
    # UCX looks for the ending of the name by which it was loaded itself.
    for ending in (".so", ".so.0", ".so.0.0.0"):
        built.with_name(f"libuct_doubles{ending}").symlink_to(built)
    return built


def with_doubles(**settings):
    """The environment of a process whose UCX has them. Their device is no network, so traffic stays inside it."""
    return QUICK_START | {"UCX_PLUGIN_PATH": str(module().parent), "UCX_NET_DEVICES": "mlx5_0:1"} | settings
