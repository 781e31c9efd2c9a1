"""A metric in each interval, and its total where some intervals lack an event."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from itlbprof.analysis.metrics.values import Metric
from itlbprof.engine.formula import Formula
from itlbprof.engine.model import ELAPSED
from itlbprof.engine.openings import is_hardware
from itlbprof.run.counts import Interval
from itlbprof.run.records import Run


def _counted(metric: Metric, intervals: Sequence[Interval]) -> Iterator[dict[str, float]]:
    """For each interval, the inputs that it has."""
    start_s = 0.0
    for interval in intervals:
        row, values = interval.values, {ELAPSED: interval.end_s - start_s}
        for each in metric.inputs:
            parts = [row[at] if at < len(row) else None for at in each.positions]
            if parts and None not in parts:
                values[each.role] = float(sum(filter(None, parts)))
        start_s = interval.end_s
        yield values


def _noted(metric: Metric, note: str) -> Metric:
    return replace(metric, reason="; ".join(filter(None, (metric.reason, note))))


def _over_shared(metric: Metric, formula: Formula, whole: Sequence[dict[str, float]]) -> Metric:
    """perf scales a count up within an interval, but not for an interval that it missed."""
    sums = {name: sum(values[name] for values in whole) for name in formula.names}
    value = formula.evaluate(sums) if whole else None
    if value is None:
        metric = replace(metric, evidence="approximated")
        return _noted(metric, "its events were counted in different intervals")
    inputs = [replace(each, value=sums[each.role]) for each in metric.inputs]
    note = f"from the {len(whole):,} of {len(metric.series):,} intervals that have all its events"
    return _noted(replace(metric, value=value, inputs=inputs), note)


def with_series(metric: Metric, run: Run) -> Metric:
    if metric.recipe is None:
        return metric
    formula, rows = metric.recipe.formula, list(_counted(metric, run.counting.intervals))
    names = set(formula.names)
    series = [formula.evaluate(row) if names <= row.keys() else None for row in rows]
    metric = replace(metric, series=series)
    # Only a hardware counter can miss an interval: a software event without a line was zero.
    hardware = set(filter(is_hardware, names))
    if all(hardware <= row.keys() or hardware.isdisjoint(row) for row in rows):
        return metric
    return _over_shared(metric, formula, [row for row in rows if names <= row.keys()])
