"""Starts a command but holds it before its exec, so that perf can attach first."""

import contextlib
import errno
import os
import pwd
import shutil
import signal
import time
from collections.abc import Mapping, Sequence
from typing import NoReturn

from itlbprof.errors import ItlbError, UsageError
from itlbprof.wording import PROGRAM, shell_line

_NOT_STARTED = 127


def our_environment() -> dict[str, str]:
    """As we received it: in the C locale, Python sets LC_CTYPE when it starts."""
    environment = dict(os.environ)
    with contextlib.suppress(OSError), open("/proc/self/environ", "rb") as file:
        received = [entry for entry in file.read().split(b"\0") if entry.startswith(b"LC_CTYPE=")]
        if environment.get("LC_CTYPE") in ("C.UTF-8", "C.utf8", "UTF-8"):
            del environment["LC_CTYPE"]
            if received:
                environment["LC_CTYPE"] = os.fsdecode(received[0].partition(b"=")[2])
    return environment


def find_user(name: str) -> pwd.struct_passwd:
    try:
        account = pwd.getpwuid(int(name)) if name.isdecimal() else pwd.getpwnam(name)
    except (KeyError, OverflowError):
        raise UsageError(f"there is no user {name}", "a name from `getent passwd`") from None
    if os.geteuid() not in (0, account.pw_uid):
        raise ItlbError(f"only root can run a command as {name}", fix=f"sudo {PROGRAM} ...")
    return account


def find_program(command: Sequence[str], environment: Mapping[str, str]) -> str:
    word = command[0]
    path = shutil.which(word, path=environment.get("PATH", os.defpath))
    if path is not None:
        return path
    if os.path.isfile(word) and "/" in word:
        raise ItlbError(f"{word} is not executable", fix=shell_line(["chmod", "+x", word]))
    if "=" in word:
        fix = shell_line(["env", *command])
    else:
        fix = f"write ./{word}" if os.path.isfile(word) else "check its spelling, or give its path"
    raise ItlbError(f"the command {word} was not found", "a program on PATH, or its path", fix)


def describe_exit(status: int) -> str:
    if status >= 0:
        return f"exited with status {status}"
    with contextlib.suppress(ValueError):
        return f"was killed by {signal.Signals(-status).name}"
    return f"was killed by signal {-status}"


class HeldCommand:
    """Gets our descriptors, environment and signal state, as if the shell had started it."""

    def __init__(
        self,
        command: Sequence[str],
        environment: Mapping[str, str] | None = None,
        user: str = "",
        streams: Mapping[int, int] | None = None,
    ) -> None:
        self.command = list(command)
        self.status: int | None = None  # minus the signal that killed it
        self.started_at = 0.0
        self._released = False
        variables = our_environment() if environment is None else dict(environment)
        account = find_user(user) if user else None
        if account:
            variables |= {"HOME": account.pw_dir, "USER": account.pw_name}
            variables["LOGNAME"] = account.pw_name
        self.program = find_program(command, variables)
        gate, self._gate = os.pipe()
        self._failure, failure = os.pipe()
        self.pid = os.fork()
        if self.pid == 0:
            self._become(variables, account, streams or {}, gate, failure)
        os.close(gate)
        os.close(failure)

    def _become(
        self,
        variables: Mapping[str, str],
        account: pwd.struct_passwd | None,
        streams: Mapping[int, int],
        gate: int,
        failure: int,
    ) -> NoReturn:
        try:
            os.close(self._gate)
            signal.set_wakeup_fd(-1)
            for number in signal.valid_signals():
                # Python ignores these two for itself, and an exec would pass that on.
                if number in (signal.SIGPIPE, signal.SIGXFSZ) or callable(signal.getsignal(number)):
                    signal.signal(number, signal.SIG_DFL)
            for stream, replacement in streams.items():
                os.dup2(replacement, stream)
            if account and os.geteuid() == 0:
                os.initgroups(account.pw_name, account.pw_gid)
                os.setgid(account.pw_gid)
                os.setuid(account.pw_uid)
            if os.read(gate, 1):
                self._exec(variables)
        except OSError as error:
            os.write(failure, str(error.errno).encode())
        finally:
            os._exit(_NOT_STARTED)

    def _exec(self, variables: Mapping[str, str]) -> None:
        try:
            os.execve(self.program, self.command, variables)
        except OSError as error:
            if error.errno != errno.ENOEXEC:
                raise
            os.execve("/bin/sh", ["sh", self.program, *self.command[1:]], variables)

    def __enter__(self) -> "HeldCommand":
        return self

    def __exit__(self, *_: object) -> None:
        """A command that was never released ends without having run."""
        os.close(self._gate)
        os.close(self._failure)
        if not self._released or self.has_ended():
            self.wait()

    def release(self) -> None:
        """Returns once the exec has happened."""
        self._released = True
        self.started_at = time.monotonic()
        with contextlib.suppress(BrokenPipeError):
            os.write(self._gate, b"!")
        if answer := os.read(self._failure, 16):
            number = int(answer)
            self.wait()
            raise ItlbError(
                f"{self.program} could not be started: {os.strerror(number)}",
                "the interpreter on its #! line, or its loader" if number == errno.ENOENT else "",
            )

    def has_ended(self) -> bool:
        """Leaves the zombie: perf gives up on a PID that has left /proc."""
        flags = os.WEXITED | os.WNOHANG | os.WNOWAIT
        return self.status is not None or os.waitid(os.P_PID, self.pid, flags) is not None

    def wait(self) -> int:
        if self.status is None:
            self.status = os.waitstatus_to_exitcode(os.waitpid(self.pid, 0)[1])
        return self.status
