"""`report --html` on a large recording of Node, against perf's own readers."""

import atexit
import os
import re
import statistics
import subprocess
from collections.abc import Iterator
from pathlib import Path

from benchmarks.harness import TOOL, Figure, Timing, time_in_turn, time_ratio

_FASTEST_HZ = 50_000
# JSON, regular expressions, sorting, recursion, and new functions that keep the JIT map growing.
_WORK = """
function fib(n) { return n < 2 ? n : fib(n - 1) + fib(n - 2); }
function json() {
  const rows = Array.from({length: 2000}, (_, at) => ({a: at, b: "x" + at, c: [at, at + 1]}));
  return JSON.parse(JSON.stringify(rows)).length;
}
function text() {
  let words = "";
  for (let at = 0; at < 3000; at++) words += at.toString(36) + " ";
  return words.replace(/[a-f]+/g, (found) => found.toUpperCase()).split(" ").sort().length;
}
console.log(process.pid);
const busySeconds = () => (process.cpuUsage().user + process.cpuUsage().system) / 1e6;
for (let made = 0; busySeconds() < process.argv[2]; ) {
  fib(20), json(), text();
  for (let each = 0; each < 20; each++) new Function("a", "return a + " + made++)(made);
}
"""


def record_node(scratch: Path, samples: int) -> Path:
    """A perf.data of about that many samples. Node's perf map is removed when we exit."""
    allowed = int(Path("/proc/sys/kernel/perf_event_max_sample_rate").read_text())
    path, script = scratch / f"node-{samples}.data", scratch / "work.js"
    script.write_text(_WORK)
    rate = min(_FASTEST_HZ, allowed)
    perf = ["perf", "record", "-N", "-g", "-e", "cpu-clock", "-F", str(rate), "-o", str(path)]
    node = ["node", "--perf-basic-prof", str(script), str(samples / rate)]
    done = subprocess.run([*perf, "--", *node], cwd=scratch, capture_output=True, check=True)
    atexit.register(Path(f"/tmp/perf-{int(done.stdout)}.map").unlink, missing_ok=True)
    return path


def _sample_count(path: Path) -> int:
    command = ["perf", "report", "--stats", "-i", str(path)]
    stats = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    return int(re.findall(r" SAMPLE events: +(\d+)", stats)[0])


def _peak_mib(timings: list[Timing]) -> float:
    return statistics.median(each.peak_bytes for each in timings) / 2**20


def figures(scratch: Path, quick: bool) -> Iterator[Figure]:
    wanted = 20_000 if quick else 500_000
    data = record_node(scratch, wanted)
    html: list[str | Path] = [TOOL, "report", "--html", scratch / "report.html"]
    report: list[str | Path] = ["perf", "report", "--stdio", "-i", data]
    time_in_turn({"warm up": [*html, data]}, runs=1, warm_up=0)
    commands: dict[str, list[str | Path]] = {
        "ours": [*html, data],
        "script": ["perf", "script", "-i", data],
        "flat": [*report, "--no-children", "-g", "none"],
    }
    timings = time_in_turn(commands, runs=1 if quick else 3, warm_up=0)
    graphs = time_in_turn({"ours": commands["ours"], "perf": report}, runs=1, warm_up=0)
    subject = f"report --html on {_sample_count(data):,} samples, against"
    yield time_ratio(f"{subject} perf script", timings["ours"], timings["script"], 1 / 3)
    yield time_ratio(
        f"{subject} perf report with call graphs", graphs["ours"], graphs["perf"], 1 / 6
    )
    yield time_ratio(f"{subject} perf report -g none", timings["ours"], timings["flat"])
    ours, theirs = _peak_mib(graphs["ours"]), _peak_mib(graphs["perf"])
    detail = f"{ours:.0f} MiB against {theirs:.0f} MiB"
    yield Figure("peak memory, against perf report with call graphs", ours / theirs, "x", detail, 1)

    tenfold = record_node(scratch, 10 * wanted)
    more = _sample_count(tenfold)
    os.sync()  # or writing it back competes with reading it
    (large,) = time_in_turn({"ours": [*html, tenfold]}, runs=1, warm_up=0)["ours"]
    usual_s = statistics.median(each.wall_s for each in timings["ours"])
    detail = f"{large.wall_s:.3g} s and {_peak_mib([large]):.0f} MiB for {more:,} samples"
    yield Figure("time at ten times the samples", large.wall_s / usual_s, "x", detail, 12)
