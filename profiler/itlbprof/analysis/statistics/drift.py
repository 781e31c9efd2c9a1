"""Widens the interval of a ratio by what a steady drift of the machine could have added to it."""

import math
import statistics
from collections.abc import Sequence

from itlbprof.analysis.statistics.distributions import critical_t
from itlbprof.analysis.statistics.ratios import Bounds, Estimate, widened
from itlbprof.analysis.statistics.series import deviations_of, trend_of

_RAMP_IN_SDS = math.sqrt(12)  # values that only rise, and steadily, span this many of their sd
_SURE_OF_A_TREND = 0.99
_FEWEST_TO_RULE_OUT_A_TREND = 8


def with_hidden_drift(bounds: Bounds, before: Estimate, after: Estimate) -> Bounds:
    """For repeats whose order is lost: all of their spread may be one trend, of either sign."""
    if not after.mean:
        return bounds
    return widened(bounds, _RAMP_IN_SDS * math.hypot(before.spread, after.spread) / math.sqrt(2))


def _may_have_a_trend(values: Sequence[float]) -> bool:
    if len(set(values)) == 1:
        return False
    if len(values) < _FEWEST_TO_RULE_OUT_A_TREND:
        return True
    freedom = len(values) - 2
    t = critical_t(_SURE_OF_A_TREND, freedom)
    return statistics.correlation(range(len(values)), values) ** 2 > t * t / (t * t + freedom)


def with_step_within_pairs(
    bounds: Bounds, before: Sequence[float], after: Sequence[float]
) -> Bounds:
    """For pairs in which one side may always have run first, and so half a pair earlier."""
    both = zip(deviations_of(before), deviations_of(after), strict=True)
    levels = [1 + (first + second) / 2 for first, second in both]
    if not _may_have_a_trend(levels):
        return bounds
    return widened(bounds, abs(trend_of(levels)) / (2 * len(levels)))
