"""Turns batches of sample records into three columns.

Most samples repeat an earlier one in all but time and period. That common part is interned as
a *shape*, and everything costly is later done once for each shape. Here the work for each sample
stays inside built-in functions.
"""

from __future__ import annotations

import struct
import sys
from array import array
from bisect import bisect_right
from collections.abc import Iterable, Sequence
from itertools import accumulate, islice, repeat
from operator import itemgetter, le

from itlbprof.perf.data_events import Field
from itlbprof.perf.data_header import Cursor, Header
from itlbprof.perf.data_layout import Layout
from itlbprof.run.interning import Interned
from itlbprof.run.samples import index_column, wide_column

NO_TASK = 2**64 - 1
_SORT_BLOCK = 1 << 16
# The event's index, the record's header, the address, the pid and tid, and the trail.
Shape = tuple[int, int, int, int, bytes]


def to_words(content: bytes, order: str) -> array[int]:
    words = array("Q", content)
    if order != ("<" if sys.byteorder == "little" else ">"):
        words.byteswap()
    return words


class SampleTable:
    def __init__(self, header: Header) -> None:
        self._header = header
        self._layouts: list[Layout] = []
        self._counter_totals: dict[tuple[int, int], int] = {}
        self.shapes: Interned[Shape] = Interned()
        self.shape_rows = index_column()
        self.times = wide_column()  # of an event without times: the sample's place in the file
        self.periods = wide_column()
        self.unreadable = 0

    def layout(self, event: int) -> Layout:
        header = self._header
        while len(self._layouts) <= event:
            self._layouts.append(Layout(header.events[len(self._layouts)], header.order))
        return self._layouts[event]

    def add(self, records: list[bytes]) -> None:
        for event, group in self._by_event(records).items():
            if event is None:
                self.unreadable += len(group)
                continue
            layout = self.layout(event)
            if min(map(len, group)) < 8 * layout.head_words:
                whole = [each for each in group if len(each) >= 8 * layout.head_words]
                self.unreadable += len(group) - len(whole)
                group = whole
            self._add_group(event, layout, group)

    def _by_event(self, records: list[bytes]) -> dict[int | None, list[bytes]]:
        header = self._header
        word = self.layout(0).id_word if header.events else None
        if len(header.events) < 2 or word is None:
            return {0 if header.events else None: records}
        ids = list(map(itemgetter(slice(8 * word, 8 * word + 8)), records))
        event_of = {each: self._event_of(each) for each in set(ids)}
        groups: dict[int | None, list[bytes]] = {event: [] for event in event_of.values()}
        if len(groups) == 1:
            return dict.fromkeys(groups, records)
        for identity, record in zip(ids, records, strict=True):
            groups[event_of[identity]].append(record)
        return groups

    def _event_of(self, identity: bytes) -> int | None:
        number = Cursor(identity.ljust(8, b"\0"), self._header.order).number()
        return self._header.event_of_id.get(number) if number else 0

    def _add_group(self, event: int, layout: Layout, records: list[bytes]) -> None:
        head_bytes, count = 8 * layout.head_words, len(records)
        heads = b"".join(map(itemgetter(slice(head_bytes)), records))
        words = to_words(heads, self._header.order)
        tails = map(itemgetter(slice(head_bytes, None)), records)

        def column(field: Field, absent: Iterable[int]) -> Iterable[int]:
            word = layout.word_of.get(field)
            return absent if word is None else words[word :: layout.head_words]

        first = len(self.times) + 1
        times = column(Field.TIME, range(first, first + count))
        periods = column(Field.PERIOD, repeat(self._header.events[event].period, count))
        shapes = zip(
            repeat(event),
            words[:: layout.head_words],
            column(Field.IP, repeat(0)),
            column(Field.TID, repeat(NO_TASK)),
            tails,
        )
        if layout.tail_is_trail:
            self.times.extend(times)
            self.periods.extend(periods)
            self.shape_rows.fromlist(list(map(self.shapes.__getitem__, shapes)))
        else:
            for shape, time, period in zip(shapes, times, periods, strict=True):
                self._add_one(layout, shape, time, period)

    def _add_one(self, layout: Layout, shape: Shape, time: int, period: int) -> None:
        event, head, address, task, tail = shape
        cursor = Cursor(tail, self._header.order)
        try:
            reads = self._header.events[event].has(Field.READ)
            counters = list(layout.counters(cursor)) if reads else []
            trail = layout.trail(cursor)
        except struct.error:
            self.unreadable += 1
            return
        members = self._advances(counters) if layout.reads_counters else [(event, period)]
        for member, weight in members:
            self.times.append(time)
            self.periods.append(weight)
            self.shape_rows.append(self.shapes[member, head, address, task, trail])

    def _advances(self, counters: Sequence[tuple[int, int]]) -> list[tuple[int, int]]:
        """A leader's sample stands for each member of its group, by how far that one counted."""
        advances = []
        for identity, total in counters:
            advance = total - self._counter_totals.get(identity, 0)
            self._counter_totals[identity] = total
            if advance > 0 and identity in self._header.event_of_id:
                advances.append((self._header.event_of_id[identity], advance))
        return advances

    def sort_by_time(self) -> None:
        """Each CPU's buffer is written out in turn, so disorder is local.

        Sorting a block at a time keeps the memory for it small, however long the recording.
        """
        times, total = self.times, len(self.times)
        if all(map(le, times, islice(times, 1, None))):
            return
        edges = range(0, total, _SORT_BLOCK)
        minima = [min(times[at : at + _SORT_BLOCK]) for at in reversed(edges)]
        earliest_later = list(accumulate(minima, min, initial=2**64))[-2::-1]
        columns = (times, self.periods, self.shape_rows)
        ordered = [array(each.typecode) for each in columns]
        waiting: list[int] = []
        for at, bound in zip(edges, earliest_later, strict=True):
            waiting += range(at, min(at + _SORT_BLOCK, total))
            if len(waiting) > 8 * _SORT_BLOCK and at + _SORT_BLOCK < total:
                continue  # far from sorted: one sort at the end costs least
            waiting.sort(key=times.__getitem__)
            ready = waiting[: bisect_right(waiting, bound, key=times.__getitem__)]
            del waiting[: len(ready)]
            for old, new in zip(columns, ordered, strict=True):
                new.fromlist([old[each] for each in ready])
        self.times, self.periods, self.shape_rows = ordered
