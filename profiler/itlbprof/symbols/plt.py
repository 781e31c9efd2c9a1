"""Names the stubs through which an object calls other objects: `memcpy@plt`."""

from collections.abc import Iterator, Sequence

from itlbprof.symbols.elf import SHT_DYNSYM, Elf, Section
from itlbprof.symbols.elf_symbols import symbol_tables
from itlbprof.symbols.spans import Symbol

_EM_X86_64, _EM_AARCH64 = 62, 183
_STUB_BYTES, _ARM_HEADER_BYTES = 16, 32
_INDIRECT_JUMP = b"\xff\x25"


def _relocations(elf: Elf, name: str) -> Iterator[tuple[int, int]]:
    """Each slot that the loader fills, and the row of the symbol that it is filled with."""
    rows = elf.unpack_all("QQ8x", elf.content(elf.section(name)))
    return ((slot, info >> 32) for slot, info in rows)


def _x86_slot(elf: Elf, section: Section, address: int) -> int | None:
    size = 8 if section.name == ".plt.got" and elf.section(".plt.sec") is None else _STUB_BYTES
    start = (address - section.address) // size * size
    stub = elf.read(section.offset + start, size)
    jump = stub.find(_INDIRECT_JUMP)
    distance = int.from_bytes(stub[jump + 2 : jump + 6], "little", signed=True)
    return section.address + start + jump + 6 + distance if jump >= 0 else None


def plt_symbols(elf: Elf, addresses: Sequence[int]) -> list[Symbol | None]:
    sections = list(filter(None, map(elf.section, (".plt", ".plt.sec", ".plt.got"))))
    inside = [
        (at, section)
        for section in sections
        for at, address in enumerate(addresses)
        if section.address <= address < section.address + section.size
    ]
    symbols: list[Symbol | None] = [None] * len(addresses)
    if not (inside and elf.wide and (tables := symbol_tables(elf, SHT_DYNSYM))):
        return symbols
    in_order = sorted(_relocations(elf, ".rela.plt"))
    row_of_slot = dict(in_order) | dict(_relocations(elf, ".rela.dyn"))
    for at, section in inside:
        row = 0
        if elf.machine == _EM_X86_64:
            row = row_of_slot.get(_x86_slot(elf, section, addresses[at]) or 0, 0)
        elif elf.machine == _EM_AARCH64:
            stub = (addresses[at] - section.address - _ARM_HEADER_BYTES) // _STUB_BYTES
            usual = section.size == _ARM_HEADER_BYTES + _STUB_BYTES * len(in_order)
            row = in_order[stub][1] if usual and stub >= 0 else 0
        if name := tables[0].name(row):
            symbols[at] = Symbol(f"{name}@plt", _STUB_BYTES)
    return symbols
