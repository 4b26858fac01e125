"""LAMMPS's own timers confirm where its time went."""

import re
import shutil
from pathlib import Path

import pytest
from support import need, run_cli
from support.mpi import open_mpi_4
from support.programs import traced

MELT = Path("/usr/share/lammps/examples/melt/in.melt")


def test_a_lopsided_box_makes_the_small_side_wait_in_commbrick(tmp_path):
    need(shutil.which("lmp") and MELT.exists(), "Debian's lammps and lammps-examples")
    script = re.sub(r"(?m)^run\b", "balance 1.0 x 0.2\nrun", MELT.read_text())
    (tmp_path / "in").write_text("processors 2 1 1\n" + script)
    mpi = open_mpi_4()
    run = traced(tmp_path, *mpi.mpirun(2), "lmp", "-log", "none", "-in", tmp_path / "in", env=mpi.env)
    longest_ns = float(re.search(r"(?m)^Comm *\|.*?\|.*?\| *(\S+)", run.output)[1]) * 1e9

    sites, waits = run.trace.sites, run.trace.waits
    there = waits[waits.site.isin(sites.site[sites.function.str.contains("CommBrick::").fillna(False)])]
    assert there.wait_ns[there.process == 0].sum() == pytest.approx(longest_ns, rel=0.1)
    said = " ".join(run_cli("explain", run.trace.path).stdout.split())
    assert re.search(r"CommBrick::reverse_comm [^-]* Rank 0 waited \S+ m?s for rank 1", said)
