"""Reads one of callgrind's dumps, written with --dump-instr=yes --compress-pos=no."""

import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

from itlbprof.errors import InputError

_EVENTS = b"events: Ir Dr Dw I1mr D1mr D1mw ILmr DLmr DLmw"
_INSTRUCTIONS, _L1_MISSES, _WALKS = 1, 4, 7  # columns; the address comes first
_NO_OBJECT = "???"
_NAME = re.compile(rb"c?(ob|fn)=\((\d+)\)(?: (.*))?")
_ADDRESS_AS_NAME = re.compile(r"0x[0-9a-f]+( \[\w+])?")


@dataclass(slots=True)
class Counts:
    instructions: int = 0
    l1_misses: int = 0
    walks: int = 0

    def add(self, other: "Counts") -> None:
        self.instructions += other.instructions
        self.l1_misses += other.l1_misses
        self.walks += other.walks


@dataclass
class Dump:
    pid: int = 0
    from_start: bool = False  # no earlier dump has reset the counts of this program
    final: bool = False
    # By the object's path and the symbol, which is empty where there is none.
    in_files: dict[tuple[str, str], Counts] = field(default_factory=lambda: defaultdict(Counts))
    # By address and symbol: JIT code, and a file's code outside its .text section.
    elsewhere: dict[tuple[int, str], Counts] = field(default_factory=lambda: defaultdict(Counts))


def _read_header(lines: Iterable[bytes], dump: Dump) -> None:
    for line in lines:
        if line.startswith(b"pid: ") and not dump.pid:
            dump.pid = int(line[5:])
        elif line.startswith(b"desc: Timerange: "):
            dump.from_start = b"block 0 - " in line
        elif line.startswith(b"desc: Trigger: "):
            dump.final = b"Program termination" in line
        elif line.rstrip() == _EVENTS:
            return
    raise ValueError("it does not list the cache simulator's events")


def _read_costs(lines: Iterable[bytes], dump: Dump) -> None:
    names: dict[tuple[bytes, bytes], str] = {}
    path, symbol, counts, is_call = _NO_OBJECT, "", None, False
    for line in lines:
        if line.startswith(b"0"):
            if is_call:  # the line after a call repeats all that the callee cost
                is_call = False
                continue
            columns = line.split()
            own = counts or dump.elsewhere[int(columns[0], 0), symbol]
            if len(columns) > _INSTRUCTIONS:  # trailing zeros are left out
                own.instructions += int(columns[_INSTRUCTIONS])
            if len(columns) > _L1_MISSES:
                own.l1_misses += int(columns[_L1_MISSES])
            if len(columns) > _WALKS:
                own.walks += int(columns[_WALKS])
        elif line.startswith(b"calls="):
            is_call = True
        elif named := _NAME.match(line):
            key = named[1], named[2]
            if named[3] is not None:
                names[key] = named[3].decode(errors="surrogateescape")
            if line.startswith(b"ob="):
                path = names[key]
            elif line.startswith(b"fn="):
                symbol = "" if _ADDRESS_AS_NAME.fullmatch(names[key]) else names[key]
                counts = None if path == _NO_OBJECT else dump.in_files[path, symbol]


def read_dump(lines: Iterable[bytes]) -> Dump:
    dump, remaining = Dump(), iter(lines)
    try:
        _read_header(remaining, dump)
        _read_costs(remaining, dump)
    except (KeyError, ValueError) as error:
        seen = f"callgrind wrote a dump that cannot be read: {error}"
        raise InputError(seen, "the format of valgrind 3.15 or later") from None
    return dump
