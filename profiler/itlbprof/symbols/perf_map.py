"""Reads a perf map: a line of address, size and name for each piece of generated code."""

import os
import re
from collections.abc import Iterator, Sequence
from itertools import repeat
from typing import BinaryIO

from itlbprof import limits
from itlbprof.symbols.elf import c_string
from itlbprof.symbols.spans import Symbol, hits
from itlbprof.symbols.tenants import LONGEST_NAME, MAX_CLAIMS, NEVER, Claim, Tenant

_NUMBER = rb"((?:0[xX])?[0-9a-fA-F]{1,16})"
_LINE = re.compile(rb"\n[ \t]*" + _NUMBER + rb"[ \t]+" + _NUMBER + rb"[ \t](.*)")
_CHUNK_BYTES = limits.MIB


def _whole_lines(file: BinaryIO, growth: Sequence[tuple[int, int]]) -> Iterator[tuple[int, bytes]]:
    """Runs of lines, each with the last time at which the file was seen without them."""
    size = min(os.fstat(file.fileno()).st_size, limits.JIT_MAP_BYTES)
    at, since, rest = 0, 0, b""
    for seen, end in [*growth, (0, size)]:
        while at < min(end, size):
            chunk = os.pread(file.fileno(), min(_CHUNK_BYTES, end - at), at)
            at = at + len(chunk) if chunk else size
            lines, _, rest = (rest + chunk).rpartition(b"\n")
            rest = rest[:_CHUNK_BYTES]
            yield since, lines
        since = seen
    yield NEVER, rest  # perhaps torn, so it names only what no whole line does


def read_perf_map(
    file: BinaryIO, addresses: Sequence[int], growth: Sequence[tuple[int, int]] = ()
) -> list[Claim]:
    """`growth` is the file's size at some moments, which dates its lines."""
    found: list[Claim] = []
    for since, lines in _whole_lines(file, growth):
        if rows := _LINE.findall(b"\n" + lines.removeprefix(b"\xef\xbb\xbf")):
            starts, sizes, names = zip(*rows, strict=True)
            lengths = list(map(int, sizes, repeat(16)))
            for row, first, last in hits(addresses, list(map(int, starts, repeat(16))), lengths):
                if name := c_string(names[row].strip(), longest=LONGEST_NAME):
                    found.append((Tenant(since, Symbol(name, lengths[row])), first, last))
            del found[: -2 * MAX_CLAIMS]
    return found
