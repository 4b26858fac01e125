"""The line between a sweep and one of its workers: JSON, a message per line, and nothing that can run."""

import json
import signal
import socket
from typing import Any

LONGEST = 4 << 20


class Closed(Exception):
    """The other end has gone, or sent something that is not a message."""


class Failure(Exception):
    """The current point gets this status, and its workers are fit for no other."""

    def __init__(self, status: str, message: str) -> None:
        super().__init__(message)
        self.status = status


class Channel:
    def __init__(self, connection: socket.socket, longest: int = LONGEST) -> None:
        self.connection = connection
        self.longest = longest
        self._unread = b""
        if connection.family != socket.AF_UNIX:
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    def fileno(self) -> int:
        return self.connection.fileno()

    def send(self, message: dict[str, Any]) -> None:
        try:
            self.connection.sendall(json.dumps(message).encode() + b"\n", socket.MSG_NOSIGNAL)
        except OSError as error:
            raise Closed from error

    def read_some(self) -> dict[str, Any] | None:
        """Read once, and give the message if it is now whole. The two ends take turns, so one is all."""
        try:
            data = self.connection.recv(1 << 16)
            self._unread += data
            if not data or len(self._unread) > self.longest:
                raise Closed
            if not data.endswith(b"\n"):
                return None
            message, self._unread = json.loads(self._unread), b""
        except (OSError, ValueError, RecursionError) as error:
            raise Closed from error
        if not isinstance(message, dict):
            raise Closed
        return message

    def receive(self) -> dict[str, Any]:
        while (message := self.read_some()) is None:
            pass
        return message

    def close(self) -> None:
        self.connection.close()


def proof(secret: str, challenge: str) -> str:
    """Shows that a worker has read the job's file, without sending the secret in it."""
    import hmac  # slow to load, and only launched workers need it

    return hmac.new(secret.encode(), challenge.encode(), "sha256").hexdigest()


def describe_exit(code: int) -> str:
    return (
        f"exited with status {code}" if code >= 0 else f"died of signal {-code} ({signal.strsignal(-code)})"
    )
