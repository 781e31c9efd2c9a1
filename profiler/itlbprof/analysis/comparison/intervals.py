"""Gives a row the narrowest interval that holds however the machine drifted between its runs."""

import math

from itlbprof.analysis.comparison.records import Design, Row
from itlbprof.analysis.comparison.sample import Sample
from itlbprof.analysis.statistics.drift import with_hidden_drift, with_step_within_pairs
from itlbprof.analysis.statistics.ratios import (
    Bounds,
    paired_ratio_bounds,
    ratio_bounds,
    standard_deviation,
)
from itlbprof.analysis.statistics.series import series_ratio_bounds


def add_paired_interval(
    row: Row, before: Sample, after: Sample, design: Design, confidence: float
) -> None:
    row.method = "paired"
    row.ci = row.independent_ci = paired_ratio_bounds(before.values, after.values, confidence)
    if design == "unshuffled_pairs":
        row.ci = with_step_within_pairs(row.ci, before.values, after.values)
    if row.before and row.ratio:
        pairs = zip(before.values, after.values, strict=True)
        row.noise = standard_deviation([a / row.ratio - b for b, a in pairs]) / row.before


def _spanning(first: Bounds, second: Bounds) -> Bounds:
    return min(first[0], second[0]), max(first[1], second[1])


def add_interval(
    row: Row, before: Sample, after: Sample, design: Design, confidence: float
) -> None:
    row.of_windows = bool(before.series or after.series)
    has_order = min(len(before.in_order), len(after.in_order)) > 1
    if row.of_windows and has_order:
        row.method = "series"
        row.ci = series_ratio_bounds(before.in_order, after.in_order, confidence)
        return
    first, second = before.estimate, after.estimate
    if not first or not second:
        return
    row.ci = ratio_bounds(first, second, confidence)
    if not row.of_windows:
        row.independent_ci = row.ci
        row.noise = math.hypot(first.spread, second.spread) if row.ratio else None
    if design == "independent":
        repeated = len(before.values) > 1 or len(after.values) > 1
        row.method = "series" if row.of_windows else "repeats" if repeated else "reported"
    elif has_order:
        row.method = "series"
        row.ci = _spanning(row.ci, series_ratio_bounds(before.values, after.values, confidence))
    else:
        row.method = "reported"
        row.ci = with_hidden_drift(row.ci, first, second)
