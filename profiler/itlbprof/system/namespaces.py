"""Opens files that a target controls, without trusting it.

No link leads out of the target's root, and nothing but a regular file is ever opened for
reading, so a FIFO cannot block us and a device is never touched.
"""

from __future__ import annotations

import contextlib
import os
import stat
from io import FileIO
from pathlib import Path

from itlbprof.system.maps import MapEntry
from itlbprof.system.sysfs import read_fields

_MAX_LINKS = 40  # the kernel's own bound


def _reopen(handle: int) -> FileIO | None:
    if not stat.S_ISREG(os.fstat(handle).st_mode):
        return None
    return FileIO(os.open(f"/proc/self/fd/{handle}", os.O_RDONLY | os.O_NONBLOCK))


def open_regular(path: Path | str) -> FileIO | None:
    """Open a path that we chose, such as /proc/PID/exe, if it leads to a regular file."""
    try:
        handle = os.open(path, os.O_PATH)
        try:
            return _reopen(handle)
        finally:
            os.close(handle)
    except (OSError, ValueError):
        return None


class Root:
    """A directory tree in which paths resolve as they would after a chroot."""

    def __init__(self, path: Path | str = "/") -> None:
        self._handles = [os.open(path, os.O_PATH | os.O_DIRECTORY)]

    @classmethod
    def of_process(cls, pid: int) -> Root | None:
        """The files that a process sees. They stay reachable after it exits."""
        try:
            root = cls(f"/proc/{pid}/root")
        except OSError:
            return None
        with contextlib.suppress(OSError):  # a private /tmp goes with its mount namespace
            root._handles.append(os.open(f"/proc/{pid}/ns/mnt", os.O_RDONLY))
        return root

    def open(self, path: str, follow_last: bool = True) -> FileIO | None:
        """The regular file at `path`, or None."""
        walked: list[int] = []
        try:
            self._walk(path, follow_last, walked)
            return _reopen(walked[-1]) if walked else None
        except (OSError, ValueError):
            return None
        finally:
            _close_from(walked, 0)

    def _walk(self, path: str, follow_last: bool, walked: list[int]) -> None:
        pending = path.split("/")[::-1]
        links = 0
        while pending:
            name = pending.pop()
            if name == "..":
                _close_from(walked, -1)
            elif name not in ("", "."):
                folder = walked[-1] if walked else self._handles[0]
                walked.append(os.open(name, os.O_PATH | os.O_NOFOLLOW, dir_fd=folder))
                if stat.S_ISLNK(os.fstat(walked[-1]).st_mode):
                    links += 1
                    if links > _MAX_LINKS or not (pending or follow_last):
                        raise OSError(f"{path} is a link that is not followed")
                    target = os.readlink("", dir_fd=walked[-1])
                    _close_from(walked, 0 if target.startswith("/") else -1)
                    pending += target.split("/")[::-1]

    def close(self) -> None:
        _close_from(self._handles, 0)

    def __enter__(self) -> Root:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _close_from(handles: list[int], first: int) -> None:
    for handle in handles[first:]:
        os.close(handle)
    del handles[first:]


def root_identity(pid: int) -> tuple[int, int, int] | None:
    """Equal for processes that see the same files."""
    try:
        root = os.stat(f"/proc/{pid}/root")
        return os.stat(f"/proc/{pid}/ns/mnt").st_ino, root.st_dev, root.st_ino
    except OSError:
        return None


def inner_pid(pid: int) -> int:
    """The number by which a process knows itself, in its own PID namespace."""
    numbers = read_fields(f"/proc/{pid}/status").get("NSpid", "").split()
    return int(numbers[-1]) if numbers else pid


def open_mapped(pid: int, entry: MapEntry) -> FileIO | None:
    """The very file behind a mapping, even one that was deleted or replaced since."""
    if file := open_regular(f"/proc/{pid}/map_files/{entry.start:x}-{entry.end:x}"):
        return file
    # Without privilege map_files is closed to us: try other ways, and check where they lead.
    if file := _with_inode(open_regular(f"/proc/{pid}/exe"), entry.inode):
        return file
    for tree in (f"/proc/{pid}/root", "/"):
        with contextlib.suppress(OSError), Root(tree) as root:
            if file := _with_inode(root.open(entry.file_path), entry.inode):
                return file
    return None


def _with_inode(file: FileIO | None, inode: int) -> FileIO | None:
    if file and os.fstat(file.fileno()).st_ino != inode:
        file.close()
        return None
    return file
