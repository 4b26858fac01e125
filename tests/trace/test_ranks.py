"""Ranks, sizes and jobs: under real Open MPI and Hydra, and from the variables that other launchers set."""

import sys

import pytest
from support import run, run_cli
from support.mpi import compile_mpi, mpich, open_mpi_4
from support.programs import QUICK_START, rows
from support.ucx_builds import build

import ucxlab
from ucxlab.trace.record import launchers, options

RECORD = [sys.executable, "-m", "ucxlab", "record"]
SRUN = "SLURM_JOB_ID=9 SLURM_STEP_ID=0 SLURM_PROCID=1 SLURM_NTASKS=2"
TORCHRUN = "RANK=5 WORLD_SIZE=8 LOCAL_RANK=1 TORCHELASTIC_RESTART_COUNT=0 TORCHELASTIC_RUN_ID=none"
OPEN_MPI = "OMPI_COMM_WORLD_RANK=5 OMPI_COMM_WORLD_SIZE=8 PMIX_RANK=5 PMIX_NAMESPACE=77"
FLUX = "FLUX_TASK_RANK=5 FLUX_JOB_SIZE=8 FLUX_JOB_ID=f2Ab PMI_RANK=5 PMI_SIZE=8"


def variables(text):
    return dict(word.split("=") for word in text.split())


@pytest.mark.parametrize(
    ("text", "rank", "size"),
    [
        (SRUN, 1, 2),
        (f"{SRUN} PMIX_RANK=1", 1, 2),
        (f"{SRUN} PMIX_RANK=5", 5, None),
        (f"{SRUN} {TORCHRUN}", 5, 8),
        (f"{SRUN} {OPEN_MPI}", 5, 8),
        (f"{SRUN} {FLUX}", 5, 8),
        (f"{SRUN} PMIX_RANK=1 PMI_RANK=5 PMI_SIZE=8 MPI_LOCALNRANKS=4", 5, 8),
        (f"{SRUN} MV2_COMM_WORLD_RANK=5 MV2_COMM_WORLD_SIZE=8", 5, 8),
        ("PALS_RANKID=5 PMI_RANK=5 PMI_SIZE=8", 5, 8),
        ("PALS_RANKID=5", 5, None),
        ("RANK=5 WORLD_SIZE=8 LOCAL_RANK=1", 5, 8),
        (f"RANK=0 WORLD_SIZE=1 LOCAL_RANK=0 {OPEN_MPI}", 5, 8),
        ("RANK=5 WORLD_SIZE=8", None, None),
        ("SLURM_JOB_ID=9 SLURM_PROCID=0 SLURM_NTASKS=64", None, None),
        ("SLURM_STEP_ID=4294967290 SLURM_PROCID=0 SLURM_NTASKS=64", None, None),
        ("PMI_RANK=-1 PMI_SIZE=8", None, None),
        ("PMI_RANK=8 PMI_SIZE=8", 8, None),
    ],
)
def test_rank_and_size_come_from_the_innermost_launcher(text, rank, size):
    assert (options.rank_in(variables(text)), options.size_in(variables(text))) == (rank, size)


@pytest.mark.parametrize(
    ("text", "another_job"),
    [
        (OPEN_MPI, "PMIX_NAMESPACE=78"),
        (TORCHRUN, "TORCHELASTIC_RUN_ID=next"),
        (FLUX, "FLUX_JOB_ID=f3Cd"),
        ("PALS_RANKID=5 PALS_APID=a1", "PALS_APID=b2"),
        ("PMI_RANK=0 PMI_SIZE=8", "PMI_SIZE=2"),
    ],
)
def test_a_job_is_the_same_on_every_node(text, another_job):
    here = launchers.job_id(variables(text))
    assert here == launchers.job_id(variables(f"{text} {SRUN}"))
    assert here != launchers.job_id(variables(f"{text} {another_job}"))


def test_the_probe_keeps_the_numbers_that_launchers_give_and_no_text(tmp_path):
    names = {name for each in launchers.LAUNCHERS for name in (each.rank, each.size, each.sign) if name}
    ucx = build()
    env = ucx.env | QUICK_START | dict.fromkeys(names, "3") | {"RANK": "5", "SLURM_NODEID": "private"}
    run_cli("record", "-o", tmp_path, ucx.compile("traffic.c"), 1, "tag", 1, 8, env=env)
    trace = ucxlab.load(tmp_path)
    assert trace.processes["rank"].tolist() == [5]
    assert set(trace.settings["name"]) & (names | {"SLURM_NODEID"}) == names


def test_mpirun_in_a_slurm_job_whose_nodes_differ_in_their_step(tmp_path):
    mpi = open_mpi_4()
    ring = [*RECORD, "-o", tmp_path, compile_mpi("mpi_ring.c"), 1]
    # mpirun starts its own node's ranks itself, and those of other nodes through srun.
    first, other = ["env", "SLURM_JOB_ID=9", *ring], ["env", *SRUN.split(), *ring]
    run(*mpi.mpirun(1), *first, ":", "-n", 1, *other, env=mpi.env | mpi.ucx.env)
    assert ucxlab.load(tmp_path).processes["rank"].tolist() == [0, 1]


def test_hydra_replaces_a_job_whole(tmp_path):
    mpi, env = mpich(), QUICK_START | {"MPIR_CVAR_NOLOCAL": "1"}
    ring = mpi.compile("mpi_ring.c")
    record = [*RECORD, "-o", tmp_path, "--overwrite"]

    def ranks_and_rounds():
        ops = ucxlab.load(tmp_path).ops
        large = ops[(ops.op == "tag_send") & (ops.nbytes >= 100_000)]
        return rows(large.groupby("nbytes").size().reset_index(name="rounds"), "nbytes", "rounds")

    run(*mpi.mpirun(3), *record, ring, 1, env=env)
    assert ranks_and_rounds() == [(100_000, 1), (200_000, 1), (300_000, 1)]
    run(*mpi.mpirun(2), *record, ring, 2, env=env)
    assert ranks_and_rounds() == [(100_000, 2), (200_000, 2)]
    # The same size again, but rank 1 is not recorded: its file from before must not pass for this job's.
    run(*mpi.mpirun(1), *record, ring, 3, ":", "-n", 1, ring, 3, env=env)
    assert len(list(tmp_path.glob("*.ucxtrace"))) == 1
