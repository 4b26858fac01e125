"""A worker's view of its job and of the other side."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

from ucxlab.experiments.channel import Channel
from ucxlab.native import Unsupported


class _Withdrawn(Unsupported):
    """The other side cannot run this point."""


class Team:
    def __init__(self, job: dict[str, Any], channel: Channel, rank: int, sides: int) -> None:
        self.job = job
        self.rank = rank
        self.alone = sides == 1
        self.links: dict[object, Any] = {}  # connections, kept from one point to the next
        self.refusals: dict[object, str] = {}  # why the others cannot be made
        self._channel = channel

    def exchange(self, value: Any = None, wait: Callable[[int], None] | None = None) -> Any:
        """Swap a JSON value with the other side. `wait` keeps UCX going until a descriptor is readable."""
        theirs = self._swap({"value": value}, wait)
        if "withdrawn" in theirs:
            raise _Withdrawn(theirs["withdrawn"])
        return theirs["value"]

    def withdraw(self, reason: Unsupported) -> None:
        """Meet the other side at its next exchange, so that both give up this point and go on."""
        if not isinstance(reason, _Withdrawn):
            self._swap({"withdrawn": str(reason)}, None)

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
        from ucxlab.trace.recording import Recording

        with Recording(point["trace"], "events", join=True):
            barrier()
            yield
            barrier()

    def close(self) -> None:
        for link in self.links.values():
            link.owner.close()
