"""Programs whose operations carry, as their tags, the lines that make them."""

import functools
import shutil

from support.programs import QUICK_START
from support.ucx_builds import build


def environment():
    return build().env | QUICK_START | {"UCX_TLS": "self", "UCX_MODULES": "none"}


@functools.cache
def library():
    """sites_library.c, under a name that the probe takes for UCXX's."""
    built = build().compile("sites_library.c", "-shared", "-fPIC")
    return shutil.copy(built, built.with_name("libucxx_stand_in.so"))


def placed(trace, frame=None):
    """`ops`, or that frame, with the columns of its sites."""
    return (trace.ops if frame is None else frame).merge(trace.sites, on="site", how="left")


def stack_of(trace, site):
    """Its functions, innermost first."""
    sites = trace.sites.set_index("site")
    functions = [sites.function[site]]
    while sites.caller.notna()[site]:
        functions.append(sites.function[site := sites.caller[site]])
    return tuple(functions)
