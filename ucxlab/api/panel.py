"""`ucxlab.sweep_panel`."""

from collections.abc import Iterable, Mapping

from ucxlab.api.results import Results
from ucxlab.api.sweep import Builds, Command, Config, Folder, Names, Numbers, Workload, spec_arguments, sweep
from ucxlab.errors import checks_keywords
from ucxlab.notebook.panel import SweepPanel


@checks_keywords
def sweep_panel(
    *,
    workloads: Workload | Iterable[Workload] = "tag_latency",
    transports: Names = ("posix", "tcp"),
    sizes: Numbers = "8..4MiB",
    config: Config | None = None,
    repeats: int = 5,
    out: Folder | None = None,
    params: Mapping[str, object] | None = None,
    processes: Numbers | None = None,
    window: Numbers | None = None,
    buffers: Names | None = None,
    iov: Numbers | None = None,
    method: Names | None = None,
    memory: Names | None = None,
    ucx: Builds | None = None,
    duration: float | str | None = None,
    iterations: int | None = None,
    timeout: float | str | None = None,
    seed: int | None = None,
    trace: bool | None = None,
    cpus: Iterable[int] | None = None,
    launcher: Command | None = None,
    address: str | None = None,
) -> SweepPanel[Results]:
    """A panel whose controls start from these arguments of `sweep()`. Nothing runs until Run is pressed."""
    return SweepPanel(sweep, spec_arguments(locals()), out)
