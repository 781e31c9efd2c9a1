"""The forecast against `experiment`. Each figure's detail is its row in docs/simulation.md."""

import json
import math
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from benchmarks.harness import TOOL, Figure

_EXAMPLE = Path(__file__).resolve().parents[1] / "examples/large_text/build.py"
_CALLS = 8_000_000  # of the example's hot functions, however many they are
_EXPERIMENT_S = 18

_CPP = """
#include <map>
#include <vector>
int count(const std::vector<int> &values) {
    std::map<int, int> seen;
    for (int value : values) seen[value]++;
    return seen.size();
}
"""
_JAVASCRIPT = """
let total = 0;
for (let round = 0; round < 300; round++) {
  const source = `return [${round}, 2, 3].map(x => ({ id: x, name: "item " + x }))`;
  const text = JSON.stringify(new Function(source)());
  total += text.replace(new RegExp(`item ${round}`), "").length;
}
console.log(total);
"""
_JAVA = """
import java.util.stream.*;
public class Words {
    public static void main(String[] arguments) {
        System.out.println(IntStream.range(0, 2000).mapToObj(i -> String.format("%x", i))
            .collect(Collectors.groupingBy(String::length, Collectors.counting())));
    }
}
"""


def _synthetic(scratch: Path, quick: bool) -> Iterator[tuple[str, list[str]]]:
    for pages in (4096,) if quick else (1024, 4096, 8192):
        program = scratch / f"large_text_{pages}"
        build = [sys.executable, str(_EXAMPLE), f"--hot-pages={pages}", "-o", str(program)]
        subprocess.run(build, check=True, stdout=subprocess.DEVNULL)
        yield (
            f"large-text example, {pages:,} hot pages",
            [str(program), "batch", str(_CALLS // pages)],
        )


def _real(scratch: Path) -> Iterator[tuple[str, list[str]]]:
    """Those that are installed."""
    for name, source in (("count.cpp", _CPP), ("items.js", _JAVASCRIPT), ("Words.java", _JAVA)):
        (scratch / name).write_text(source)
    if shutil.which("g++"):
        yield "g++ -O2, one small file", ["g++", "-O2", "-S", "count.cpp"]
    if shutil.which("node"):
        yield "Node, compiling and running snippets", ["node", "items.js"]
    if shutil.which("javac"):
        subprocess.run(["javac", "Words.java"], cwd=scratch, check=True)
        yield "Java, streams and formatting", ["java", "Words"]


def _tool(scratch: Path, arguments: Sequence[str], command: Sequence[str]) -> Any:
    words = [TOOL, *arguments, "--json=-", "--", *command]
    done = subprocess.run(
        words, cwd=scratch, stdin=subprocess.DEVNULL, capture_output=True, check=True
    )
    return json.loads(done.stdout)


def _simulate(scratch: Path, command: Sequence[str]) -> tuple[Any, float]:
    start = time.perf_counter()
    return _tool(scratch, ["simulate"], command), time.perf_counter() - start


def _span(low: float, high: float) -> str:
    return f"{100 * low:.1f} to {100 * high:.1f}%"


def _outcome(forecast: Sequence[float], measured: Sequence[float]) -> str:
    if measured[0] > forecast[1]:
        return "missed: too low"
    return "missed: too high" if measured[1] < forecast[0] else "overlap"


def _compare(scratch: Path, name: str, command: Sequence[str], quick: bool) -> Figure:
    simulated, simulated_s = _simulate(scratch, command)
    if simulated["forecast"]["probe"]["too_noisy"]:
        simulated, simulated_s = _simulate(scratch, command)
    budget = ["--runs=5"] if quick else [f"--time={_EXPERIMENT_S}"]
    (experiment,) = _tool(scratch, ["experiment", "--dlopen", *budget], command)["comparisons"]
    if experiment["verdict"] == "invalid":
        return Figure(f"time saved, {name}", math.nan, "%", experiment["reason"])
    elapsed = next(row for row in experiment["rows"] if row["name"] == "elapsed_s")
    forecast, saved = simulated["forecast"]["saved_share"], 1 - elapsed["ratio"]
    interval = [1 - ratio for ratio in reversed(elapsed["ci"])]
    cells = [
        name,
        f"{1000 * elapsed['before']:.0f} ms",
        f"{simulated_s:.0f} s",
        f"{simulated['simulations'][0]['walk_mpki']:.3g}",
        _span(*forecast) if forecast else simulated["forecast"]["reason"],
        f"{100 * saved:.1f}% ({_span(*interval)})",
        _outcome(forecast, interval) if forecast else "no forecast",
    ]
    return Figure(f"time saved, {name}", 100 * saved, "%", f"| {' | '.join(cells)} |")


def figures(scratch: Path, quick: bool) -> Iterator[Figure]:
    for name, command in (*_synthetic(scratch, quick), *(() if quick else _real(scratch))):
        yield _compare(scratch, name, command, quick)
