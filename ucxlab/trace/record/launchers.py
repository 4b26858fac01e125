"""What launchers tell a process through its environment: its rank, the job's size, and which job it is."""

import contextlib
import hashlib
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple


class Launcher(NamedTuple):
    """Names of variables. The probe keeps the first three of each (probe/core/identity.c)."""

    rank: str
    size: str = ""
    sign: str = ""  # must be a number too, where `rank` alone does not prove that this launcher ran
    job: tuple[str, ...] = ()  # equal in all ranks of one job, on every host


_HYDRA = Launcher("PMI_RANK", "PMI_SIZE", sign="MPI_LOCALNRANKS")
# A process inherits the variables of every launcher above it, so those that run inside others come first.
LAUNCHERS = (
    Launcher("RANK", "WORLD_SIZE", "TORCHELASTIC_RESTART_COUNT", ("TORCHELASTIC_RUN_ID", "MASTER_PORT")),
    Launcher(
        "OMPI_COMM_WORLD_RANK",
        "OMPI_COMM_WORLD_SIZE",
        job=("PMIX_NAMESPACE", "OMPI_MCA_ess_base_jobid", "OMPI_MCA_orte_precondition_transports"),
    ),
    _HYDRA,
    Launcher("MV2_COMM_WORLD_RANK", "MV2_COMM_WORLD_SIZE", job=("MPIRUN_ID",)),
    Launcher("MVP_COMM_WORLD_RANK", "MVP_COMM_WORLD_SIZE", job=("MPIRUN_ID",)),
    Launcher("FLUX_TASK_RANK", "FLUX_JOB_SIZE", job=("FLUX_JOB_ID",)),
    Launcher("PALS_RANKID", job=("PALS_APID",)),
    Launcher("PMIX_RANK", job=("PMIX_NAMESPACE",)),
    Launcher("PMI_RANK", "PMI_SIZE", job=("PMI_JOBID", "PMI_KVSNAME")),
    # A batch script and salloc's shell have SLURM_PROCID=0 too, but no step, or one numbered near 2**32.
    Launcher("SLURM_PROCID", "SLURM_NTASKS", "SLURM_STEP_ID", ("SLURM_JOB_ID", "SLURM_STEP_ID")),
    # Other launchers of PyTorch programs. These names are often left over in a shell, so they come last.
    Launcher("RANK", "WORLD_SIZE", "LOCAL_RANK", ("MASTER_PORT",)),
)


def number(environment: Mapping[str, str], name: str) -> int | None:
    value = environment.get(name, "")
    return int(value) if value.isascii() and value.isdigit() and len(value) < 10 else None


def ranks(environment: Mapping[str, str]) -> Iterator[tuple[Launcher, int]]:
    """Each launcher that gave this process a rank, the innermost first."""
    for launcher in LAUNCHERS:
        rank = number(environment, launcher.rank)
        if rank is not None and number(environment, launcher.sign or launcher.rank) is not None:
            yield launcher, rank


def job_id(environment: Mapping[str, str]) -> str:
    """The same in every rank of the job that this process is a rank of.

    Only the innermost launcher counts: under `mpirun`, say, Slurm's variables describe the daemon on each
    node. The size is part of it, so that where a launcher has no id a smaller job is still another job.
    """
    launcher, _ = next(ranks(environment))
    parts = [environment.get(name, "") for name in (launcher.size, *launcher.job)]
    if launcher is _HYDRA:
        parts.append(_hydra_address())
    return hashlib.sha256(os.fsencode("\0".join(parts))).hexdigest()[:12]


def _hydra_address() -> str:
    """Where `mpiexec` listens. Hydra tells that to its proxy on each host, and gives the ranks no job id."""
    pid = os.getppid()
    with contextlib.suppress(OSError):
        while pid:
            words = os.fsdecode(Path(f"/proc/{pid}/cmdline").read_bytes()).split("\0")
            if words[0].endswith("hydra_pmi_proxy") and "--control-port" in words:
                return words[words.index("--control-port") + 1]
            pid = int(Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()[1])
    return ""
