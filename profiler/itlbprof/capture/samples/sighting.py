"""What was seen of one live process, and is needed to name its samples after it has gone."""

import os
from collections import Counter
from dataclasses import dataclass, field
from io import FileIO

from itlbprof.symbols.remapped import TextOwner
from itlbprof.system.maps import MapEntry
from itlbprof.system.namespaces import Root


@dataclass
class Sighting:
    pid: int
    root: Root | None = None
    inner_pid: int = 0
    parent_pid: int = 0
    user: int = 0
    name: str = ""
    code: list[MapEntry] = field(default_factory=list)  # executable mappings at the last look
    seen_ns: int = 0  # the time of that look
    owners: dict[TextOwner, tuple[int, int]] = field(default_factory=dict)  # first and last seen
    not_copies: Counter[tuple[int, int]] = field(default_factory=Counter)  # looks, by range
    generates_code: bool = False
    jitdump: FileIO | None = None
    perf_map: FileIO | None = None
    growth: list[tuple[int, int]] = field(default_factory=list)  # the map's size at some times

    def ruled_out(self, entry: MapEntry) -> bool:
        """It takes two looks, since one may have come in the middle of a remap."""
        return self.not_copies[entry.start, entry.end] > 1

    def open_perf_map(self) -> FileIO | None:
        path = f"/tmp/perf-{self.inner_pid}.map"
        return self.root.open(path, follow_last=False) if self.root else None

    def follow_perf_map(self, now_ns: int) -> None:
        """Lines have no times. Noting the size as it grows gives them some."""
        self.perf_map = self.perf_map or self.open_perf_map()
        if self.perf_map:
            size = os.fstat(self.perf_map.fileno()).st_size
            if self.growth and size <= self.growth[-1][1]:  # unchanged, or written afresh
                del self.growth[-1 if size == self.growth[-1][1] else 0 :]
            self.growth.append((now_ns, size))

    def reopen_perf_map(self) -> None:
        """A runtime may have put a new file in the place of the one that we hold."""
        if fresh := self.open_perf_map():
            if self.perf_map:
                if not os.path.sameopenfile(fresh.fileno(), self.perf_map.fileno()):
                    self.growth.clear()
                self.perf_map.close()
            self.perf_map = fresh
