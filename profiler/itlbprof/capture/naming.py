"""Gives every location its object and function. Each symbol table is read once, then dropped."""

import os
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

from itlbprof.capture.address_space import AddressSpace
from itlbprof.capture.binaries import Binaries
from itlbprof.capture.jit_names import JitNames
from itlbprof.capture.kernel_names import KernelNames, kernel_object_name
from itlbprof.capture.placing import Piece
from itlbprof.perf.data_changes import KERNEL_PID, Mapped
from itlbprof.run.interning import Interned
from itlbprof.run.samples import CodeObject, Function, Mapping
from itlbprof.symbols.binary import all_tables, name_offsets
from itlbprof.symbols.demangle import demangle_all
from itlbprof.symbols.spans import Symbol
from itlbprof.symbols.tenants import Tenant, is_ambiguous, timeline

_UNKNOWN = CodeObject("[unknown]", "unknown")
_LAST_ADDRESS = 2**64 - 1
_Placed = tuple[Piece, Mapped]


@dataclass
class Names:
    function_of: list[int]  # by location
    mapping_of: list[Mapping]
    objects: Interned[CodeObject] = field(default_factory=Interned)
    functions: list[Function] = field(default_factory=list)
    # Reused JIT addresses: the times at which the function changed, and the functions.
    timelines: dict[int, tuple[list[int], list[int]]] = field(default_factory=dict)
    ambiguous: set[int] = field(default_factory=set)  # reused, with no times to go by
    absent: set[int] = field(default_factory=set)  # objects whose file was not found
    jit_spaces: dict[int, AddressSpace] = field(default_factory=dict)  # by object
    has_jit_map: set[int] = field(default_factory=set)  # those with any name at all


def _demangled(symbols: list[tuple[int, Symbol | None]]) -> list[Function]:
    plain = demangle_all(symbol.name for _, symbol in symbols if symbol)
    return [
        Function(
            plain.get(symbol.name, symbol.name),
            owner,
            symbol.name * (symbol.name in plain),
            symbol.size,
        )
        if symbol
        else Function(None, owner)
        for owner, symbol in symbols
    ]


class Namer:
    def __init__(self, binaries: Binaries, jit: JitNames, kernel: KernelNames, size: int) -> None:
        self._binaries, self._jit, self._kernel = binaries, jit, kernel
        self.names = Names([0] * size, [Mapping(0, 0, 0, 0)] * size)
        self._functions: Interned[tuple[int, Symbol | None]] = Interned()
        self._generated: dict[AddressSpace, list[Piece]] = defaultdict(list)

    def name(self, pieces: Iterable[Piece]) -> Names:
        by_file: dict[tuple[str, int, str], list[_Placed]] = defaultdict(list)
        for piece in pieces:
            region = piece.region
            if region is None:
                self._assign(piece, _UNKNOWN, {})
            elif region.pid == KERNEL_PID:
                self._name_kernel(piece, region)
            elif region.entry.anonymous:
                self._generated[piece.space].append(piece)
            elif not self._proves_generated(piece):
                entry = region.entry
                by_file[entry.path, entry.inode, region.build_id].append((piece, region))
        for group in by_file.values():
            self._name_file(group)
        for space, generated in self._generated.items():
            self._name_generated(space, generated)
        self.names.functions = _demangled(self._functions.rows)
        return self.names

    def _assign(
        self, piece: Piece, code: CodeObject, symbols: dict[int, Symbol], shift: int = 0
    ) -> int:
        """`symbols` is keyed by address plus `shift`."""
        names, owner = self.names, self.names.objects[code]
        mapping = Mapping(piece.space.pid, 0, _LAST_ADDRESS, owner)
        if piece.region:
            entry = piece.region.entry
            offset = entry.offset if code.kind == "file" else 0
            mapping = Mapping(
                piece.space.pid, entry.start, entry.end, owner, offset, piece.remapped
            )
        for address, location in piece.locations.items():
            names.function_of[location] = self._functions[owner, symbols.get(address + shift)]
            names.mapping_of[location] = mapping
        return owner

    def _name_kernel(self, piece: Piece, region: Mapped) -> None:
        path, build_id = region.entry.path, self._binaries.build_id(region)
        symbols, shift = self._kernel.name(region, list(piece.locations)), 0
        if not symbols and region.entry.is_file and ".ko" in path:
            shift = -region.entry.start
            with self._binaries.opened(region, piece.space) as elf:
                if elf:
                    tables = all_tables(elf, path, self._binaries.roots(piece.space))
                    symbols = name_offsets(elf, tables, [a + shift for a in piece.locations])
        code = CodeObject(
            kernel_object_name(region), "kernel", path * region.entry.is_file, build_id
        )
        owner = self._assign(piece, code, symbols, shift)
        if not symbols:
            self.names.absent.add(owner)

    def _proves_generated(self, piece: Piece) -> bool:
        """A JIT's own word outweighs a guess, unless the guess concerns the program itself."""
        if not (piece.guessed_from and piece.region) or piece.space.is_program(piece.region.entry):
            return False
        tenants = self._jit.tenants(piece.space, list(piece.locations))
        if not tenants:
            return False
        self._generated[piece.space].append(Piece(piece.space, piece.guessed_from, piece.locations))
        return True

    def _name_file(self, group: list[_Placed]) -> None:
        space, region = group[0][0].space, group[0][1]
        path, build_id = region.entry.file_path, self._binaries.build_id(region)
        shifts = [each.entry.offset - each.entry.start for _, each in group]
        offsets = {
            a + shift
            for (piece, _), shift in zip(group, shifts, strict=True)
            for a in piece.locations
        }
        symbols: dict[int, Symbol] = {}
        with self._binaries.opened(region, space) as elf:
            if elf:
                build_id = elf.build_id
                tables = all_tables(elf, path, self._binaries.roots(space))
                symbols = name_offsets(elf, tables, list(offsets))
        code = CodeObject(os.path.basename(path) or path, "file", path, build_id)
        for (piece, _), shift in zip(group, shifts, strict=True):
            if elf:
                self._assign(piece, code, symbols, shift)
            elif path.startswith(("/memfd:", "/dev/hugepages")) and not build_id:
                self._generated[piece.space].append(piece)
            elif path.endswith(".dll"):  # .NET lists its precompiled code in the perf map
                self._assign_tenants(
                    piece, code, self._jit.tenants(piece.space, list(piece.locations))
                )
            else:
                self.names.absent.add(self._assign(piece, code, {}))

    def _name_generated(self, space: AddressSpace, pieces: list[Piece]) -> None:
        addresses = {address for piece in pieces for address in piece.locations}
        tenants = self._jit.tenants(space, list(addresses))
        code = CodeObject(f"[JIT] tid {space.pid}", "jit")
        for piece in pieces:
            self._assign_tenants(piece, code, tenants)
        self.names.jit_spaces[self.names.objects[code]] = space
        if tenants:
            self.names.has_jit_map.add(self.names.objects[code])

    def _assign_tenants(
        self, piece: Piece, code: CodeObject, tenants: dict[int, list[Tenant]]
    ) -> None:
        lines = {each: timeline(tenants[each]) for each in piece.locations if each in tenants}
        owner = self._assign(piece, code, {each: line[0].symbol for each, line in lines.items()})
        for address, line in lines.items():
            location = piece.locations[address]
            if len(line) > 1:
                functions = [self._functions[owner, each.symbol] for each in line]
                self.names.timelines[location] = [each.since_ns for each in line[1:]], functions
            if len(tenants[address]) > 1 and is_ambiguous(tenants[address]):
                self.names.ambiguous.add(location)
