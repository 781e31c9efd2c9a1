"""Go's own table of functions, which its runtime needs and so stripping leaves. Go 1.18 on."""

import struct
from bisect import bisect_right
from collections.abc import Sequence

from itlbprof.symbols.elf import Elf, c_string
from itlbprof.symbols.spans import Symbol

_SECTIONS = (".gopclntab", ".data.rel.ro.gopclntab")
_MAGICS = (0xFFFFFFF0, 0xFFFFFFF1)
_MACHINES = (62, 183)  # x86-64 and arm64; elsewhere the linker may split the text
_HEADER = "<I4xQ8xQQ24xQ"  # magic, functions, text's start, and offsets of the names and index
_MODULE_TEXT = "<176xQ"  # since Go 1.26, the text's start is only in the module's record
_LONGEST_NAME = 4096


def go_symbols(elf: Elf, addresses: Sequence[int]) -> list[Symbol | None]:
    section = next(filter(None, map(elf.section, _SECTIONS)), None)
    try:
        if section and elf.wide and elf.machine in _MACHINES:
            return _look_up(elf, elf.content(section), addresses)
    except (struct.error, OverflowError):
        pass
    return [None] * len(addresses)


def _look_up(elf: Elf, table: bytes, addresses: Sequence[int]) -> list[Symbol | None]:
    magic, count, text, names, index = struct.unpack_from(_HEADER, table)
    text = text or struct.unpack_from(_MODULE_TEXT, elf.content(elf.section(".go.module")))[0]
    if magic not in _MAGICS or not text or 8 * count > len(table) or names > len(table):
        raise struct.error("not a table that we know")

    def row(at: int) -> tuple[int, ...]:
        """A function's start and where its record is. A last row marks the end of the text."""
        return struct.unpack_from("<II", table, index + 8 * at)

    def symbol(address: int) -> Symbol | None:
        after = bisect_right(range(count + 1), address - text, key=lambda at: row(at)[0])
        if not 0 < after <= count:
            return None
        start, record = row(after - 1)
        (name_at,) = struct.unpack_from("<4xI", table, index + record)
        name = c_string(table, names + name_at, _LONGEST_NAME)
        return Symbol(name, row(after)[0] - start) if name else None

    return list(map(symbol, addresses))
