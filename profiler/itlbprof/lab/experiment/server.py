"""Starts a server for one run of an experiment, and stops it afterwards."""

import contextlib
import os
import signal
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from itlbprof.capture.live.interrupts import Interrupts
from itlbprof.capture.live.launch import HeldCommand, describe_exit
from itlbprof.errors import ItlbError
from itlbprof.lab.aftercare import if_we_are_killed
from itlbprof.system.processes import descendants
from itlbprof.system.sysfs import read_text

_PAUSE_S = 0.02
_GRACE_S = 30.0  # a database may have a checkpoint to write


class TrialError(ItlbError):
    """The user's command failed. The experiment ends, and what it has is reported."""


def _start_time(pid: int) -> str:
    """Tells a process from a later one with its number. Empty once it has ended."""
    fields = read_text(f"/proc/{pid}/stat").rpartition(")")[2].split()
    return fields[19] if len(fields) > 19 and fields[0] != "Z" else ""


def _wait_for(condition: Callable[[], bool], seconds: float) -> bool:
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() >= deadline:
            return False
        time.sleep(_PAUSE_S)
    return True


def _end_tree(root: int) -> None:
    tree = {pid: _start_time(pid) for pid in descendants([root])}

    def left() -> list[int]:
        return [pid for pid, started in tree.items() if started and _start_time(pid) == started]

    for number in (signal.SIGTERM, signal.SIGKILL):
        for pid in left():
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.kill(pid, number)
        if _wait_for(lambda: not left(), _GRACE_S):
            break


def stop(command: HeldCommand) -> None:
    """Ends a command that we started, and its descendants; by force if SIGTERM does not."""
    if command.status is None:
        _end_tree(command.pid)
        command.wait()


@contextlib.contextmanager
def serving(server: HeldCommand) -> Iterator[None]:
    """Runs a server for the block. It would never end by itself, so it ends with us too."""
    started = _start_time(server.pid)

    def end_it() -> None:
        if _start_time(server.pid) == started:
            _end_tree(server.pid)

    with if_we_are_killed(end_it):
        server.release()
        try:
            yield
        finally:
            stop(server)


def check_alive(server: HeldCommand, when: str) -> None:
    if server.has_ended():
        raise TrialError(
            f"the server {describe_exit(server.wait())} {when}",
            "a server that stays in the foreground, on a port that is free",
        )


@dataclass(frozen=True)
class Errands:
    """Runs the commands that are not measured: --ready, and loads that only warm up."""

    user: str
    streams: Mapping[int, int]
    interrupts: Interrupts

    def run(self, words: Sequence[str], seconds: float) -> int | None:
        """The exit status, or None if it took too long or we were interrupted."""
        deadline = time.monotonic() + seconds
        with HeldCommand(words, None, self.user, self.streams) as command:
            try:
                command.release()
                while not command.has_ended():
                    if self.interrupts.received or time.monotonic() >= deadline:
                        return None
                    self.interrupts.sleep(_PAUSE_S, {})
                return command.wait()
            finally:
                stop(command)

    def await_readiness(self, server: HeldCommand, ready: Sequence[str], seconds: float) -> float:
        """Returns how long the server took."""
        deadline = server.started_at + seconds
        while (status := self.run(ready, deadline - time.monotonic())) != 0:
            check_alive(server, "before it was ready")
            if self.interrupts.received or time.monotonic() >= deadline:
                last = "had not ended" if status is None else describe_exit(status)
                raise TrialError(
                    f"the server was not ready after {seconds:g} s: --ready {last}",
                    "a --ready command that exits 0 once the server answers",
                    "run the two by hand, or raise --ready-timeout",
                )
            time.sleep(_PAUSE_S)
        return time.monotonic() - server.started_at
