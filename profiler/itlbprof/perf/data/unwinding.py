"""Runs `perf script` on a recording, for the DWARF unwinder inside it."""

import contextlib
import logging
import subprocess
from collections.abc import Iterator
from pathlib import Path

from itlbprof.errors import ItlbError
from itlbprof.perf.executable import find_perf, perf_environment
from itlbprof.wording import shell_line

log = logging.getLogger(__name__)


@contextlib.contextmanager
def unwound_script(path: Path, symfs: Path | str | None) -> Iterator[Iterator[str]]:
    command = [find_perf().path, "script", "-i", str(path.absolute()), "--force", "--no-inline"]
    command += ["--no-demangle"]  # each build of perf spells C++ in its own way
    command += ["--ns", "-F", "comm,pid,tid,time,event,ip,sym,dso"]
    command += [f"--symfs={symfs}"] if symfs else []
    log.debug("%s", shell_line(command))
    with subprocess.Popen(
        command,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        errors="surrogateescape",
        env=perf_environment(),
    ) as perf:

        def lines() -> Iterator[str]:
            yield from perf.stdout or ()
            if perf.wait():
                raise ItlbError(f"`{shell_line(command[:4])}` failed")

        try:
            yield lines()
        finally:
            perf.kill()
