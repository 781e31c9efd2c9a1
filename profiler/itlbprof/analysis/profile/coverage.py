"""How many pages, hottest first, hold a given share of the samples."""

from bisect import bisect_left
from collections.abc import Hashable
from dataclasses import dataclass
from itertools import accumulate
from typing import TypeVar

from itlbprof.analysis.profile.tally import Tally

Page = TypeVar("Page", bound=Hashable)

LEVELS = (50, 90, 99)
FEWEST_SAMPLES = 100
_CURVE_STEP = 1.08


@dataclass(frozen=True)
class Coverage:
    page_size: int  # 0 where each page has the size that backed it
    pages: dict[int, int]  # by each of LEVELS
    touched: int
    estimated: int  # the pages that ran, those that no sample hit included
    unseen_share: float  # of the time, spent on those
    undercounted: list[int]  # the LEVELS whose figure is only a lower bound
    curve: list[tuple[int, float]]  # pages and the share that they hold, thinned


def needed(running_weights: list[int], level: int) -> int:
    """How many of the leading items reach `level` percent of the whole."""
    return bisect_left(running_weights, -(-running_weights[-1] * level // 100)) + 1


def _undercounted(samples: int, unseen_share: float) -> list[int]:
    """A level is sound while the unseen share fits in half of what that level leaves out."""
    return [each for each in LEVELS if samples < FEWEST_SAMPLES or 200 * unseen_share > 100 - each]


def _estimated(counts: list[int]) -> int:
    """Chao's estimator, from the pages hit once and twice. It errs on the low side."""
    once, twice = counts.count(1), counts.count(2)
    return len(counts) + once * (once - 1) // (2 * (twice + 1))


def _curve(running_weights: list[int]) -> list[tuple[int, float]]:
    points, pages = [], 1
    while pages < len(running_weights):
        points.append((pages, running_weights[pages - 1] / running_weights[-1]))
        pages = max(pages + 1, int(pages * _CURVE_STEP))
    return [*points, (len(running_weights), 1.0)]


def cover(pages: Tally[Page], page_size: int) -> Coverage:
    """`pages` has some weight."""
    running = list(accumulate(sorted(pages.weights.values(), reverse=True)))
    counts = list(pages.samples.values())
    unseen_share = counts.count(1) / sum(counts)  # the estimate of Good and Turing
    return Coverage(
        page_size,
        {level: needed(running, level) for level in LEVELS},
        len(running),
        _estimated(counts),
        unseen_share,
        _undercounted(sum(counts), unseen_share),
        _curve(running),
    )
