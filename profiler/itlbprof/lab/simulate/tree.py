"""Knows a command's live processes, orphans included, without believing anything that they say."""

import contextlib
import ctypes
import os
import time

from itlbprof.system.maps import MapEntry, read_maps
from itlbprof.system.processes import cpu_ticks, descendants, is_alive

_PR_SET_CHILD_SUBREAPER = 36


class ProcessTree:
    """Create it while the command is held. From then on, orphans become our children."""

    def __init__(self, command_pid: int) -> None:
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
        self._command_pid = command_pid
        self._others = set(descendants([os.getpid()])[1:]) - {command_pid}
        self._ticks: dict[int, int] = {}
        self._empty_looks = 0
        self.busy_at = time.monotonic()
        self.maps: dict[int, dict[MapEntry, None]] = {}  # of code, by PID, oldest first

    @property
    def alive(self) -> list[int]:
        return sorted(self._ticks)

    @property
    def has_ended(self) -> bool:
        """One look can miss an orphan on its way to us."""
        return self._empty_looks > 1

    def look(self) -> None:
        earlier, self._ticks = self._ticks, {}
        others = set(descendants(self._others))
        for pid in descendants([os.getpid()])[1:]:
            if pid in others:
                continue
            if is_alive(pid):
                self._ticks[pid] = cpu_ticks(pid)
            elif pid != self._command_pid:
                with contextlib.suppress(ChildProcessError):
                    os.waitpid(pid, os.WNOHANG)
        self._empty_looks = 0 if self._ticks else self._empty_looks + 1
        for pid, _ in self._ticks.items() - earlier.items():
            self.busy_at = time.monotonic()
            code = (entry for entry in read_maps(pid) if entry.executable)
            self.maps.setdefault(pid, {}).update(dict.fromkeys(code))

    def send(self, signal_number: int) -> None:
        self.busy_at = time.monotonic()
        for pid in self._ticks:
            with contextlib.suppress(OSError):
                os.kill(pid, signal_number)
