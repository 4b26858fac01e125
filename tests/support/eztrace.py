"""EZTrace, another tracer of MPI, as a witness to counts of calls."""

import re
import shutil
from collections import Counter

from support import need, run


def counts(folder, launcher, *command, **options):
    """Calls by function, over all ranks."""
    need(shutil.which("eztrace") and shutil.which("otf2-print"), "EZTrace (.ci/setup.d/30-mpi-peers.sh)")
    run(*launcher, "eztrace", "-o", folder, "-t", "openmpi", *command, **options)
    (anchor,) = folder.rglob("*.otf2")
    listing = run("otf2-print", anchor).stdout
    return Counter(re.findall(r'(?m)^ENTER .*Region: "(MPI_\w+)"', listing))
