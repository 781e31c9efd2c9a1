"""Programs to simulate, and probe timings of known shape."""

import platform
import random
import subprocess
from pathlib import Path

import pytest

from itlbprof.run.simulation import ProbeData, ProbePoint
from tests.support.commands import need, tool_json

ONE_RUN = ("--cpu", "skylake", "--page-size", "4K")
PAGE_COUNTS = sorted(step << shift for step in (8, 12) for shift in range(10))


def need_x86_64():
    if platform.machine() != "x86_64":
        pytest.skip("needs x86-64")


def compile_c(folder, source, *flags):
    program = Path(folder, "program")
    command = [need("cc"), "-O1", "-x", "c", "-", "-o", program, *flags]
    subprocess.run(command, input=source, text=True, check=True)
    return program


def simulate(*arguments, **options):
    need("valgrind")
    return tool_json("simulate", *arguments, **options)


def by_name(rows):
    return {row["name"]: row for row in rows}


def stepped(first=128, second=1536, hit_ns=2.0, walk_ns=10.0):
    """A chain's penalty, by its pages, in a TLB of these capacities."""
    return lambda pages: 0.0 if pages <= first else hit_ns if pages <= second else walk_ns


def probe_data(small, huge=None, noise=0.02, rounds=40, seed=1):
    """The control slows down past 512 lines, as it leaves the instruction cache."""
    jitter = random.Random(seed)

    def times(pages, penalty):
        base = 0.5 if pages <= 512 else 2.0
        return [(base + penalty) * jitter.lognormvariate(0, noise) for _ in range(rounds)]

    return ProbeData(
        [
            ProbePoint(n, times(n, 0), times(n, small(n)), times(n, huge(n)) if huge else [])
            for n in PAGE_COUNTS
        ],
        huge_obstacle="" if huge else "transparent huge pages are off",
    )
