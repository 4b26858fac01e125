"""sites.py LIBRARY: every operation's tag is the line that makes it. It needs only the standard library."""

import asyncio
import ctypes
import sys
import threading

message = ctypes.CDLL(sys.argv[1]).library_message


def here():
    return sys._getframe(1).f_lineno


class Solver:
    def step(self):
        message(here())
        message(here())


def pieces():
    yield message(here())


async def später():
    message(here())


def main():
    # Often enough for the interpreter to rewrite its instructions.
    for _ in range(100):
        Solver().step()
    list(pieces())
    asyncio.run(später())
    thread = threading.Thread(target=lambda: message(here()))
    thread.start()
    thread.join()
    # Each is freed before the next is made, and they differ only in their lines.
    for blank in range(20):
        exec("pass\n" + "\n" * blank + f"message({blank + 2})")


main()
