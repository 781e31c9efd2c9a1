"""Follows a process tree under callgrind to its end, and adds up its dumps."""

import contextlib
import os
import re
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from itlbprof.capture.interrupts import Interrupts
from itlbprof.capture.launch import HeldCommand
from itlbprof.lab.callgrind_dump import Counts, Dump
from itlbprof.lab.callgrind_folder import DumpFolder
from itlbprof.run.notice import Notice
from itlbprof.system.maps import MapEntry, read_maps
from itlbprof.system.processes import cpu_ticks, descendants, is_alive
from itlbprof.wording import plural

_POLL_S = 0.02
# How long processes that outlive the command may be idle before we stop waiting for them.
_IDLE_S = 2.0
# Logged when a program starts, but not by a child that only forked.
_START_MARK = "callgrind_control"
_COMPLAINT = re.compile(
    r"(?:unhandled instruction|Unrecognised instruction|[Vv]algrind: |Callgrind: |Assertion).*"
)
_CAUSES = {
    "instruction": "valgrind lacks an instruction, as it does all of AVX-512",
    "post_signal": "callgrind cannot follow a Go program that receives a signal, even SIGCHLD",
    "debuginfo": "this valgrind cannot read the debug information; try -gdwarf-4",
}


@dataclass
class Trace:
    """What one run of the tree left behind."""

    uid: int  # that it ran as
    started: float = field(default_factory=time.time)
    in_files: dict[tuple[str, str], Counts] = field(default_factory=lambda: defaultdict(Counts))
    # By PID, then as in a Dump.
    elsewhere: dict[int, dict[tuple[int, str], Counts]] = field(default_factory=dict)
    maps: dict[int, dict[MapEntry, None]] = field(default_factory=dict)  # oldest first
    finished: int = 0
    repeating: int = 0  # children that forked unseen, and so repeat their parent's counts
    lost: int = 0  # processes that ended without a last dump
    left_running: list[int] = field(default_factory=list)
    complaints: list[str] = field(default_factory=list)  # from valgrind's logs


def _explained(complaint: str) -> str:
    cause = next((cause for sign, cause in _CAUSES.items() if sign in complaint), None)
    return f"{cause} ({complaint})" if cause else complaint


class _Follower:
    def __init__(self, folder: DumpFolder) -> None:
        self.trace = Trace(folder.path.stat().st_uid)
        self.ticks: dict[int, int] = {}  # of each live process
        self.busy_at = time.monotonic()
        self._folder = folder
        self._last_dump_from_start: dict[int, bool] = {}

    def poll(self) -> None:
        ended = {pid for pid in self._folder.claim() if not self._observe(pid)}
        self._folder.claim()  # what they wrote as they ended
        for dump in self._folder.complete_dumps():
            self._add(dump)
        for pid in sorted(ended):
            self._close(pid)

    def _observe(self, pid: int) -> bool:
        if not is_alive(pid):
            return False
        if self.ticks.get(pid) != (ticks := cpu_ticks(pid)):
            self.ticks[pid], self.busy_at = ticks, time.monotonic()
            code = (entry for entry in read_maps(pid) if entry.executable)
            self.trace.maps.setdefault(pid, {}).update(dict.fromkeys(code))
        return True

    def _add(self, dump: Dump) -> None:
        for function, counts in dump.in_files.items():
            self.trace.in_files[function].add(counts)
        places = self.trace.elsewhere.setdefault(dump.pid, defaultdict(Counts))
        for place, counts in dump.elsewhere.items():
            places[place].add(counts)
        if dump.final:
            self._last_dump_from_start[dump.pid] = dump.from_start

    def _close(self, pid: int) -> None:
        self.ticks.pop(pid, None)
        log = self._folder.take_log(pid)
        if complaint := _COMPLAINT.search(log):
            self.trace.complaints.append(_explained(complaint[0].rstrip(".")))
        if pid not in self._last_dump_from_start:
            self.trace.lost += 1
            return
        self.trace.finished += 1
        if self._last_dump_from_start.pop(pid) and _START_MARK not in log:
            self.trace.repeating += 1


def follow(
    command: HeldCommand, folder: DumpFolder, interrupts: Interrupts, tick: Callable[[int], None]
) -> Trace:
    """A signal that we receive is passed on: callgrind dumps as its program ends."""
    follower, signalled = _Follower(folder), False
    while True:
        ended = command.has_ended()
        follower.poll()
        if interrupts.received and not signalled:
            signalled, follower.busy_at = True, time.monotonic()
            for pid in descendants([command.pid, *follower.ticks]):
                with contextlib.suppress(OSError):
                    os.kill(pid, interrupts.received)
        if (ended or signalled) and time.monotonic() - follower.busy_at > _IDLE_S:
            break
        if ended and not follower.ticks:
            break
        tick(follower.trace.finished)
        interrupts.sleep(_POLL_S, {})
    follower.trace.left_running = sorted(follower.ticks)
    return follower.trace


def doubts(trace: Trace) -> Iterator[Notice]:
    if trace.lost:
        lost = plural(trace.lost, "process", "processes")
        text = f"The counts of {lost} are missing: SIGKILL, a full disk or valgrind ended them."
        yield Notice("processes_not_simulated", text)
    if trace.left_running:
        pids = ", ".join(map(str, trace.left_running))
        text = f"Processes that outlast the command are not counted, and still run: PID {pids}."
        yield Notice("processes_left_running", text)
    if trace.repeating:
        yield Notice(
            "fork_counted_twice",
            f"The counts are too high: {plural(trace.repeating, 'child', 'children')} repeated "
            "the parent's, as the fork was a raw system call or in a stripped static program.",
        )
    if trace.complaints:
        text = f"valgrind could not run all of the command: {trace.complaints[0]}."
        yield Notice("valgrind_complained", text)
