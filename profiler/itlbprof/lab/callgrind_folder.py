"""The private folder in which a simulated process tree leaves its logs and dumps."""

import contextlib
import io
import logging
import os
import pwd
import re
import tempfile
from collections.abc import Iterator
from pathlib import Path

from itlbprof.errors import ItlbError
from itlbprof.lab.callgrind_dump import Dump, read_dump
from itlbprof.system.namespaces import Root

_OUTPUT = re.compile(r"(out|log)\.(\d+)(\.\d+)?")
_LOG_TAIL_BYTES = 64 << 10
_DUMP_TAIL_BYTES = 512
_READ_BYTES = 256 << 10


class DumpFolder:
    def __init__(self, path: Path, root: Root) -> None:
        self.path = path
        self._root = root
        self._claimed: list[str] = []
        self._claims = 0

    def claim(self) -> set[int]:
        """Moves dumps aside, and returns the PIDs that have a log.

        After an exec, callgrind numbers its dumps from 1 again and would overwrite them.
        """
        pids = set()
        for output in filter(None, map(_OUTPUT.fullmatch, os.listdir(self.path))):
            file = self.path / output[0]
            if output[1] == "log":
                pids.add(int(output[2]))
            elif file.lstat().st_size:
                self._claims += 1
                self._claimed.append(f"dump.{self._claims}")
                file.rename(self.path / self._claimed[-1])
        return pids

    def _tail(self, name: str, size: int) -> bytes:
        file = self._root.open(f"/{name}")
        if file is None:
            return b""
        with file:
            file.seek(max(0, os.fstat(file.fileno()).st_size - size))
            return file.read(size)

    def _lines(self, file: io.FileIO) -> Iterator[bytes]:
        with io.BufferedReader(file) as reader:
            while lines := reader.readlines(_READ_BYTES):
                self.claim()
                yield from lines

    def complete_dumps(self) -> Iterator[Dump]:
        """Each is removed once it has been read, so that a long build does not fill the disk."""
        for name in list(self._claimed):
            is_complete = b"\ntotals: " in self._tail(name, _DUMP_TAIL_BYTES)
            if is_complete and (file := self._root.open(f"/{name}")):
                yield read_dump(self._lines(file))
                self._claimed.remove(name)
                (self.path / name).unlink()

    @property
    def has_partial_dumps(self) -> bool:
        return bool(self._claimed)

    def take_log(self, pid: int) -> str:
        log = self._tail(f"log.{pid}", _LOG_TAIL_BYTES).decode(errors="replace")
        (self.path / f"log.{pid}").unlink(missing_ok=True)
        logging.getLogger(__name__).debug("valgrind's log of %d:\n%s", pid, log)
        return log


@contextlib.contextmanager
def dump_folder(owner: pwd.struct_passwd | None) -> Iterator[DumpFolder]:
    """Two levels deep, so that `owner` can write in the folder but cannot replace it."""
    with contextlib.ExitStack() as cleanup:
        try:
            outer = tempfile.TemporaryDirectory(prefix="itlbprof-", ignore_cleanup_errors=True)
            path = Path(cleanup.enter_context(outer), "dumps")
            path.mkdir(mode=0o700)
            if owner:
                os.chown(path, owner.pw_uid, -1)
                path.parent.chmod(0o711)
        except OSError as error:
            seen = f"cannot make a temporary folder: {error.strerror}"
            raise ItlbError(seen, fix="set TMPDIR to a folder with free space") from None
        yield DumpFolder(path, cleanup.enter_context(Root(path)))
