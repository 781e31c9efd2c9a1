"""Asks perf what we may measure. It may hold capabilities that we do not."""

import errno
import re
import shutil
import signal
from collections.abc import Sequence

from itlbprof.errors import ItlbError
from itlbprof.perf.executable import Perf, install_command
from itlbprof.system.permissions import (
    explain_forbidden_process,
    explain_refusal,
    may_inspect,
    our_privileges,
)


def _refusal(perf: Perf, event: str, target: Sequence[str] = ()) -> int:
    """The errno with which a trial fails, or 0."""
    brief = [true] if (true := shutil.which("true")) else [perf.path, "--version"]
    trial = perf.run("stat", "-vv", "-e", event, *target, "--", *brief)
    if trial.returncode == -signal.SIGSYS:
        return errno.EPERM
    if trial.returncode == 0 and "<not supported>" not in trial.stderr:
        return 0
    if failures := re.findall(r"perf_event_open failed, error -(\d+)", trial.stderr):
        return int(failures[-1])
    said = " ".join(trial.stderr.split())[-300:]
    raise ItlbError(f"`perf stat -e {event}` failed: {said}", "a working perf", install_command())


def check_access(perf: Perf, pids: Sequence[int] = (), system_wide: bool = False) -> bool:
    """Whether only user space can be measured. Raises with the cause where nothing can."""
    everything = ["-a"] if system_wide else []
    user_only = _refusal(perf, "page-faults:k", everything) != 0
    if user_only and (refusal := _refusal(perf, "page-faults:u", everything)):
        raise explain_refusal(refusal, our_privileges(), system_wide) or ItlbError(
            f"perf cannot open even a software event: {errno.errorcode.get(refusal, refusal)}"
        )
    for pid in pids:
        if not may_inspect(pid) and _refusal(perf, "page-faults:u", ["-p", str(pid)]):
            raise explain_forbidden_process(pid, our_privileges())
    return user_only
