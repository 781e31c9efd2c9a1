"""Finds the symbols that were stripped from a binary and kept elsewhere."""

import io
import os
import zlib
from collections.abc import Iterator, Sequence

from itlbprof import limits
from itlbprof.symbols.elf import SHT_SYMTAB, Elf, as_elf, c_string, inflate, same_build
from itlbprof.symbols.elf_symbols import SymbolTable, symbol_tables
from itlbprof.system.namespaces import Root

_DEBUG = "/usr/lib/debug"


def perf_cache_path(build_id: str, leaf: str) -> str:
    """Where `perf record`, `perf archive` and `perf buildid-cache` keep their copies."""
    return os.path.expanduser(f"~/.debug/.build-id/{build_id[:2]}/{build_id[2:]}/{leaf}")


def debug_path(build_id: str) -> str:
    return f"{_DEBUG}/.build-id/{build_id[:2]}/{build_id[2:]}.debug"


def _candidates(build_id: str, path: str, link: str) -> Iterator[str]:
    if build_id:
        yield debug_path(build_id)
        yield perf_cache_path(build_id, "debug")
    if link:
        folder = os.path.dirname(path)
        yield from (f"{each}/{link}" for each in (folder, f"{folder}/.debug", _DEBUG + folder))
    yield from (f"{_DEBUG}{path}.debug", _DEBUG + path)


def _checksum(elf: Elf) -> bytes:
    value = 0
    for at in range(0, min(elf.size, 4 * limits.GIB), limits.MIB):
        value = zlib.crc32(elf.read(at, limits.MIB), value)
    return value.to_bytes(4, "little" if elf.order == "<" else "big")


def _belongs(debug: Elf, elf: Elf, link: bytes) -> bool:
    if elf.build_id:
        return same_build(elf.build_id, debug.build_id)
    return bool(link) and _checksum(debug) == link[-4:]


def separate_tables(elf: Elf, path: str, roots: Sequence[Root]) -> list[SymbolTable]:
    """From a debug file, by build id or debuglink, or else from MiniDebugInfo."""
    link = elf.content(elf.section(".gnu_debuglink"))
    for candidate in _candidates(elf.build_id, path, c_string(link, longest=4096)):
        for root in roots:
            if debug := as_elf(root.open(candidate)):
                with debug:
                    if _belongs(debug, elf, link) and (tables := symbol_tables(debug, SHT_SYMTAB)):
                        return tables
    packed = elf.content(elf.section(".gnu_debugdata"))
    embedded = as_elf(io.BytesIO(inflate(packed))) if packed else None
    return symbol_tables(embedded, SHT_SYMTAB) if embedded else []
