"""How much slower a target runs while it is measured, by us and by bare perf.

The target is an interpreter that times a fixed piece of work whenever it is asked. Each turn
asks once under every observer, in a shuffled order.
"""

import math
import os
import random
import statistics
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from benchmarks.harness import TOOL, Figure, time_command
from itlbprof.analysis.statistics.distributions import critical_t

_TARGET = """
import json, time
records = [{"id": i, "name": str(i)} for i in range(300)]
while True:
    open("ask").read()
    start = time.perf_counter()
    for _ in range(1000):
        json.loads(json.dumps(records))
    with open("answer", "w") as answer:
        print(time.perf_counter() - start, file=answer)
"""


def _observers(pid: int, scratch: Path) -> dict[str, list[str]]:
    target = ["-p", str(pid)]
    count = ["perf", "stat", "-x;", "-I200", "-e", "task-clock,page-faults", *target, "--"]
    record = ["perf", "record", "-N", "-B", "--no-bpf-event", "-F997", "-g", "--code-page-size"]
    return {
        "nothing": [],
        "our counting": [TOOL, "-m", "page_faults", "--no-record", *target, "--"],
        "perf stat": count,
        "our recording": [TOOL, "-m", "page_faults", "-r", *target, "--"],
        "perf record": [*record, "-o", str(scratch / "perf.data"), *target, "--", *count],
    }


def _slowdown(name: str, slow: list[float], base: list[float], at_most: float | None) -> Figure:
    logs = [math.log(a / b) for a, b in zip(slow, base, strict=True)]
    mean = statistics.fmean(logs)
    margin = critical_t(0.95, len(logs) - 1) * statistics.stdev(logs) / math.sqrt(len(logs))
    value, low, high = (100 * math.expm1(each) for each in (mean, mean - margin, mean + margin))
    detail = f"95% interval {low:+.1f} to {high:+.1f}, {len(logs)} turns"
    return Figure(name, value, "% slower", detail, at_most=at_most)


def figures(scratch: Path, quick: bool) -> Iterator[Figure]:
    for pipe in ("ask", "answer"):
        os.mkfifo(scratch / pipe)
    ask = ["sh", "-c", 'cd "$0" && echo > ask && cat answer > seconds', str(scratch)]
    with subprocess.Popen([sys.executable, "-c", _TARGET], cwd=scratch) as target:
        try:
            observers = _observers(target.pid, scratch)
            seconds: dict[str, list[float]] = {name: [] for name in observers}
            for _ in range(3 if quick else 60):
                for name in random.sample(list(observers), len(observers)):
                    time_command([*observers[name], *ask])
                    seconds[name].append(float((scratch / "seconds").read_text()))
        finally:
            target.kill()
    for slow, base, at_most in (
        ("our counting", "nothing", 1),
        ("perf stat", "nothing", None),
        ("our counting", "perf stat", None),
        ("our recording", "nothing", 3),
        ("perf record", "nothing", None),
        ("our recording", "perf record", None),
    ):
        yield _slowdown(f"under {slow}, against {base}", seconds[slow], seconds[base], at_most)
