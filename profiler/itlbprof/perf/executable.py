"""Finds a working perf, and runs it to its end."""

import logging
import os
import re
import shutil
import subprocess
from dataclasses import dataclass

from itlbprof.errors import ItlbError
from itlbprof.system.sysfs import read_text
from itlbprof.wording import shell_line

log = logging.getLogger(__name__)


def perf_environment() -> dict[str, str]:
    """In other locales perf prints broken CSV and JSON, and a user's config changes its output."""
    return {**os.environ, "LC_ALL": "C", "PERF_CONFIG": os.devnull, "DEBUGINFOD_URLS": ""}


@dataclass(frozen=True)
class Perf:
    path: str
    version: str

    def run(self, *arguments: str, timeout: float | None = 60) -> subprocess.CompletedProcess[str]:
        log.debug("%s", shell_line([self.path, *arguments]))
        try:
            return subprocess.run(
                [self.path, *arguments],
                stdin=subprocess.DEVNULL,
                capture_output=True,
                errors="surrogateescape",
                env=perf_environment(),
                timeout=timeout,
                check=False,
            )
        except (OSError, subprocess.TimeoutExpired) as error:
            raise ItlbError(
                f"{self.path} did not run: {error}", "a working perf", install_command()
            ) from None


def install_command() -> str:
    release = read_text("/etc/os-release").lower()
    family = " ".join(re.findall(r"^id(?:_like)?=(.*)", release, re.M))
    if "ubuntu" in family:
        return f"sudo apt-get install linux-tools-common linux-tools-{os.uname().release}"
    if "debian" in family:
        return "sudo apt-get install linux-perf"
    if "suse" in family:
        return "sudo zypper install perf"
    if "alpine" in family:
        return "sudo apk add perf"
    return "sudo pacman -S perf" if "arch" in family else "sudo dnf install perf"


def find_perf() -> Perf:
    """The perf on PATH, or the one that ITLBPROF_PERF names."""
    wanted = os.environ.get("ITLBPROF_PERF") or "perf"
    path = shutil.which(wanted)
    if path is None:
        where = "on PATH" if wanted == "perf" else f"at {wanted} (ITLBPROF_PERF)"
        raise ItlbError(f"perf was not found {where}", "Linux perf", install_command())
    answer = Perf(path, "").run("--version")
    if version := re.match(r"perf version (\S*)", answer.stdout):
        return Perf(path, version[1])
    said = " ".join((answer.stderr + answer.stdout).split())
    if "not found for kernel" in said or re.search(r"perf_[\d.]+: not found", said):
        raise ItlbError(
            f"{path} is your distribution's wrapper, and it has no perf for kernel "
            f"{os.uname().release}",
            "a real perf; one built for another kernel works too",
            f"{install_command()}, or set ITLBPROF_PERF to one under /usr/lib/linux-tools*/",
        )
    raise ItlbError(f"`{path} --version` said: {said[:300]}", "a working perf", install_command())
