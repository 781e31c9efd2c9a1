"""The language runtime or server that a measured process was recognised as."""

import re
from dataclasses import dataclass, field

# Servers come first: PostgreSQL may load Python, and is still PostgreSQL.
_FILE_NAMES = {
    "postgresql": r"postgres|postmaster",
    "mysql": r"mysqld(-debug)?|mariadbd",
    "openj9": r"libj9(vm|jit)\d*\.so",
    "jvm": r"libjvm\.so",
    "dotnet": r"libcoreclr\.so",
    "node": r"node(js)?(-?\d+)?|libnode\.so[.\d]*",
    "php": r"(lib)?php[.\d]*(-fpm|-cgi)?[.\d]*(\.so)?",
    "python": r"(lib)?python[.\d]*[dmt]?(\.so[.\d]*)?",
}
RUNTIMES_BY_FILE = tuple(_FILE_NAMES)
_RUNTIME_FILE = re.compile("|".join(f"(?P<{name}>{rule})" for name, rule in _FILE_NAMES.items()))

RUNTIME_TITLES = {
    "postgresql": "PostgreSQL",
    "mysql": "MySQL",
    "openj9": "OpenJ9",
    "jvm": "HotSpot JVM",
    "dotnet": ".NET",
    "node": "Node.js",
    "php": "PHP",
    "python": "Python",
    "go": "Go",
    "rust": "Rust",
    "c++": "C++",
    "c": "C",
}


@dataclass
class Runtime:
    pid: int
    name: str  # a key of RUNTIME_TITLES
    version: str = ""
    settings: list[str] = field(default_factory=list)  # only the flags that advice depends on
    glibc: str = ""  # the version that the process has loaded


def runtime_of_file(base_name: str) -> str:
    """The runtime that an executable or library of this name is, or ""."""
    match = _RUNTIME_FILE.fullmatch(base_name)
    return match.lastgroup or "" if match else ""
