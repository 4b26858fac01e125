"""Where workers that a launcher started, on any host, find their sweep."""

import hmac
import secrets
import selectors
import socket
from typing import Any

from ucxlab.errors import Error
from ucxlab.experiments.worker.channel import LONGEST, Channel, Closed, proof

_MOST_STRANGERS = 64
_LONGEST_GREETING = 1024


class WorkerListener:
    """Listens for one job's workers, and admits only those who know the job's secret."""

    def __init__(self, address: str | None, workers: int = 2) -> None:
        try:
            family = socket.AF_INET6 if ":" in (address or "") else socket.AF_INET
            self._socket = socket.create_server((address or "", 0), family=family)
        except (OSError, TypeError) as error:
            raise Error(
                f"address: Cannot listen on {address!r} ({error}). Give a name or IP address of this host."
            ) from None
        self._socket.setblocking(False)
        self._most_unproven = workers + _MOST_STRANGERS
        self._secret = secrets.token_hex(32)
        self._challenges: dict[Channel, str] = {}
        self._selector = selectors.PollSelector()
        self._selector.register(self._socket, selectors.EVENT_READ)
        self.contact: dict[str, Any] = {
            "address": address,
            "host": socket.gethostname(),
            "port": self._socket.getsockname()[1],
            "secret": self._secret,
        }

    def admit(self, timeout: float) -> list[tuple[int, Channel]]:
        """The workers that proved themselves within `timeout`, each with the rank its launcher gave it."""
        admitted = []
        for key, _ in self._selector.select(timeout):
            channel = key.data
            if channel is None:
                self._greet()
            elif channel in self._challenges and (rank := self._hear(channel)) is not None:
                admitted.append((rank, channel))
        return admitted

    def _greet(self) -> None:
        try:
            channel = Channel(self._socket.accept()[0], _LONGEST_GREETING)
        except OSError:
            return
        if len(self._challenges) == self._most_unproven:
            self._release(next(iter(self._challenges))).close()
        self._challenges[channel] = secrets.token_hex(16)
        self._selector.register(channel, selectors.EVENT_READ, channel)
        try:
            channel.send({"challenge": self._challenges[channel]})
        except Closed:
            self._release(channel).close()

    def _hear(self, channel: Channel) -> int | None:
        try:
            answer = channel.read_some()
            if answer is None:
                return None
            expected = proof(self._secret, self._challenges[channel])
            given, rank = ascii(answer.get("proof")), answer.get("rank")
            if not hmac.compare_digest(given, ascii(expected)) or not isinstance(rank, int):
                raise Closed
        except Closed:
            self._release(channel).close()
            return None
        self._release(channel).longest = LONGEST
        return rank

    def _release(self, channel: Channel) -> Channel:
        del self._challenges[channel]
        self._selector.unregister(channel)
        return channel

    def close(self) -> None:
        for channel in self._challenges:
            channel.close()
        self._selector.close()
        self._socket.close()
