"""Gives every run of the command the same standard input."""

import contextlib
import os
import select
import stat
import tempfile
import threading
from collections.abc import Iterator
from typing import BinaryIO

_STDIN = 0
_CHUNK_BYTES = 64 << 10


def _is_ready(descriptor: int, event: int, stop: int) -> bool:
    waiting = select.poll()
    waiting.register(descriptor, event)
    waiting.register(stop, select.POLLIN)
    return stop not in dict(waiting.poll())


def _relay(sink: int, copy: BinaryIO, stop: int) -> None:
    """Reads no further ahead than a pipe holds: the input may be endless, or never come."""
    with open(sink, "wb", buffering=0), contextlib.suppress(OSError):
        os.set_blocking(sink, False)
        while _is_ready(_STDIN, select.POLLIN, stop) and (chunk := os.read(_STDIN, _CHUNK_BYTES)):
            copy.write(chunk)
            while chunk and _is_ready(sink, select.POLLOUT, stop):
                chunk = chunk[os.write(sink, chunk) :]


@contextlib.contextmanager
def _recording(copy: BinaryIO) -> Iterator[int]:
    (source, sink), (stop, stopper) = os.pipe(), os.pipe()
    relay = threading.Thread(target=_relay, args=(sink, copy, stop), daemon=True)
    relay.start()
    try:
        yield source
    finally:
        os.write(stopper, b"!")
        relay.join()
        for descriptor in (source, stop, stopper):
            os.close(descriptor)


class RepeatedInput:
    """A file is rewound, a pipe is recorded and replayed, and a terminal is left as it is."""

    def __init__(self) -> None:
        mode = os.fstat(_STDIN).st_mode
        self._is_stream = stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode)
        self._start = os.lseek(_STDIN, 0, os.SEEK_CUR) if stat.S_ISREG(mode) else None
        self._copy: BinaryIO | None = None

    def for_one_run(self) -> contextlib.AbstractContextManager[int]:
        """The descriptor that is to be the command's standard input."""
        if self._copy is not None:
            self._copy.seek(0)
            return contextlib.nullcontext(self._copy.fileno())
        if self._is_stream:
            self._copy = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
            return _recording(self._copy)
        if self._start is not None:
            os.lseek(_STDIN, self._start, os.SEEK_SET)
        return contextlib.nullcontext(_STDIN)

    def close(self) -> None:
        if self._copy is not None:
            self._copy.close()
