"""The private folder in which a simulated process tree leaves its logs and dumps."""

import contextlib
import io
import logging
import os
import pwd
import re
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

from itlbprof.errors import ItlbError
from itlbprof.lab.aftercare import if_we_are_killed
from itlbprof.lab.simulate.callgrind_dump import Dump, read_dump
from itlbprof.system.namespaces import Root

_DUMP = re.compile(r"out\.[0-9.]+")
_LOG = re.compile(r"log\.([0-9]+)")
_LOG_TAIL_BYTES = 64 << 10
_DUMP_TAIL_BYTES = 512
_READ_BYTES = 256 << 10


class DumpFolder:
    def __init__(self, path: Path, root: Root) -> None:
        self.path = path
        self._root = root
        self._claimed: list[str] = []
        self._claims = 0

    def _claim(self) -> None:
        """After an exec, callgrind numbers its dumps from 1 again and would overwrite them."""
        for name in filter(_DUMP.fullmatch, os.listdir(self.path)):
            if (self.path / name).lstat().st_size:
                self._claims += 1
                self._claimed.append(f"dump.{self._claims}")
                (self.path / name).rename(self.path / self._claimed[-1])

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
                self._claim()
                yield from lines

    def complete_dumps(self) -> Iterator[Dump]:
        """Each is removed once it has been read, so that a long build does not fill the disk."""
        self._claim()
        for name in list(self._claimed):
            is_complete = b"\ntotals: " in self._tail(name, _DUMP_TAIL_BYTES)
            if is_complete and (file := self._root.open(f"/{name}")):
                yield read_dump(self._lines(file))
                self._claimed.remove(name)
                (self.path / name).unlink()

    def logged_pids(self) -> set[int]:
        return {int(log[1]) for log in map(_LOG.fullmatch, os.listdir(self.path)) if log}

    def take_log(self, pid: int) -> str:
        log = self._tail(f"log.{pid}", _LOG_TAIL_BYTES).decode(errors="replace")
        (self.path / f"log.{pid}").unlink(missing_ok=True)
        logging.getLogger(__name__).debug("valgrind's log of %d:\n%s", pid, log)
        return log


@contextlib.contextmanager
def dump_folder(owner: pwd.struct_passwd | None) -> Iterator[DumpFolder]:
    """Two levels deep, so that `owner` can write in the folder but cannot replace it."""
    try:
        with tempfile.TemporaryDirectory(prefix="itlbprof-", ignore_cleanup_errors=True) as outer:
            path = Path(outer, "dumps")
            path.mkdir(mode=0o700)
            if owner:
                os.chown(path, owner.pw_uid, -1)
                path.parent.chmod(0o711)
            with Root(path) as root, if_we_are_killed(lambda: shutil.rmtree(outer)):
                yield DumpFolder(path, root)
    except OSError as error:
        seen = f"the simulator's temporary folder cannot be used: {error}"
        fix = "set TMPDIR to a folder with free space, which the command leaves alone"
        raise ItlbError(seen, fix=fix) from None
