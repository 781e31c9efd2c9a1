"""Turns the kernel's accounting of executable mappings into regions named for their objects."""

import os
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence

from itlbprof.run.pages import Backing, CodeRegion
from itlbprof.symbols.remapped import TextOwner
from itlbprof.system.maps import MapEntry
from itlbprof.system.smaps import Accounting

_SMALLEST_HUGETLB_PAGE = 2 << 20
_SHARED_MEMORY = ("/memfd:", "/dev/shm/", "/SYSV", "/dev/zero", "[anon_shmem")


def _backing(found: Accounting) -> Backing:
    path = found.entry.path
    if found.page_size >= _SMALLEST_HUGETLB_PAGE or found.hugetlb_bytes:
        return "hugetlb"
    if path.startswith(_SHARED_MEMORY):
        return "shmem"
    return "file" if found.entry.inode else "anonymous"


def _is_kernel_page(entry: MapEntry) -> bool:
    """The vDSO and its like are the kernel's to place."""
    return entry.path.startswith("[") and not entry.anonymous


def _is_object(entry: MapEntry, loaded: set[str]) -> bool:
    """A JIT may write through a memfd, but an ELF in one has private data too."""
    return entry.is_file and (not entry.path.startswith("/memfd:") or entry.path in loaded)


def _region(pid: int, found: Accounting, path: str, file_offset: int) -> CodeRegion:
    return CodeRegion(
        pid,
        found.entry.start,
        found.entry.end,
        os.path.basename(path) or "[JIT]",
        "file" if path else "jit",
        path,
        file_offset,
        found.anonymous_huge_bytes,
        found.file_huge_bytes,
        found.hugetlb_bytes,
        _backing(found),
        "huge" if "hg" in found.flags else "small" if "nh" in found.flags else "",
    )


def code_regions(
    pid: int, accounts: Sequence[Accounting], owners: Iterable[TextOwner]
) -> Iterator[tuple[CodeRegion, MapEntry]]:
    """Each region with a mapping of the file that it belongs to, or with its own."""
    copies = sorted(owners)
    starts = [each.start for each in copies]
    loaded = {each.entry.path for each in accounts if each.entry.permissions == "rw-p"}
    for found in accounts:
        entry = found.entry
        if not entry.executable or entry.end <= entry.start or _is_kernel_page(entry):
            continue
        at = bisect_left(starts, entry.start)
        if at < len(copies) and copies[at].start < entry.end:
            owner = copies[at]
            offset = max(0, owner.offset - (owner.start - entry.start))
            yield _region(pid, found, owner.path, offset), owner.source
        elif _is_object(entry, loaded):
            yield _region(pid, found, entry.file_path, entry.offset), entry
        else:
            yield _region(pid, found, "", entry.offset), entry
