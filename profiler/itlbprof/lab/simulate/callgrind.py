"""Finds valgrind, and spells the options that turn its cache simulator into a TLB model."""

import os
import re
import shutil
import subprocess
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from itlbprof.errors import ItlbError
from itlbprof.run.simulation import TlbLevel

LARGEST_CACHE_BYTES = (1 << 31) - 1
DATA_TLB = TlbLevel(64, 4)
_DATA_PAGE = 4 << 10
# Data reaches the second level only on a miss in the first, and with these it hardly misses.
_ABSORBING_TLB, _ABSORBING_PAGE = TlbLevel(127, 127), 16 << 20

# A child inherits its parent's counts, and an exec discards them. A dump resets them first.
_CALLS = ("fork", "Fork", "vfork", "clone", "clone3", "execve", "execveat", "fexecve")
_ALIASES = ("", "_", "__", "__libc_", "__GI_", "__GI__", "__GI___")  # valgrind keeps only one
_DUMP_BEFORE = (
    *(alias + call for call in _CALLS for alias in _ALIASES),
    "syscall.rawVforkSyscall*",  # Go
)
_OPTIONS = (
    "--command-line-only=yes",  # no ./.valgrindrc
    "--tool=callgrind",
    "--cache-sim=yes",
    "--trace-children=yes",
    "--smc-check=all-non-file",  # JIT code
    "--fair-sched=try",  # or a spinning thread starves the one that it waits for
    "--max-threads=4096",
    "--vgdb=no",
    "--run-libc-freeres=no",
    "--run-cxx-freeres=no",
    "--dump-instr=yes",
    "--dump-line=no",
    "--compress-pos=no",
    "--demangle=no",
    "--separate-recs=1",
    "--show-below-main=yes",
    *(f"--dump-before={name}" for name in _DUMP_BEFORE),
)
_INSTALL = "sudo apt-get install valgrind, or sudo dnf install valgrind"


def _cache_option(name: str, level: TlbLevel, page_size: int) -> str:
    return f"--{name}={level.entries * page_size},{level.ways},{page_size}"


def without_go_preemption(environment: Mapping[str, str]) -> dict[str, str]:
    """callgrind aborts on the signals with which Go preempts its threads."""
    settings = ",".join(filter(None, ("asyncpreemptoff=1", environment.get("GODEBUG"))))
    return {**environment, "GODEBUG": settings}


@dataclass(frozen=True)
class Valgrind:
    path: str
    version: str

    def command(self, page_size: int, first: TlbLevel, second: TlbLevel, folder: Path) -> list[str]:
        """Each process writes log.PID, and its dumps as out.PID and out.PID.N, in `folder`."""
        data = (DATA_TLB, _DATA_PAGE) if second.shared else (_ABSORBING_TLB, _ABSORBING_PAGE)
        place = str(folder).replace("%", "%%")
        return [
            self.path,
            *_OPTIONS,
            _cache_option("I1", first, page_size),
            _cache_option("D1", *data),
            _cache_option("LL", second, page_size),
            f"--log-file={place}/log.%p",
            f"--callgrind-out-file={place}/out.%p",
            "--",
        ]


def find_valgrind() -> Valgrind:
    path = shutil.which("valgrind")
    if path is None:
        raise ItlbError("valgrind is not installed", "valgrind, to run the TLB model", _INSTALL)
    # Debian's wrapper script sets variables that change how libraries load and allocate.
    if os.access(f"{path}.bin", os.X_OK):
        path += ".bin"
    trial = [path, _OPTIONS[0], "--tool=callgrind", "--version"]
    try:
        done = subprocess.run(trial, stdin=subprocess.DEVNULL, capture_output=True, check=False)
    except OSError as error:
        raise ItlbError(f"{path} does not start: {error.strerror}", fix=_INSTALL) from None
    answer = (done.stdout + done.stderr).decode(errors="replace").strip()
    if done.returncode or not (version := re.search(r"valgrind-\S+", answer)):
        raise ItlbError(f"{path} does not work: {answer[:200]!r}", "its callgrind tool", _INSTALL)
    return Valgrind(path, version[0])
