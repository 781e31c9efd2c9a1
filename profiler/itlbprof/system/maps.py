"""The memory mappings of a process, as /proc/PID/maps lists them."""

import re
from typing import NamedTuple

_DELETED = " (deleted)"
_LINE = re.compile(
    r"^([0-9a-f]{1,16})-([0-9a-f]{1,16}) ([-r][-w][-x][-ps]) ([0-9a-f]{1,16}) "
    r"([0-9a-f]+:[0-9a-f]+) (\d{1,20}) *(.*)$",
    re.M,
)
# Memory with no file of the user's behind it, under each name that the kernel or perf gives it.
_ANONYMOUS = re.compile(
    r"$|//anon|\[(?!vdso|vsyscall|vectors|sigpage|uprobes)|/anon_hugepage|/dev/zero|/SYSV[0-9a-f]{8}"
    r"|.*/(libhugetlbfs\.tmp\.|elflink-uid-)"
)


class MapEntry(NamedTuple):
    start: int
    end: int
    permissions: str  # such as "r-xp"
    offset: int
    device: str  # such as "fe:00"
    inode: int
    path: str  # as listed: empty, "[heap]", or a file's, perhaps ending in " (deleted)"

    @property
    def executable(self) -> bool:
        return "x" in self.permissions

    @property
    def deleted(self) -> bool:
        return self.path.endswith(_DELETED)

    @property
    def file_path(self) -> str:
        return self.path.removesuffix(_DELETED)

    @property
    def anonymous(self) -> bool:
        """True of hugetlb and shared memory too, but not of a memfd, which can hold an ELF."""
        return _ANONYMOUS.match(self.path) is not None

    @property
    def is_file(self) -> bool:
        return self.path.startswith("/") and not self.anonymous

    @property
    def may_be_copy(self) -> bool:
        """Whether this is a kind of memory that text gets remapped to."""
        return self.anonymous or self.deleted or self.path.startswith(("/memfd:", "/dev/hugepages"))


def parse_maps(text: str) -> list[MapEntry]:
    """The mappings in maps or smaps text. Other lines are passed over."""
    return [
        MapEntry(int(start, 16), int(end, 16), mode, int(offset, 16), device, int(inode), path)
        for start, end, mode, offset, device, inode, path in _LINE.findall(text)
    ]


def read_maps(pid: int) -> list[MapEntry]:
    """Empty for a process that is gone or is not ours to read."""
    try:
        with open(f"/proc/{pid}/maps", "rb") as file:
            return parse_maps(file.read().decode(errors="surrogateescape"))
    except OSError:
        return []
