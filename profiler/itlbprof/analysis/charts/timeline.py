"""A run's figures over time, ready to plot."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

from itlbprof.analysis.metrics.evaluation import MetricsReport
from itlbprof.run.notice import Evidence

_CLOCKS = ("task-clock", "cpu-clock")
_SLIVER = 0.2  # of the longest interval; perf's last one is often too short for a sound rate


@dataclass(frozen=True)
class Timeline:
    name: str
    unit: str
    evidence: Evidence
    points: list[tuple[float, float | None]]  # at each interval's end
    threshold: float | None = None


def _rates(event: str, ends_s: Sequence[float], counts: Sequence[float | None]) -> Timeline:
    is_clock = event.partition(":")[0] in _CLOCKS
    unit, divisor = ("CPUs busy", 1000) if is_clock else ("a second", 1)
    lengths = [end - start for start, end in pairwise([0, *ends_s])]
    shortest = _SLIVER * max(lengths)
    points = [
        (end, None if count is None else count / divisor / length)
        for end, length, count in zip(ends_s, lengths, counts, strict=True)
        if length > shortest
    ]
    return Timeline(event, unit, "counted", points)


def timelines(report: MetricsReport) -> list[Timeline]:
    """The metrics; without any, the rates of the raw counts."""
    ends_s = report.interval_ends_s
    if len(ends_s) < 2:
        return []
    found = [
        Timeline(
            metric.label,
            metric.unit,
            metric.evidence,
            list(zip(ends_s, metric.series, strict=True)),
            metric.threshold,
        )
        for metric in report.metrics
        if any(value is not None for value in metric.series)
    ]
    return found or [_rates(name, ends_s, counts) for name, counts in report.counter_series.items()]
