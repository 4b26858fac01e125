"""The result of one check."""

from typing import NamedTuple

from ucxlab.errors import Error

WAIT_S = 20
CORRUPT = "The bytes that arrived are not those that were sent."


class Outcome(NamedTuple):
    transport: str
    device: str
    check: str
    result: str  # "pass", "fail" or "skip"
    detail: str = ""


class Untestable(Error):
    """This test has no way to set the call up, which says nothing about the transport."""


def verdict(error: Error) -> str:
    return "skip" if isinstance(error, Untestable) else "fail"
