"""Cuts a stream of bytes into records, opening compressed ones on the way."""

from __future__ import annotations

import struct
from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

from itlbprof import limits
from itlbprof.perf.data.file import too_large
from itlbprof.perf.data.samples import SAMPLE_TYPE

if TYPE_CHECKING:
    from zstandard import ZstdDecompressionObj

_TRACING_DATA, _FINISHED_ROUND, _AUXTRACE, _COMPRESSED, _COMPRESSED2 = 66, 68, 71, 81, 83
COMPRESSED_KINDS = (_COMPRESSED, _COMPRESSED2)
_LAST_PLAUSIBLE_KIND = 255
# zstd makes up to 128 KiB of 4 bytes, so input is fed in sips to keep each output bounded.
_SIP_BYTES = 1024


class Record(NamedTuple):
    kind: int
    content: bytes  # with its header


SampleBatch = list[bytes]


class RecordStream:
    """Samples come out in batches, so that they can be taken apart without a Python loop."""

    def __init__(self, order: str, name: str, nested: bool = False) -> None:
        self._order, self._name, self._nested = order, name, nested
        self._unpack_header = struct.Struct(order + "I2xH").unpack_from
        self._rest = b""
        self._to_skip = 0
        self._damaged = False
        self._inflater: _Inflater | None = None

    @property
    def damaged(self) -> bool:
        """A record made no sense, and nothing after it was read."""
        return self._damaged or (self._inflater is not None and self._inflater.damaged)

    @property
    def cut_short(self) -> bool:
        inner = self._inflater is not None and self._inflater.records.cut_short
        return inner or bool(self._rest or self._to_skip)

    def feed(self, chunk: bytes) -> Iterator[SampleBatch | Record]:
        buffer, at, unpack_header = self._rest + chunk, self._to_skip, self._unpack_header
        length = len(buffer)
        last_header = length - 8
        batch: SampleBatch = []
        while at <= last_header:
            kind, size = unpack_header(buffer, at)
            end = at + size
            if kind == SAMPLE_TYPE and end <= length and size >= 8:
                batch.append(buffer[at:end])
            elif size < 8 or not 0 < kind <= _LAST_PLAUSIBLE_KIND:
                self._damaged = True
                break
            elif end > length:
                break
            elif kind != _FINISHED_ROUND:
                if batch:
                    yield batch
                    batch = []
                yield from self._open(Record(kind, buffer[at:end]))
                end += self._payload_after(kind, buffer[at:end])
            at = end
        self._rest, self._to_skip = buffer[at:], max(0, at - length)
        if batch:
            yield batch

    def _payload_after(self, kind: int, content: bytes) -> int:
        """Two kinds of record are followed by bytes that their size leaves out."""
        if kind not in (_TRACING_DATA, _AUXTRACE):
            return 0
        layout = self._order + ("8xQ" if kind == _AUXTRACE else "8xI")
        return int(struct.unpack_from(layout, content.ljust(16, b"\0"))[0])

    def _open(self, record: Record) -> Iterator[SampleBatch | Record]:
        if self._nested or record.kind not in COMPRESSED_KINDS:
            yield record
            return
        packed = record.content[8:]
        if record.kind == _COMPRESSED2:  # has a size of its own, and then padding
            (size,) = struct.unpack_from(self._order + "Q", packed.ljust(8, b"\0"))
            packed = packed[8 : 8 + size]
        self._inflater = self._inflater or _Inflater(self._order, self._name)
        yield from self._inflater.feed(packed)


class _Inflater:
    """All compressed records are pieces of one zstd stream, and a record may span two."""

    def __init__(self, order: str, name: str) -> None:
        self.records = RecordStream(order, name, nested=True)
        self._name = name
        self._frame: ZstdDecompressionObj | None = None
        self._bytes_in = self._bytes_out = 0
        self._undecodable = False

    @property
    def damaged(self) -> bool:
        return self._undecodable or self.records.damaged

    def feed(self, packed: bytes) -> Iterator[SampleBatch | Record]:
        for at in range(0, len(packed), _SIP_BYTES):
            if not self.damaged:
                yield from self.records.feed(self._inflate(packed[at : at + _SIP_BYTES]))

    def _inflate(self, sip: bytes) -> bytes:
        import zstandard

        self._bytes_in += len(sip)
        content = b""
        try:
            while sip:
                if self._frame is None or self._frame.eof:
                    self._frame = zstandard.ZstdDecompressor().decompressobj()
                content += self._frame.decompress(sip)
                sip = self._frame.unused_data
        except zstandard.ZstdError:
            self._undecodable = True
        self._bytes_out += len(content)
        allowed = max(limits.RATIO_GRACE_BYTES, limits.COMPRESSION_RATIO * self._bytes_in)
        if self._bytes_out > min(allowed, limits.PERF_DATA_BYTES):
            raise too_large(self._name)
        return content
