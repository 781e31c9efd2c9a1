"""A timer's samples nearly all have one period, so most of the column need not be read."""

from array import array
from collections import Counter
from collections.abc import Sequence

_STRETCH = 64
_PROBES = 1000
_NEARLY_ALL = 0.98


def usual_period(periods: Sequence[int]) -> tuple[int, list[int]] | None:
    """The period of nearly every sample, and the positions of the others. None if they vary."""
    probes = periods[:: 1 + len(periods) // _PROBES]
    usual, count = Counter(probes).most_common(1)[0] if probes else (0, 0)
    if not usual or count < _NEARLY_ALL * len(probes):
        return None
    plain = array("Q", [usual]) * _STRETCH  # unequal to a list, which is then read whole
    return usual, [
        position
        for first in range(0, len(periods), _STRETCH)
        if (stretch := periods[first : first + _STRETCH]) != plain
        for position, period in enumerate(stretch, first)
        if period != usual
    ]
