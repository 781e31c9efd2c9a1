"""Reads a jitdump: generated code, with the time at which each piece was placed."""

import os
import re
import struct
from collections.abc import Iterable, Iterator, Sequence
from typing import BinaryIO

from itlbprof import limits
from itlbprof.symbols.elf import c_string
from itlbprof.symbols.spans import Symbol, hits
from itlbprof.symbols.tenants import LONGEST_NAME, Claim, Tenant

_PATH = re.compile(r"/jit-\d+(-\w+)?\.dump$")
_ORDER_OF_MAGIC = {b"DTiJ": "<", b"JiTD": ">"}
_CODE_LOAD, _CODE_MOVE = 0, 1
_OWN_CLOCK = 1  # the header's flag for times that are not CLOCK_MONOTONIC


def is_jitdump(path: str) -> bool:
    """A runtime maps its dump as executable, only so that perf records where it is."""
    return _PATH.search(path) is not None


def _jitdump_records(file: BinaryIO, order: str, at: int) -> Iterator[tuple[int, int, bytes]]:
    size = min(os.fstat(file.fileno()).st_size, limits.JIT_MAP_BYTES)
    header = struct.Struct(order + "IIQ")
    while len(content := os.pread(file.fileno(), LONGEST_NAME, at)) >= header.size:
        kind, length, time = header.unpack_from(content)
        if length < header.size or at + length > size:
            return
        yield kind, time, content[header.size : length]
        at += length


def _placed_code(
    records: Iterable[tuple[int, int, bytes]], order: str
) -> Iterator[tuple[int, int, int, str]]:
    """The time, address, size and name of each piece of code that was loaded or moved."""
    name_of_index: dict[int, str] = {}
    for kind, time, body in records:
        if kind == _CODE_LOAD and len(body) > 40:
            start, size, index = struct.unpack_from(order + "16xQQQ", body)
            name_of_index[index] = c_string(body, 40)
        elif kind == _CODE_MOVE and len(body) >= 48:
            start, size, index = struct.unpack_from(order + "24xQQQ", body)
        else:
            continue
        if name := name_of_index.get(index):
            yield time, start, size, name


def read_jitdump(file: BinaryIO, addresses: Sequence[int], same_clock: bool) -> list[Claim]:
    """Its times count only if the samples were stamped by the same clock."""
    head = os.pread(file.fileno(), 40, 0)
    order = _ORDER_OF_MAGIC.get(head[:4])
    if order is None or len(head) < 40:
        return []
    header_size, flags = struct.unpack_from(order + "8xI20xQ", head)
    dated = same_clock and not flags & _OWN_CLOCK
    records = _jitdump_records(file, order, max(header_size, 40))
    code = sorted(_placed_code(records, order), key=lambda each: each[0])
    return [
        (Tenant(code[row][0] if dated else 0, Symbol(code[row][3], code[row][2])), first, last)
        for row, first, last in hits(addresses, [c[1] for c in code], (c[2] for c in code))
    ]
