"""Debian's LAMMPS and HPCC: the counts of another tracer, and the results of an untraced run."""

import re
import shutil

from support import eztrace, need
from support.mpi import Library, counts
from support.programs import traced, untraced

# A line each: a matrix of 100 in blocks of 20, on one row of two ranks.
HPCC_INPUT = "- - - 8 1 100 1 20 0 1 1 2 16.0 1 2 1 4 1 2 1 1 1 1 1 1 2 64 0 0 1 8 - 0 0 0 0"


def assert_agrees_with_eztrace(trace, folder):
    assert counts(trace) == {"MPI_Init": 2, "MPI_Finalize": 2, **eztrace.counts(folder)}
    requests = trace.requests
    assert len(requests) > 500 and requests.op_id.is_unique and requests.notna().op_id.all()
    assert requests.wait_call_id.notna().all() and trace.ops.call_id.notna().all()
    assert (~trace.messages.internal).sum() == (requests.kind == "send").sum()


def test_lammps(tmp_path):
    need(shutil.which("lmp"), "LAMMPS (.ci/setup.d/30-lammps.sh)")
    mpi, script = Library("open_mpi_4"), tmp_path / "melt"
    script.write_text(
        "lattice fcc 0.8442\nregion box block 0 5 0 5 0 5\ncreate_box 1 box\ncreate_atoms 1 box\nmass 1 1\n"
        "velocity all create 3 1 loop geom\npair_style lj/cut 2.5\npair_coeff 1 1 1 1\nfix 1 all nve\nrun 40\n"
        'print "energy $(pe:%.17g)"\n'
    )
    command = ["lmp", "-log", "none", "-in", script]
    done = traced(tmp_path, *mpi.launcher, *command, env=mpi.env)
    (energy,) = re.findall("(?m)^energy .*", done.output)
    assert energy in untraced(*mpi.launcher, *eztrace.command(tmp_path / "ez"), *command, env=mpi.env)
    assert_agrees_with_eztrace(done.trace, tmp_path / "ez")


def test_hpcc(tmp_path):
    """It times some of its loops, so both tracers watch one run."""
    need(shutil.which("hpcc"), "HPCC (.ci/setup.d/30-mpi-peers.sh)")
    mpi = Library("open_mpi_4")
    (tmp_path / "hpccinf.txt").write_text(HPCC_INPUT.replace(" ", "\n") + "\n")
    options = {"env": mpi.env, "cwd": tmp_path}
    untraced(*mpi.launcher, "hpcc", **options)
    done = traced(tmp_path, *mpi.launcher, *eztrace.command(tmp_path / "ez"), "hpcc", **options)
    assert_agrees_with_eztrace(done.trace, tmp_path / "ez")
    # Each run adds to the file.
    pattern = r"(?m)^(?:Success|HPL_Xnorm[1I]|PTRANS_residual|MPIRandomAccess\w*_Errors)=.*"
    results = re.findall(pattern, (tmp_path / "hpccoutf.txt").read_text())
    assert len(results) == 12 and results[:6] == results[6:] and "Success=1" in results
