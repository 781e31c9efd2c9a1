"""What was measured. The environment is never stored."""

from dataclasses import dataclass, field
from typing import Literal


@dataclass
class Process:
    pid: int
    name: str
    executable: str = ""
    arguments: list[str] = field(default_factory=list)


@dataclass
class Target:
    kind: Literal["pids", "system", "cgroup", "command", "imported"] = "imported"
    pids: list[int] = field(default_factory=list)  # as given to -p
    cgroup: str = ""
    command: list[str] = field(default_factory=list)
    load: list[str] = field(default_factory=list)  # ran beside the target, and was not measured
    source: str = ""  # the file that an imported run came from
    processes: list[Process] = field(default_factory=list)
    exit_status: int | None = None  # of the command or the load; minus the signal that killed it
