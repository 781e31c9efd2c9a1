"""Plays a recording in time order, so that each sample meets the mappings of its moment."""

from __future__ import annotations

import struct
from array import array
from bisect import bisect_left

from itlbprof.capture.address_space import AddressSpace
from itlbprof.capture.locator import Locator, Places
from itlbprof.perf.data_changes import KERNEL_PID, Change, Forked, Mapped, Renamed
from itlbprof.perf.data_layout import KERNEL_CONTEXT, USER_CONTEXT
from itlbprof.perf.data_reader import PerfData
from itlbprof.run.interning import Interned, Memo
from itlbprof.run.samples import Thread, index_column
from itlbprof.symbols.jitdump import is_jitdump

_KERNEL_MODE, _USER_MODE = 1, 2

# What a shape meant for a while: its event, thread, location, page size and chain of callers.
Visit = tuple[int, int, int, int, int]


class Replay:
    def __init__(self, data: PerfData) -> None:
        order = data.header.order
        self._data = data
        self.places = Places(order, data.deferred_chains)
        self.threads: Interned[Thread] = Interned()
        self.visits: list[Visit] = []
        self.kernel = Locator(AddressSpace(KERNEL_PID), self.places, None)
        self._nowhere = Locator(AddressSpace(KERNEL_PID), self.places, None)  # guests, hypervisors
        self._locators = Memo(lambda pid: Locator(AddressSpace(pid), self.places, self.kernel))
        self._names: dict[int, str] = {0: "swapper"}
        self._tasks = Memo(self._task)
        self._visit_of_shape = Memo(self._visit)
        self._mode_shift = 32 if order == "<" else 16
        self._word = struct.Struct(order + "Q")
        self._markers = {
            _KERNEL_MODE: self._word.pack(KERNEL_CONTEXT),
            _USER_MODE: self._word.pack(USER_CONTEXT),
        }
        self._layouts = Memo(data.samples.layout)

    def run(self) -> array[int]:
        """The visit of each sample. The samples must be in time order."""
        samples, visits = self._data.samples, index_column()

        def advance(stop: int) -> None:
            if stop > len(visits):
                shapes = samples.shape_rows[len(visits) : stop]
                visits.extend(map(self._visit_of_shape.__getitem__, shapes))

        for time, change in sorted(self._data.changes, key=lambda each: each[0]):
            advance(bisect_left(samples.times, time))
            self._apply(change, time)
        advance(len(samples.times))
        return visits

    def _apply(self, change: Change, time: int) -> None:
        if isinstance(change, Mapped):
            self._map(change)
        elif isinstance(change, Renamed):
            self._rename(change, time)
        else:
            self._fork(change, time)

    def _map(self, region: Mapped) -> None:
        locator = self.kernel if region.pid == KERNEL_PID else self._locators[region.pid]
        if is_jitdump(region.entry.file_path):
            locator.space.jitdump = region
        elif locator.map(region):
            self._forget(locator)

    def _rename(self, change: Renamed, time: int) -> None:
        old = self._locators[change.pid].space
        if change.by_exec and time:
            self._begin(AddressSpace(change.pid, time, parent=old.parent))
        locator = self._locators[change.pid]
        if change.pid == change.tid:
            locator.space.name = change.name
        self._name_thread(locator, change.tid, change.name)

    def _fork(self, change: Forked, time: int) -> None:
        if change.pid == change.tid != change.parent_pid:
            parent = self._locators[change.parent_pid].space
            if not change.before_recording:
                self._begin(parent.fork(change.pid, time))
            elif parent.parent is not self._locators[change.pid].space:
                self._locators[change.pid].space.parent = parent
        if name := self._names.get(change.parent_tid):
            self._name_thread(self._locators[change.pid], change.tid, name)

    def _begin(self, space: AddressSpace) -> None:
        if old := self._locators.get(space.pid):
            old.space.died_ns = space.born_ns
            self._forget(old)
        self._locators[space.pid] = Locator(space, self.places, self.kernel)

    def _name_thread(self, locator: Locator, tid: int, name: str) -> None:
        if self._names.get(tid) != name:
            self._names[tid] = name
            self._forget(locator)

    def _forget(self, locator: Locator) -> None:
        self._tasks.clear()
        for shape in locator.shapes:
            del self._visit_of_shape[shape]
        locator.shapes.clear()

    def _task(self, task: int) -> tuple[Locator, int]:
        pid, tid = struct.unpack(self.places.order + "ii", self._word.pack(task))
        name = self._names.get(tid) or f":{tid}"
        return self._locators[pid], self.threads[Thread(pid, tid, name)]

    def _visit(self, shape: int) -> int:
        event, header, address, task, trail = self._data.samples.shapes.rows[shape]
        locator, thread = self._tasks[task]
        locator.shapes.append(shape)
        mode, layout = header >> self._mode_shift & 7, self._layouts[event]
        end, page_size, chain = len(trail) & ~7, 0, 0
        if layout.has_page_size and end:
            end -= 8
            (page_size,) = self._word.unpack_from(trail, end)
        if layout.has_chain:
            chain = self._callers(locator, mode, trail, end)
        owner = (
            locator
            if mode == _USER_MODE
            else self.kernel
            if mode == _KERNEL_MODE
            else self._nowhere
        )
        self.visits.append((event, thread, owner.exact[address], page_size, chain))
        return len(self.visits) - 1

    def _callers(self, locator: Locator, mode: int, trail: bytes, end: int) -> int:
        """A trail is a count, a marker, the sampled address again, and then its callers."""
        marker = trail[8:16]
        if marker != self._markers.get(mode):
            return locator.mixed_callers[trail[8:end]]
        if mode == _USER_MODE:
            return locator.user_callers[trail[24:end]]
        return locator.mixed_callers[marker + bytes(8) + trail[24:end]]
