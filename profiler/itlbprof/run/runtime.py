"""The language runtime or server that a measured process was recognised as."""

from dataclasses import dataclass, field


@dataclass
class Runtime:
    pid: int
    name: str
    version: str = ""
    settings: list[str] = field(default_factory=list)  # only the flags that advice depends on
