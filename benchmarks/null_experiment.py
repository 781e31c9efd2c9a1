"""How often identical arms are called different, for real and in seeded simulations."""

import json
import os
import subprocess
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from benchmarks.harness import TOOL, Figure
from itlbprof.analysis.statistics.series import series_ratio_bounds
from itlbprof.capture.live.score import compile_score, find_scores
from tests.support import large_text, noise

_PAIRS = 10
_SCORES = 20
_MOST_FALSE = 7


def _rate(name: str, different: Sequence[bool], what: str) -> Figure:
    detail = f"{sum(different)} of {len(different)} {what}"
    return Figure(name, 100 * sum(different) / len(different), "%", detail, at_most=_MOST_FALSE)


def _experiments(program: Path, seconds: float) -> Figure:
    """Without perf, whose start would take longer than these runs."""
    arms = [f"--variant={name}='{program}' batch 100" for name in "ab"]
    command = [TOOL, "experiment", f"--runs={_PAIRS}", "--json=-", *arms]
    environment = os.environ | {"ITLBPROF_PERF": "no-perf"}
    deadline, different = time.monotonic() + seconds, []
    while time.monotonic() < deadline:
        done = subprocess.run(command, env=environment, capture_output=True, check=True)
        different.append(json.loads(done.stdout)["comparisons"][0]["verdict"] != "inconclusive")
    return _rate("identical arms called different", different, f"experiments of {_PAIRS} pairs")


def _windows(program: Path, seconds: int) -> Figure:
    """One long load on an unchanged server, cut into pairs of half-second windows."""
    with large_text.serving(program) as (_, port):
        load = [str(each) for each in (program, "load", port, seconds, 2 * _SCORES * seconds)]
        output = subprocess.run(load, capture_output=True, text=True, check=True).stdout
    scores = find_scores(compile_score(large_text.SCORE), output)
    windows = [scores[at : at + _SCORES] for at in range(0, len(scores), _SCORES)]
    pairs = zip(windows[::2], windows[1::2], strict=True)
    intervals = [series_ratio_bounds(before, after, 0.95) for before, after in pairs]
    different = [not low <= 1 <= high for low, high in intervals]
    return _rate("identical windows called different", different, f"pairs of {_SCORES} scores")


def _simulations(trials: int) -> Iterator[Figure]:
    for design in (noise.experiment, noise.windows, noise.folders, noise.undated_folders):
        for kind in noise.NOISES:
            name = f"coverage, {design.__name__.replace('_', ' ')}, {kind.__name__} noise"
            share = noise.coverage(design, kind, 1, trials)
            yield Figure(name, 100 * share, "%", f"{trials:,} trials", at_least=100 - _MOST_FALSE)


def figures(scratch: Path, quick: bool) -> Iterator[Figure]:
    program = large_text.build(scratch, hot_pages=1024)
    yield _experiments(program, 3 if quick else 140)
    yield _windows(program, 2 if quick else 60)
    yield from _simulations(50 if quick else 2000)
