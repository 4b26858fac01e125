"""One side of a job: `python -m ucxlab.experiments.worker JOB_FILE [DESCRIPTOR]`."""

import contextlib
import importlib
import json
import os
import socket
import sys
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ucxlab.errors import Error
from ucxlab.experiments.worker import host
from ucxlab.experiments.worker._loops import lib
from ucxlab.experiments.worker.channel import Channel, Closed, Failure, proof
from ucxlab.experiments.worker.communicator import Communicator, Refusal
from ucxlab.native import Unsupported


def _join(listener: dict[str, Any]) -> Channel:
    from ucxlab.trace.record.options import rank_in

    here = socket.gethostname() == listener["host"]
    address = listener["address"] or ("127.0.0.1" if here else listener["host"])
    try:
        connection = socket.create_connection((address, listener["port"]), timeout=20)
    except OSError as error:
        sys.exit(f"A worker on {socket.gethostname()} cannot reach the sweep at {address}: {error}.")
    connection.settimeout(None)
    channel = Channel(connection)
    rank = rank_in(os.environ) or 0
    channel.send({"proof": proof(listener["secret"], channel.receive()["challenge"]), "rank": rank})
    return channel


def _report(comm: Communicator, request: dict[str, Any]) -> dict[str, Any]:
    job = comm.job
    # A sweep starts hundreds of workers, so each imports only its task: survey, builtin, function or command.
    task = importlib.import_module(f"{__package__}.{job['task']}")
    if "survey" in request:
        return task.survey(job)
    try:
        report = {"status": "ok", **task.measure(comm, job["points"][request["point"]])}
    except Refusal as refusal:
        report = comm.withdraw(refusal)
    except Unsupported as error:
        report = comm.withdraw(Refusal("unsupported", str(error)))
    # Not after a failure, when UCX may still hold buffers that are gone.
    comm.opened.close()
    return report


def _answer(make_report: Callable[[], dict[str, Any]]) -> dict[str, Any]:
    try:
        return {"report": make_report()}
    except Closed:
        raise
    except Failure as failure:
        return {"failure": failure.status, "message": str(failure)}
    except (Error, MemoryError) as error:
        return {"failure": "error", "message": str(error) or "Out of memory."}
    except (Exception, SystemExit) as error:
        where = traceback.extract_tb(error.__traceback__)[-1]
        return {"failure": "error", "message": f"{error!r} in {where.name}, line {where.lineno}."}


def _serve(job: dict[str, Any], channel: Channel) -> None:
    lib.lab_guard(channel.fileno())
    place = channel.receive()
    if place["rank"] is None:
        return
    for name in [name for name in os.environ if name.startswith("UCX_") or name == "UCXLAB_UCX"]:
        del os.environ[name]
    os.environ.update(job["environment"])
    comm = Communicator(job, channel, place["rank"], place["sides"])
    channel.send(_answer(lambda: host.pin_and_load(comm)))
    while True:
        channel.send(_answer(lambda: _report(comm, channel.receive())))


def main() -> None:
    job = json.loads(Path(sys.argv[1]).read_bytes())
    with contextlib.suppress(PermissionError):  # it leads a session already
        os.setpgid(0, 0)
    with contextlib.suppress(Closed):
        if "listener" in job:
            channel = _join(job["listener"])
        else:
            channel = Channel(socket.socket(fileno=int(sys.argv[2])))
            channel.connection.set_inheritable(False)
        _serve(job, channel)
    lib.lab_dismiss_children()
    os._exit(0)


if __name__ == "__main__":
    main()
