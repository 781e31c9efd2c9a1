"""Protects a runtime's own perf map when ours is written to the name that perf reads."""

import contextlib
import os
import re
from pathlib import Path

from itlbprof import limits
from itlbprof.errors import ItlbError
from itlbprof.system.namespaces import Root

_ELSEWHERE = "give --perf-map another name, and join the two files once the recording is over"


def _has_open(pid: int, file: os.stat_result) -> bool:
    with contextlib.suppress(OSError):
        for link in Path(f"/proc/{pid}/fd").iterdir():
            with contextlib.suppress(OSError):
                if os.path.samestat(link.stat(), file):
                    return True
    return False


def runtime_lines(path: Path, pid: int, ours: bytes) -> bytes:
    """The lines of an existing perf-PID.map that are not among `ours`, and so must be kept."""
    if not (re.fullmatch(r"perf-\d+\.map", path.name) and os.path.lexists(path)):
        return b""
    with Root() as root:  # the target may have put anything at this name
        file = root.open(os.path.join(os.path.realpath(path.parent), path.name), follow_last=False)
    if file is None:
        raise ItlbError(f"{path} is a link, or is not a readable regular file", fix=_ELSEWHERE)
    with file:
        status = os.fstat(file.fileno())
        if _has_open(pid, status):
            raise ItlbError(f"process {pid} is still writing JIT names to {path}", fix=_ELSEWHERE)
        if status.st_size > limits.JIT_MAP_BYTES:
            raise ItlbError(f"{path} is too large to be a perf map", fix=_ELSEWHERE)
        lines = file.read(status.st_size).splitlines()
    known = set(ours.splitlines())
    return b"".join(line + b"\n" for line in lines if line not in known)
