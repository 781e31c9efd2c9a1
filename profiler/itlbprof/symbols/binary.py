"""Names places in one binary, from every table that it has."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

from itlbprof.symbols.debug_files import separate_tables
from itlbprof.symbols.elf import ET_REL, SHT_DYNSYM, SHT_SYMTAB, Elf
from itlbprof.symbols.elf_symbols import (
    SymbolTable,
    sized_symbols,
    sizeless_symbols,
    symbol_tables,
    unwound_function_starts,
)
from itlbprof.symbols.go_table import go_symbols
from itlbprof.symbols.plt import plt_symbols
from itlbprof.symbols.spans import Symbol
from itlbprof.system.namespaces import Root

_Lookup = Callable[[Sequence[int]], list[Symbol | None]]


def all_tables(elf: Elf, path: str, roots: Sequence[Root]) -> list[SymbolTable]:
    """`path` is where the binary lies in `roots`, which are searched for its debug file."""
    # MiniDebugInfo leaves out what the dynamic table has.
    own = symbol_tables(elf, SHT_SYMTAB)
    return own or separate_tables(elf, path, roots) + symbol_tables(elf, SHT_DYNSYM)


def _lookups(elf: Elf, tables: list[SymbolTable]) -> Iterator[_Lookup]:
    for table in tables:
        yield partial(sized_symbols, table)
    yield partial(plt_symbols, elf)
    yield partial(go_symbols, elf)
    # Only a table of all functions can tell where one without a size ends.
    for table in (each for each in tables if each.complete):
        others = [start for each in tables if each is not table for start in each.starts]
        yield partial(
            sizeless_symbols, table, function_starts=others + unwound_function_starts(elf)
        )


def name_addresses(
    elf: Elf, tables: list[SymbolTable], addresses: Sequence[int]
) -> dict[int, Symbol]:
    """By link-time address. Those that no symbol covers are left out."""
    named: dict[int, Symbol] = {}
    left = sorted(set(addresses))
    for lookup in _lookups(elf, tables):
        named.update(
            (address, symbol) for address, symbol in zip(left, lookup(left), strict=True) if symbol
        )
        if not (left := [address for address in left if address not in named]):
            break
    return named


def name_offsets(elf: Elf, tables: list[SymbolTable], offsets: Sequence[int]) -> dict[int, Symbol]:
    """By offset in the file or, for a kernel module, in its text."""
    if elf.type == ET_REL:
        return name_addresses(elf, tables, offsets)
    address_of = {
        offset: offset - each.offset + each.address
        for each in sorted(elf.segments, key=lambda segment: segment.executable)[-16:]
        for offset in offsets
        if each.offset <= offset < each.offset + each.file_size
    }
    named = name_addresses(elf, tables, list(address_of.values()))
    return {offset: named[address] for offset, address in address_of.items() if address in named}
