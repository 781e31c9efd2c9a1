"""Says beforehand why the loader would not preload our library into a program."""

import os
import stat
from collections.abc import Mapping, Sequence

from itlbprof.capture.live.launch import find_program
from itlbprof.errors import ItlbError
from itlbprof.lab.remap.preload import library_path
from itlbprof.symbols.elf import Elf, open_elf
from itlbprof.wording import PROGRAM

_LOADERS = ("ld-", "ld.so", "ld64.so")
_INSTEAD = f"start it as usual, then run `sudo {PROGRAM} remap -p PID`"


def _changes_identity(program: str) -> str:
    """What makes the loader distrust the environment, or ""."""
    file = os.stat(program)
    if os.statvfs(program).f_flag & os.ST_NOSUID:
        return ""
    if file.st_mode & stat.S_ISUID and file.st_uid != os.getuid():
        return "is setuid"
    if file.st_mode & stat.S_ISGID and file.st_gid != os.getgid():
        return "is setgid"
    try:
        os.getxattr(program, "security.capability")
    except OSError:
        return ""
    return "has file capabilities" if os.getuid() else ""


def _uses_musl(elf: Elf | None) -> bool:
    return elf is not None and "musl" in elf.interpreter


def _foreign_build(program: str, elf: Elf) -> str:
    if not elf.interpreter:
        is_loader = os.path.basename(os.path.realpath(program)).startswith(_LOADERS)
        return "" if is_loader else "is statically linked"
    for path in (library_path(), "/proc/self/exe"):
        if (ours := open_elf(path)) is None:
            continue
        with ours:
            if (ours.machine, ours.wide) != (elf.machine, elf.wide):
                return "is built for another architecture"
            if ours.interpreter and _uses_musl(ours) != _uses_musl(elf):
                return "uses another C library"
    return ""


def check_preloadable(command: Sequence[str], environment: Mapping[str, str]) -> None:
    """A script passes: what it starts is not known yet."""
    program = find_program(command, environment)
    if (elf := open_elf(program)) is None:
        return
    with elf:
        reason = _changes_identity(program) or _foreign_build(program, elf)
    if reason:
        raise ItlbError(
            f"{program} {reason}, so the loader will not preload our library into it",
            "a dynamically linked, unprivileged program for this machine's C library",
            _INSTEAD,
        )
