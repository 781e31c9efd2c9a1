"""Says why the kernel refused a counter, and how to change that."""

import errno
import os
import pwd
from dataclasses import dataclass

from itlbprof.errors import ItlbError
from itlbprof.system.sysfs import read_fields, read_int, read_text
from itlbprof.wording import PROGRAM

_CAP_SYS_ADMIN = 21
_CAP_PERFMON = 38
_SECCOMP_FILTER = "2"
_AS_ROOT = f"sudo {PROGRAM} ..."


@dataclass(frozen=True)
class Privileges:
    uid: int
    may_monitor: bool  # CAP_PERFMON or CAP_SYS_ADMIN, in the host's user namespace
    seccomp: bool
    paranoid: int | None


def our_privileges() -> Privileges:
    status = read_fields("/proc/self/status")
    capabilities = int(status.get("CapEff", "0"), 16)
    capable = any(capabilities >> bit & 1 for bit in (_CAP_SYS_ADMIN, _CAP_PERFMON))
    on_host = read_text("/proc/self/uid_map").split() in ([], ["0", "0", str(2**32 - 1)])
    return Privileges(
        uid=os.geteuid(),
        may_monitor=capable and on_host,
        seccomp=status.get("Seccomp") == _SECCOMP_FILTER,
        paranoid=read_int("/proc/sys/kernel/perf_event_paranoid"),
    )


def user_name(uid: int) -> str:
    try:
        return pwd.getpwuid(uid).pw_name
    except KeyError:
        return f"uid {uid}"


def explain_refusal(error_number: int, ours: Privileges, system_wide: bool) -> ItlbError | None:
    """For an errno of perf_event_open. None where it is not about permission.

    The kernel's own checks answer EACCES, so EPERM or ENOSYS under a filter is the filter's.
    """
    if ours.seccomp and error_number in (errno.EPERM, errno.ENOSYS):
        return ItlbError(
            "a seccomp filter blocks perf_event_open, as a container's default profile does",
            "a profile that allows perf_event_open; capabilities alone may not lift the filter",
            "measure from the host with -p or -G, or use "
            "`docker run --cap-add PERFMON --security-opt seccomp=unconfined ...`",
        )
    if error_number == errno.ENOSYS:
        return ItlbError(
            "this kernel or sandbox has no perf_event_open",
            "a kernel with CONFIG_PERF_EVENTS",
            f"`{PROGRAM} pages` and `{PROGRAM} simulate` work without it",
        )
    if error_number not in (errno.EPERM, errno.EACCES):
        return None
    level = 0 if system_wide else 2
    if ours.may_monitor or ours.paranoid is None or ours.paranoid <= level:
        return ItlbError(
            "perf_event_open was denied although perf_event_paranoid or our capabilities allow it",
            "the perf_event permission in SELinux or AppArmor; Debian's level 3 and Ubuntu's "
            "level 4 may also want CAP_SYS_ADMIN",
            "look for the denial with `sudo dmesg | grep -i -e denied -e perf_event`",
        )
    if ours.uid == 0:
        return ItlbError(
            "we are root but lack CAP_PERFMON, as in a container or a user namespace",
            "CAP_PERFMON (CAP_SYS_ADMIN before Linux 5.8), and CAP_SYS_PTRACE for symbols",
            "measure from the host, or use `docker run --cap-add PERFMON --cap-add SYS_PTRACE ...`",
        )
    what = "the whole system or a cgroup" if system_wide else "even their own processes"
    return ItlbError(
        f"kernel.perf_event_paranoid is {ours.paranoid}, so users may not measure {what}",
        f"level {level} or lower, or CAP_PERFMON",
        f"`sudo sysctl kernel.perf_event_paranoid={level}`, or `{_AS_ROOT}`",
    )


def explain_forbidden_process(pid: int, ours: Privileges) -> ItlbError:
    """For a process that we may not attach to, when we may measure our own."""
    uids = read_fields(f"/proc/{pid}/status").get("Uid", "").split()
    owner = next((int(uid) for uid in uids if int(uid) != ours.uid), None)
    if ours.uid == 0:
        return explain_refusal(errno.EACCES, ours, system_wide=True) or ItlbError("denied")
    if owner is None:
        seen = f"process {pid} is ours, but it changed identity or forbade inspection"
    else:
        seen = f"process {pid} belongs to {user_name(owner)}, and we are {user_name(ours.uid)}"
    return ItlbError(seen, "the same user, or CAP_PERFMON and CAP_SYS_PTRACE", _AS_ROOT)


def may_inspect(pid: int) -> bool:
    """The same ptrace check guards a process's counters and its memory map."""
    try:
        os.readlink(f"/proc/{pid}/exe")
    except OSError as error:
        return not isinstance(error, PermissionError)
    return True
