"""How well a mean is known when its values came one after another, and are not independent."""

import math
import statistics
from collections.abc import Sequence
from itertools import pairwise

from itlbprof.analysis.statistics.ratios import Bounds, Estimate, estimate_mean, ratio_bounds

FEWEST_IN_SERIES = 3
_MOST_COSINES = 12
# A trend too weak to see in a window still shifts the next window's mean. These two keep the
# coverage in simulations at any steady trend, at about twice the width of a plain t interval.
_NOISE_ALLOWANCE = 1.3
_TREND_ALLOWANCE = 1.5


def deviations_of(values: Sequence[float]) -> list[float]:
    """As shares of the mean."""
    mean = statistics.fmean(values)
    return [value / mean - 1 if mean else 0.0 for value in values]


def _neighbour_correlation(deviations: Sequence[float]) -> float:
    """From von Neumann's ratio, whose mean is exactly 0 for independent values."""
    squares = sum(each * each for each in deviations)
    steps = sum((later - earlier) ** 2 for earlier, later in pairwise(deviations))
    return 1 - steps / (2 * squares) if squares else 0.0


def trend_of(values: Sequence[float]) -> float:
    """The fitted change from the start of the window to its end, as a share of the mean."""
    positions = [at / len(values) for at in range(len(values))]
    return statistics.linear_regression(positions, deviations_of(values)).slope


def estimate_series_mean(values: Sequence[float]) -> Estimate:
    """Judges the mean by the slowest swings of the series, which averaging removes least.

    This is the equal-weighted cosine estimator. Each swing is scaled up to frequency zero as
    in a first-order autoregression, since a short window hides the swings slower than itself.
    """
    count, deviations = len(values), deviations_of(values)
    cosines = min(_MOST_COSINES, count - 1, max(2, round(0.5 * count ** (2 / 3))))
    seen = _neighbour_correlation(deviations)
    memory = min(max(0.0, seen * (1 + 4 / count)), 1 - 1 / count)
    variance = 0.0
    for wave in range(1, cosines + 1):
        angle = math.pi * wave / count
        swing = sum(each * math.cos(angle * (at + 0.5)) for at, each in enumerate(deviations))
        scale = (1 + memory * memory - 2 * memory * math.cos(angle)) / (1 - memory) ** 2
        variance += 2 * scale * (swing / count) ** 2 / cosines
    plain = estimate_mean(values)
    return Estimate(plain.mean, abs(plain.mean) * math.sqrt(variance), cosines)


def series_ratio_bounds(
    before: Sequence[float], after: Sequence[float], confidence: float
) -> Bounds:
    """For two windows in sequence.

    A trend that both share would have moved the second window's mean without any change of
    ours, so the interval reaches further on the side where the trend would mislead.
    """
    first, second = estimate_series_mean(before), estimate_series_mean(after)
    if not (ratio := second.mean / first.mean):
        return 0.0, 0.0
    bounds = ratio_bounds(first, second, confidence)
    low, high = (ratio * (bound / ratio) ** _NOISE_ALLOWANCE for bound in bounds)
    drift = math.exp(_TREND_ALLOWANCE * (trend_of(before) + trend_of(after)) / 2)
    return low / max(1.0, drift), high / min(1.0, drift)
