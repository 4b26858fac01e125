"""A worker's view of its job and of the other sides."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

from ucxlab.experiments.worker.channel import Channel


class Refusal(Exception):
    """The point gets this status before any traffic, and all sides go on to the next."""

    def __init__(self, status: str, message: str, *, theirs: bool = False) -> None:
        super().__init__(message)
        self.status, self.theirs = status, theirs


class Communicator:
    def __init__(self, job: dict[str, Any], channel: Channel, rank: int, sides: int) -> None:
        self.job = job
        self.rank = rank
        self.size = sides
        self.alone = sides == 1
        self.opened = contextlib.ExitStack()  # what the current point must close
        self._channel = channel

    def gather(self, value: Any = None, wait: Callable[[int], None] | None = None) -> list[Any]:
        """Every side's JSON value, by rank. `wait` keeps UCX going until a descriptor is readable."""
        messages = self._swap({"value": value}, wait)
        for message in messages:
            if "withdrawn" in message:
                raise Refusal(*message["withdrawn"], theirs=True)
        return [message["value"] for message in messages]

    @property
    def next(self) -> int:
        """The rank after this one, which of two is the other."""
        return (self.rank + 1) % self.size

    def exchange(self, value: Any = None) -> Any:
        return self.gather(value)[self.next]

    def withdraw(self, refusal: Refusal) -> dict[str, str]:
        """Meet the others at their next exchange, so that all give up this point. Gives the report."""
        if not refusal.theirs:
            self._swap({"withdrawn": [refusal.status, str(refusal)]}, None)
        return {"status": refusal.status, "message": str(refusal)}

    def _swap(self, message: dict[str, Any], wait: Callable[[int], None] | None) -> list[dict[str, Any]]:
        if self.alone:
            return [message]
        self._channel.send(message)
        if wait:
            wait(self._channel.fileno())
        return self._channel.receive()["exchanged"]

    @contextlib.contextmanager
    def recording(self, point: dict[str, Any], barrier: Callable[[], object]) -> Iterator[None]:
        """Trace all sides, from before any has sent anything until all are done."""
        from ucxlab.trace.record.recording import Recording

        with Recording(point["trace"], "events", join=True):
            barrier()
            yield
            barrier()
