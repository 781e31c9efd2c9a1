"""Student's t distribution. The standard library has only the normal one."""

import math
from functools import lru_cache
from statistics import NormalDist

_TINY = 1e-300


def _beta_fraction(a: float, b: float, x: float) -> float:
    """The continued fraction of DLMF 8.17.22, by Lentz's method."""
    value, upper, lower = 1.0, 1.0, 0.0
    for step in range(1, 10_000):
        half = step // 2
        top = -(a + half) * (a + b + half) if step % 2 else half * (b - half)
        term = x * top / ((a + step - 1) * (a + step))
        lower = 1 / ((1 + term * lower) or _TINY)
        upper = (1 + term / upper) or _TINY
        value *= upper * lower
        if abs(upper * lower - 1) < 1e-14:
            break
    return 1 / value


def _incomplete_beta(a: float, b: float, x: float, rest: float) -> float:
    """`rest` is 1 - x, passed in so that neither loses digits."""
    if x <= 0:
        return 0.0
    if x > (a + 1) / (a + b + 2):
        return 1 - _incomplete_beta(b, a, rest, x)
    log_beta = math.lgamma(a) + math.lgamma(b) - math.lgamma(a + b)
    return math.exp(a * math.log(x) + b * math.log(rest) - log_beta) * _beta_fraction(a, b, x) / a


def two_sided_p(t: float, freedom: float) -> float:
    """The chance of a t at least this far from zero."""
    total = freedom + t * t
    return _incomplete_beta(freedom / 2, 0.5, freedom / total, t * t / total)


@lru_cache(maxsize=1024)
def critical_t(confidence: float, freedom: float) -> float:
    """The t within which, on both sides, `confidence` of the distribution lies."""
    log_peak = math.lgamma((freedom + 1) / 2) - math.lgamma(freedom / 2)
    peak = math.exp(log_peak) / math.sqrt(math.pi * freedom)
    # Newton's method. The tail is convex, so from the normal's t it rises without overshooting.
    t = NormalDist().inv_cdf((1 + confidence) / 2)
    for _ in range(200):
        density = peak * (1 + t * t / freedom) ** (-(freedom + 1) / 2)
        step = (two_sided_p(t, freedom) - (1 - confidence)) / (2 * density)
        t += step
        if step < 1e-6 * t:
            break
    return t
