"""Reads text as people save it: compressed, UTF-16, with a BOM, CRLF or colour codes.

Bytes that are not UTF-8 become surrogate escapes, and every line ends in a plain newline.
"""

import codecs
import io
import re
import sys
import zlib
from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from itertools import chain
from pathlib import Path
from typing import BinaryIO

from itlbprof import limits
from itlbprof.errors import InputError, LimitError
from itlbprof.wording import byte_size

_CHUNK_BYTES = 256 * 1024
_GZIP_MAGIC = b"\x1f\x8b"
_GZIP_WINDOW = 16 + zlib.MAX_WBITS
_OTHER_ARCHIVES = {
    b"\xfd7zXZ\0": "xz -d",
    b"\x28\xb5\x2f\xfd": "zstd -d",
    b"BZh91AY&SY": "bzip2 -d",
    b"PK\3\4": "unzip",
}
_BYTE_ORDER_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32-le",  # before UTF-16's, with which it begins
    codecs.BOM_UTF32_BE: "utf-32-be",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
}
# Colours and cursor moves, window titles, and character-set switches.
_TERMINAL_CODE = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\a\x1b\n]*(?:\a|\x1b\\)|[()][0-B])")


def read_text_input(path: str | Path, limit: int = limits.SMALL_TEXT_BYTES) -> str:
    """The whole of a file, or of standard input for "-"."""
    try:
        with nullcontext(sys.stdin.buffer) if path == "-" else open(path, "rb") as stream:
            return "".join(_clean_text(stream, str(path), limit))
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}", "a readable file") from None


def decode_text(content: bytes, source: str, limit: int = limits.SMALL_TEXT_BYTES) -> str:
    return "".join(_clean_text(io.BytesIO(content), source, limit))


def text_lines(stream: BinaryIO, source: str, limit: int = limits.TEXT_BYTES) -> Iterator[str]:
    """The lines of a stream, without their newlines, in bounded memory."""
    for text in _clean_text(stream, source, limit):
        yield from text.removesuffix("\n").split("\n")


def _clean_text(stream: BinaryIO, source: str, limit: int) -> Iterator[str]:
    """Pieces that hold whole lines."""
    pending = ""
    for piece in _decoded(_bounded(_unpacked(stream, source), source, limit)):
        text = pending + piece
        # A final CR waits, as its LF may be in the next piece.
        end = max(text.rfind("\n"), text.rfind("\r", 0, -2)) + 1
        pending = text[end:]
        if len(pending) > limits.LINE_BYTES:
            raise LimitError(
                f"{source} has a line longer than {byte_size(limits.LINE_BYTES)}", "a text file"
            )
        if end:
            yield _plain(text[:end])
    if pending:
        yield _plain(pending)


def _plain(text: str) -> str:
    if "\r" in text:
        text = text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")
    if "\x1b" in text:
        text = _TERMINAL_CODE.sub("", text)
    # Joined files keep their marks in the middle, and DOS tools end a file with Ctrl-Z.
    return text.replace("\ufeff", "").removesuffix("\x1a")


def _unpacked(stream: BinaryIO, source: str) -> Iterator[bytes]:
    head = stream.read(_CHUNK_BYTES)
    for magic, command in _OTHER_ARCHIVES.items():
        if head.startswith(magic):
            raise InputError(f"{source} is packed", "plain text or gzip", f"run `{command}` on it")
    chunks = chain([head], iter(lambda: stream.read(_CHUNK_BYTES), b""))
    return _inflated(chunks, source) if head.startswith(_GZIP_MAGIC) else chunks


def _inflated(chunks: Iterable[bytes], source: str) -> Iterator[bytes]:
    inflater = zlib.decompressobj(_GZIP_WINDOW)
    packed = unpacked = 0
    for chunk in chunks:
        packed += len(chunk)
        while chunk := chunk.lstrip(b"\0") if inflater.eof else chunk:
            if inflater.eof:
                inflater = zlib.decompressobj(_GZIP_WINDOW)
            try:
                piece = inflater.decompress(chunk, _CHUNK_BYTES)
            except zlib.error:
                raise InputError(f"{source} is a damaged gzip file", fix="copy it again") from None
            unpacked += len(piece)
            if unpacked > limits.RATIO_GRACE_BYTES + limits.COMPRESSION_RATIO * packed:
                raise LimitError(f"{source} expands more than {limits.COMPRESSION_RATIO:,} times")
            yield piece
            chunk = inflater.unused_data if inflater.eof else inflater.unconsumed_tail
    if not inflater.eof:
        raise InputError(
            f"{source} is a gzip file that was cut short",
            fix="copy it again, or keep what `gzip -dc` recovers from it",
        )


def _bounded(chunks: Iterable[bytes], source: str, limit: int) -> Iterator[bytes]:
    size = 0
    for chunk in chunks:
        size += len(chunk)
        if size > limit:
            raise LimitError(f"{source} holds more than {byte_size(limit)} of text", "less text")
        yield chunk


def _decoded(chunks: Iterator[bytes]) -> Iterator[str]:
    head = next(chunks, b"")
    encoding = _encoding_of(head)
    errors = "surrogateescape" if encoding == "utf-8" else "replace"
    decoder = codecs.getincrementaldecoder(encoding)(errors)
    for chunk in chain([head], chunks):
        yield decoder.decode(chunk)
    yield decoder.decode(b"", final=True)


def _encoding_of(head: bytes) -> str:
    for mark, encoding in _BYTE_ORDER_MARKS.items():
        if head.startswith(mark):
            return encoding
    even, odd = head[0:512:2], head[1:512:2]
    for letters, zeros, encoding in ((even, odd, "utf-16-le"), (odd, even, "utf-16-be")):
        if 0 not in letters and zeros.count(0) > len(zeros) / 2:
            return encoding
    return "utf-8"
