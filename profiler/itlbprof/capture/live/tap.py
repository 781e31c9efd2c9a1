"""Passes a command's output on unchanged, and keeps a copy for --score."""

import contextlib
import functools
import os
from collections.abc import Callable, Mapping

from itlbprof import limits


class OutputTap:
    def __init__(self, destinations: Mapping[int, int]) -> None:
        """`destinations` says where each tapped stream, 1 or 2, goes on to."""
        self.inlets: dict[int, int] = {}
        self.readers: dict[int, Callable[[], None]] = {}
        self._copies = {stream: bytearray() for stream in destinations}
        for stream, destination in destinations.items():
            outlet, self.inlets[stream] = os.pipe()
            self.readers[outlet] = functools.partial(self._pass_on, stream, outlet, destination)

    def __enter__(self) -> "OutputTap":
        return self

    def __exit__(self, *_: object) -> None:
        self.close_inlets()
        for outlet in self.readers:
            os.close(outlet)

    def close_inlets(self) -> None:
        """Once the command has its own, so that we see the end of its output."""
        while self.inlets:
            os.close(self.inlets.popitem()[1])

    def _pass_on(self, stream: int, outlet: int, destination: int) -> None:
        chunk = os.read(outlet, 1 << 16)
        if not chunk:
            del self.readers[outlet]
            os.close(outlet)
        if len(self._copies[stream]) < limits.SMALL_TEXT_BYTES:
            self._copies[stream] += chunk
        with contextlib.suppress(OSError):  # a closed pipe of ours must not stop the load
            while chunk:
                chunk = chunk[os.write(destination, chunk) :]

    @property
    def text(self) -> str:
        return b"\n".join(self._copies.values()).decode(errors="replace")
