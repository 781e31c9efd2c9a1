"""Reads the second half of a large recording in a child, while we read the first.

Records do not mark their starts, so the place to divide at is a guess. It is proven when the
first half's last record ends exactly there; if it does not, the child's work is thrown away.
"""

import os
import struct

from itlbprof import limits
from itlbprof.perf.data.events import Field
from itlbprof.perf.data.file import DataFile
from itlbprof.perf.data.samples import SAMPLE_TYPE, PackedSamples, SampleTable
from itlbprof.perf.data.stream import COMPRESSED_KINDS, RecordStream

WORTH_DIVIDING_BYTES = 16 * limits.MIB
_SEARCH_BYTES, _SAMPLES_IN_A_ROW = 1 << 16, 8

Half = tuple[PackedSamples, list[tuple[int, bytes]]]  # the samples, and all other records


def find_middle(source: DataFile) -> int | None:
    """None if the halves cannot be read apart, or it would gain nothing."""
    events = source.header.events
    independent = all(
        each.has(Field.TIME) and each.dates_all_records and not each.has(Field.READ)
        for each in events
    )
    is_large = source.end - source.start >= WORTH_DIVIDING_BYTES
    if not (events and independent and is_large) or len(os.sched_getaffinity(0)) < 2:
        return None
    middle = source.start + (source.end - source.start) // 16 * 8
    window = source.read(middle, 2 * _SEARCH_BYTES)
    header = struct.Struct(source.header.order + "I2xH")
    starts = (at for at in range(0, _SEARCH_BYTES, 8) if _samples_follow(window, at, header))
    return next((middle + at for at in starts), None)


def _samples_follow(window: bytes, at: int, header: struct.Struct) -> bool:
    for _ in range(_SAMPLES_IN_A_ROW):
        kind, size = header.unpack_from(window, at) if at + 8 <= len(window) else (0, 0)
        if kind != SAMPLE_TYPE or size < 16:
            return False
        at += size
    return True


def read_second_half(source: DataFile, middle: int) -> Half | None:
    """None if anything is unusual there: the parent then reads it, and says what."""
    table, others = SampleTable(source.header), []
    stream = RecordStream(source.header.order, "", nested=True)
    for chunk in source.chunks(middle, source.end):
        for item in stream.feed(chunk):
            if isinstance(item, list):
                table.add(item)
            elif item.kind in COMPRESSED_KINDS:
                return None
            else:
                others.append((item.kind, item.content))
        if stream.damaged:
            return None
    table.sort_by_time()
    return None if stream.cut_short or table.unreadable else (table.packed(), others)
