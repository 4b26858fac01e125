"""A worker's view of its job and of the other side."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

from ucxlab.experiments.worker.channel import Channel


class Refusal(Exception):
    """The point gets this status before any traffic, and both sides go on to the next."""

    def __init__(self, status: str, message: str, *, theirs: bool = False) -> None:
        super().__init__(message)
        self.status, self.theirs = status, theirs


class Communicator:
    def __init__(self, job: dict[str, Any], channel: Channel, rank: int, sides: int) -> None:
        self.job = job
        self.rank = rank
        self.alone = sides == 1
        self.opened = contextlib.ExitStack()  # what the current point must close
        self._channel = channel

    def exchange(self, value: Any = None, wait: Callable[[int], None] | None = None) -> Any:
        """Swap a JSON value with the other side. `wait` keeps UCX going until a descriptor is readable."""
        theirs = self._swap({"value": value}, wait)
        if "withdrawn" in theirs:
            raise Refusal(*theirs["withdrawn"], theirs=True)
        return theirs["value"]

    def withdraw(self, refusal: Refusal) -> dict[str, str]:
        """Meet the other side at its next exchange, so that both give up this point. Gives the report."""
        if not refusal.theirs:
            self._swap({"withdrawn": [refusal.status, str(refusal)]}, None)
        return {"status": refusal.status, "message": str(refusal)}

    def _swap(self, message: dict[str, Any], wait: Callable[[int], None] | None) -> dict[str, Any]:
        if self.alone:
            return message
        self._channel.send(message)
        if wait:
            wait(self._channel.fileno())
        return self._channel.receive()["exchanged"][1 - self.rank]

    @contextlib.contextmanager
    def recording(self, point: dict[str, Any], barrier: Callable[[], object]) -> Iterator[None]:
        """Trace both sides, from before either has sent anything until both are done."""
        from ucxlab.trace.record.recording import Recording

        with Recording(point["trace"], "events", join=True):
            barrier()
            yield
            barrier()
