"""EZTrace, another tracer of MPI, as a witness to counts of calls."""

import re
import shutil
from collections import Counter

from support import need, run


def command(folder):
    """Goes between the launcher and the program."""
    need(shutil.which("eztrace") and shutil.which("otf2-print"), "EZTrace (.ci/setup.d/30-mpi-peers.sh)")
    return ["eztrace", "-o", folder, "-t", "openmpi"]


def counts(folder):
    """Calls by function, over all ranks. It gives no event to starting and ending MPI."""
    (anchor,) = folder.rglob("*.otf2")
    return Counter(re.findall(r'(?m)^ENTER .*Region: "(MPI_\w+)"', run("otf2-print", anchor).stdout))
