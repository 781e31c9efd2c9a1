"""How long `--help` takes, against importing click alone."""

import sys
from collections.abc import Iterator
from pathlib import Path

from benchmarks.harness import TOOL, Figure, time_in_turn, time_ratio


def figures(scratch: Path, quick: bool) -> Iterator[Figure]:
    commands = {"ours": [TOOL, "--help"], "peer": [sys.executable, "-c", "import click"]}
    timings = time_in_turn(commands, runs=5 if quick else 40, warm_up=2)
    yield time_ratio("--help against `import click`", timings["ours"], timings["peer"], 1.5)
