"""Summaries of repeated values, and confidence intervals for the ratio of two positive means."""

import math
import statistics
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass

from itlbprof.analysis.statistics.distributions import critical_t

Bounds = tuple[float, float]

POWER = 0.8
_WIDEST_LOG = 20
_MOST_RUNS = 10_000_000
_FEWEST_FOR_OUTLIERS = 5
_OUTLIER_DEVIATIONS = 3.5 * 1.4826  # 3.5 sd, in median absolute deviations


@dataclass(frozen=True)
class Summary:
    values: list[float]  # in the order measured
    mean: float
    sd: float | None
    margin: float | None  # of the mean; None where the values are not independent
    median: float
    lowest: float
    highest: float
    outliers: list[float]  # reported, and never dropped


@dataclass(frozen=True)
class Estimate:
    """A mean, and how well it is known."""

    mean: float
    error: float  # its standard error
    freedom: float

    @property
    def spread(self) -> float:
        """The sd of one of its values, as a share of the mean."""
        return self.error * math.sqrt(self.freedom + 1) / self.mean


def standard_deviation(values: Sequence[float]) -> float:
    mean = statistics.fmean(values)
    return math.hypot(*(value - mean for value in values)) / math.sqrt(len(values) - 1)


def summarise(values: Sequence[float], confidence: float | None) -> Summary:
    """Without `confidence`, there is no margin of error."""
    count = len(values)
    sd = standard_deviation(values) if count > 1 else None
    margin = None
    if confidence and sd is not None:
        margin = critical_t(confidence, count - 1) * sd / math.sqrt(count)
    median = statistics.median(values)
    reach = _OUTLIER_DEVIATIONS * statistics.median(abs(value - median) for value in values)
    judged = values if reach and count >= _FEWEST_FOR_OUTLIERS else []
    return Summary(
        list(values),
        statistics.fmean(values),
        sd,
        margin,
        median,
        min(values),
        max(values),
        [value for value in judged if abs(value - median) > reach],
    )


def estimate_mean(values: Sequence[float]) -> Estimate:
    """Of two or more independent values."""
    error = standard_deviation(values) / math.sqrt(len(values))
    return Estimate(statistics.fmean(values), error, len(values) - 1)


def widened(bounds: Bounds, logarithm: float) -> Bounds:
    """By one factor at both ends, capped so that they stay finite."""
    factor = math.exp(min(logarithm, _WIDEST_LOG))
    return bounds[0] / factor, bounds[1] * factor


def _bounds(before: Estimate, after: Estimate, t: float, correlation: float = 0.0) -> Bounds:
    """Fieller's: the ratios r for which `after - r * before` is within t errors of zero.

    These run to zero or infinity as a mean's own margin nears its size. Past half of it, the
    interval is made on the ratio's logarithm instead.
    """
    if not after.mean:
        return 0.0, 0.0
    ratio = after.mean / before.mean
    below, above = t * before.error / before.mean, t * after.error / after.mean
    shared = correlation * below * above
    spread = max(0.0, below * below + above * above - 2 * shared)
    if max(below, above) > 0.5:
        return widened((ratio, ratio), math.sqrt(spread))
    reach = math.sqrt(max(0.0, spread + shared * shared - (below * above) ** 2))
    low, high = ((1 - shared + each) / (1 - below * below) for each in (-reach, reach))
    return ratio * min(low, 1), ratio * max(high, 1)


def paired_ratio_bounds(
    before: Sequence[float], after: Sequence[float], confidence: float
) -> Bounds:
    """Every ratio of the means that a paired t test does not reject."""
    first, second = estimate_mean(before), estimate_mean(after)
    correlation = statistics.correlation(before, after) if first.error and second.error else 0.0
    return _bounds(first, second, critical_t(confidence, first.freedom), correlation)


def _welch_freedom(before: Estimate, after: Estimate, ratio: float) -> float:
    whole = math.hypot(ratio * before.error, after.error)
    if not whole:
        return before.freedom + after.freedom
    share = (after.error / whole) ** 2
    return 1 / ((1 - share) ** 2 / before.freedom + share**2 / after.freedom)


def ratio_bounds(before: Estimate, after: Estimate, confidence: float) -> Bounds:
    """Every ratio of the means that Welch's t test does not reject."""

    def bound(side: int) -> float:
        # The degrees of freedom depend on the ratio under test: a few rounds settle both.
        ratio = after.mean / before.mean
        for _ in range(4):
            freedom = round(_welch_freedom(before, after, ratio), 3)
            ratio = _bounds(before, after, critical_t(confidence, freedom))[side]
        return ratio

    return bound(0), bound(1)


def share_confidence(confidence: float, comparisons: int) -> float:
    """The level for each of several intervals that must all hold at once (Bonferroni)."""
    return 1 - (1 - confidence) / comparisons if comparisons > 1 else confidence


def runs_needed(noise: float, effect: float, confidence: float) -> int:
    """Runs a side to detect `effect` with the chance POWER.

    `noise` is the sd of the difference between one run of each side, as a share of the mean.
    """

    def is_enough(runs: int) -> bool:
        t = critical_t(confidence, runs - 1) + critical_t(2 * POWER - 1, runs - 1)
        return t * noise / math.sqrt(runs) <= effect

    return bisect_left(range(_MOST_RUNS), True, 2, key=is_enough)
