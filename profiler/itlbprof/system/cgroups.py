"""Finds a cgroup in the hierarchy that perf uses."""

import os
from pathlib import Path

from itlbprof.errors import ItlbError, UsageError
from itlbprof.system.sysfs import read_text


def _perf_hierarchy() -> Path:
    """A version 1 mount with the perf_event controller, else the unified one."""
    mounts = [line.split() for line in read_text("/proc/mounts").splitlines()]
    legacy = [m[1] for m in mounts if m[2] == "cgroup" and "perf_event" in m[3].split(",")]
    found = legacy or [mount[1] for mount in mounts if mount[2] == "cgroup2"]
    if not found:
        raise ItlbError(
            "no cgroup hierarchy with the perf_event controller is mounted",
            "cgroup2, or the version 1 perf_event controller",
            "use -p with the service's main PID",
        )
    return Path(found[0])


def find_cgroup(given: str) -> tuple[str, Path]:
    """perf's name for a cgroup, and its folder. Takes either, or a bare systemd unit."""
    root = _perf_hierarchy()
    name = given.removeprefix(str(root)).strip("/")
    for candidate in (name, f"system.slice/{name}"):
        folder = root / candidate
        if os.path.exists(folder / "cgroup.procs"):
            if "," in candidate:
                raise UsageError(f"perf reads the comma in {given} as a separator", "-p instead")
            return candidate or "/", folder
    raise ItlbError(
        f"there is no cgroup {given} under {root}",
        "its path, such as system.slice/nginx.service",
        "`cat /proc/PID/cgroup` shows a process's cgroup",
    )


def cgroup_pids(folder: Path) -> list[int]:
    lists = (Path(below, "cgroup.procs") for below, _, _ in os.walk(folder))
    return [int(pid) for file in lists for pid in read_text(file).split()]
