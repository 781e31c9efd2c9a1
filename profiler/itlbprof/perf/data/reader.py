"""Reads a perf.data, in one pass, into columns of samples and a list of changes."""

import contextlib
import re
import struct
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import BinaryIO

from itlbprof.errors import InputError
from itlbprof.perf.data.changes import CHANGE_KINDS, Change, parse_change
from itlbprof.perf.data.events import SMALLEST_ATTR, Event, Field, parse_event
from itlbprof.perf.data.file import DataFile, read_chunks
from itlbprof.perf.data.halves import find_middle, read_second_half
from itlbprof.perf.data.header import Cursor, Header, terminated
from itlbprof.perf.data.samples import SampleTable
from itlbprof.perf.data.stream import Record, RecordStream, SampleBatch
from itlbprof.system.forked import Forked
from itlbprof.system.namespaces import open_regular

_LOST, _THROTTLE, _LOST_SAMPLES, _DEFERRED_CHAIN = 2, 5, 13, 22
_ATTR, _BUILD_ID, _AUXTRACE, _EVENT_UPDATE, _FEATURE = 64, 67, 71, 78, 80
_UPDATE_NAME = 2
_READS_LOST = 1 << 4
_DROPPED_BY_FILTER = 1 << 15
_TRAILER = (Field.TID, Field.TIME, Field.ID, Field.STREAM_ID, Field.CPU, Field.IDENTIFIER)
_UNDATED = 2**64 - 1


class PerfData:
    def __init__(self, header: Header) -> None:
        self.header = header
        self.samples = SampleTable(header)
        self.changes: list[tuple[int, Change]] = []  # with their times, in the file's order
        self.deferred_chains: dict[int, bytes] = {}  # by the cookie that samples hold instead
        self.unfinished = self.cut_short = self.damaged = False
        self.throttled = self.has_trace = False
        self._overflowed: Counter[int] = Counter()
        self._dropped: Counter[int] = Counter()
        self._trailers: dict[int, list[Field]] = {}

    def lost(self, event: int) -> int:
        """Newer perf ends with exact totals, which include what the overflow records told."""
        if self._dropped and self.header.events[event].read_format & _READS_LOST:
            return self._dropped[event]
        return self._overflowed[event] + self._dropped[event]

    def read_file(self, source: DataFile, name: str) -> None:
        stream = RecordStream(self.header.order, name)
        rest = source.start
        if middle := find_middle(source):
            with Forked(lambda: read_second_half(source, middle)) as child:
                self._feed(stream, source.chunks(source.start, middle))
                self.samples.sort_by_time()
                half = None if stream.cut_short or stream.damaged else child.result()
            rest = source.end if half else middle
            if half:
                self.samples.extend(half[0])
                self._take_all(map(Record._make, half[1]))
        self.read_stream(stream, source.chunks(rest, source.end))

    def read_stream(self, stream: RecordStream, chunks: Iterator[bytes]) -> None:
        self._feed(stream, chunks)
        self.damaged |= stream.damaged
        self.cut_short |= stream.cut_short and not stream.damaged

    def _feed(self, stream: RecordStream, chunks: Iterator[bytes]) -> None:
        for chunk in chunks:
            if stream.damaged:
                return
            self._take_all(stream.feed(chunk))

    def _take_all(self, items: Iterable[SampleBatch | Record]) -> None:
        for item in items:
            if isinstance(item, list):
                self.samples.add(item)
                continue
            try:
                self._take(item)
            except struct.error:
                self.samples.unreadable += 1

    def _take(self, record: Record) -> None:
        header = self.header
        cursor = Cursor(record.content, header.order, 8)
        if record.kind in CHANGE_KINDS:
            if change := parse_change(record, header.order):
                self.changes.append((self._time_of(record), change))
        elif record.kind == _LOST:
            identity, count = cursor.words(2)
            self._overflowed[header.event_of_id.get(identity, 0)] += count
        elif record.kind == _LOST_SAMPLES:
            if not Cursor(record.content, header.order, 4).number(2) & _DROPPED_BY_FILTER:
                self._dropped[self._event_of(record)] += cursor.number()
        elif record.kind == _DEFERRED_CHAIN:
            cookie, count = cursor.words(2)
            self.deferred_chains[cookie] = cursor.take(8 * count)
        else:
            self.throttled |= record.kind == _THROTTLE
            self.has_trace |= record.kind == _AUXTRACE
            self._describe(record, cursor)

    def _describe(self, record: Record, cursor: Cursor) -> None:
        header = self.header
        if record.kind == _ATTR:
            header.add_event(_piped_event(cursor))
        elif record.kind == _FEATURE:
            header.add_feature(cursor.number(), record.content[16:])
        elif record.kind == _BUILD_ID:
            header.add_build_id(record.content)
        elif record.kind == _EVENT_UPDATE:
            what, identity = cursor.words(2)
            if what == _UPDATE_NAME and identity in header.event_of_id:
                header.events[header.event_of_id[identity]].name = terminated(record.content[24:])

    def _trailing(self, record: Record, event: int, field: Field) -> int | None:
        """Records other than samples end with a few of the fields that samples have."""
        if event >= len(self.header.events):
            return None
        if event not in self._trailers:
            described = self.header.events[event]
            self._trailers[event] = described.present(*_TRAILER) * described.dates_all_records
        fields = self._trailers[event]
        if field not in fields:
            return None
        at = 8 * (fields.index(field) - len(fields))
        return int(struct.unpack_from(self.header.order + "Q", record.content, at)[0])

    def _event_of(self, record: Record) -> int:
        identity = self._trailing(record, 0, Field.IDENTIFIER) or self._trailing(
            record, 0, Field.ID
        )
        return self.header.event_of_id.get(identity or 0, 0)

    def _time_of(self, record: Record) -> int:
        time = self._trailing(record, self._event_of(record), Field.TIME)
        if time is None:  # then its place in the file is all that we know
            return self.samples.times[-1] + 1 if self.samples.times else 0
        return 0 if time == _UNDATED else time


def _piped_event(cursor: Cursor) -> Event:
    size = Cursor(cursor.content, cursor.order, 12).number(4) or SMALLEST_ATTR
    event = parse_event(cursor.take(size), cursor.order)
    event.ids = list(cursor.words((len(cursor.content) - cursor.at) // 8))
    return event


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[BinaryIO]:
    file = open_regular(path)
    if file is None:
        raise InputError(
            f"cannot read {path}",
            "a regular file that you may read; perf makes its recordings private",
            "check `ls -l`, and use chown or sudo",
        )
    with file:
        try:
            yield file
        except OSError as error:
            raise InputError(f"cannot read {path}: {error.strerror}") from None


def read_perf_data(path: Path, name: str) -> PerfData:
    """Also reads the folder that `perf record --threads` writes."""
    parts = [each for each in path.glob("data.*") if re.fullmatch(r"\.\d+", each.suffix)]
    with _opened(path / "data" if path.is_dir() else path) as file:
        source = DataFile(file, name)
        data = PerfData(source.header)
        data.unfinished, data.cut_short = source.unfinished, source.cut_short
        data.read_file(source, name)
    for part in sorted(parts):
        with _opened(part) as file:
            stream = RecordStream(data.header.order, str(part))
            data.read_stream(stream, read_chunks(file, 0, part.stat().st_size))
    if not data.header.events:
        raise InputError(
            f"{name} ends before it describes any event",
            "a recording that perf had begun to write",
            "record or copy it again",
        )
    return data
