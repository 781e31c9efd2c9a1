"""Cleans up after us if we are killed outright, when no `finally` runs."""

import contextlib
import os
import signal
from collections.abc import Callable, Iterator
from typing import NoReturn


def _await_our_end(lifeline: int, action: Callable[[], None]) -> NoReturn:
    try:
        signal.set_wakeup_fd(-1)
        os.setsid()  # a signal to our whole group must not take it along
        os.dup2(lifeline, 0)
        os.closerange(1, os.sysconf("SC_OPEN_MAX"))
        os.read(0, 1)
        action()
    finally:
        os._exit(0)


@contextlib.contextmanager
def if_we_are_killed(action: Callable[[], None]) -> Iterator[None]:
    """A sleeping child runs `action` if we end inside the block without leaving it."""
    lifeline, our_end = os.pipe()
    child = os.fork() or _await_our_end(lifeline, action)
    os.close(lifeline)
    try:
        yield
    finally:
        os.kill(child, signal.SIGKILL)
        os.waitpid(child, 0)
        os.close(our_end)
