"""How much of each executable mapping is on huge pages, by the kernel's accounting."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from itlbprof.system.maps import MapEntry, parse_maps

# A paste may be indented or quoted, and may have lost the kernel's spacing.
_HEADER = re.compile(r"^[ \t\xa0>]*([0-9a-f]{1,16}-[0-9a-f]{1,16}[ \t\xa0]+[-r][-w][-x].*)", re.M)
_SIZE = re.compile(r"(\w{1,32}):\s{0,32}(\d{1,15})\s{1,32}kB")
_FLAGS = re.compile(r"VmFlags:(.*)")
_ELIGIBLE = re.compile(r"THPeligible:\s{0,32}1")
_AFTER_HUGE_FIELDS = ("Swap", "Locked")
_FIELDS_BYTES = 1 << 14  # twenty times what the kernel writes
_READ_BYTES = 4096  # the kernel walks only as many mappings as fill the buffer


class Accounting(NamedTuple):
    entry: MapEntry
    anonymous_huge_bytes: int = 0
    file_huge_bytes: int = 0
    hugetlb_bytes: int = 0
    page_size: int = 0  # stays the base size under transparent huge pages; 0 if not known
    flags: tuple[str, ...] = ()
    thp_eligible: bool = False
    complete: bool = True  # False if the lines about huge pages are missing


def _accounting(entry: MapEntry, body: str) -> Accounting:
    sizes = {name: int(value) << 10 for name, value in reversed(_SIZE.findall(body))}
    flags = _FLAGS.search(body)
    return Accounting(
        entry,
        sizes.get("AnonHugePages", 0),
        sizes.get("FilePmdMapped", 0) + sizes.get("ShmemPmdMapped", 0),
        sizes.get("Private_Hugetlb", 0) + sizes.get("Shared_Hugetlb", 0),
        sizes.get("KernelPageSize", 0),
        tuple(flags[1].split()) if flags else (),
        bool(_ELIGIBLE.search(body)),
        "AnonHugePages" in sizes and any(name in sizes for name in _AFTER_HUGE_FIELDS),
    )


def parse_smaps(text: str) -> Iterator[Accounting]:
    """Every mapping, in order. Only the executable ones have their fields read."""
    header = _HEADER.search(text)
    while header:
        following = _HEADER.search(text, header.end())
        for entry in parse_maps(" ".join(header[1].rstrip().split(None, 5))):
            end = min(following.start() if following else len(text), header.end() + _FIELDS_BYTES)
            fields = text[header.end() : end]
            yield _accounting(entry, fields) if entry.executable else Accounting(entry)
        header = following


def read_smaps(pid: int | str, last: MapEntry) -> list[Accounting]:
    """Stops just after `last`, as the kernel walks the page tables of each mapping it lists."""
    header = f"{last.start:08x}-".encode()
    chunks = [b""]
    with open(f"/proc/{pid}/smaps", "rb", buffering=0) as file:
        recent = b"\n"
        while chunk := file.read(_READ_BYTES):
            chunks.append(chunk)
            recent += chunk
            _, found, fields = recent.partition(b"\n" + header)
            if re.search(rb"\nVmFlags:.*\n", fields):
                break
            recent = found + fields if found else recent[-len(header) :]
    return list(parse_smaps(b"".join(chunks).decode(errors="surrogateescape")))
