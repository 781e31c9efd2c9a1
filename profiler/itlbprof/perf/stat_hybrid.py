"""Gives each count its core type where perf printed one name for two of them."""

from collections.abc import Sequence
from itertools import groupby

from itlbprof.run.counts import Count
from itlbprof.run.notice import Notice

_CORE_PMUS = ("cpu_atom", "cpu_core", "cpu_lowpower")


def name_core_types(counts: Sequence[Count]) -> list[Notice]:
    """Such lines are adjacent, and in the order of the lines that do name their PMU."""
    order = list(dict.fromkeys(count.pmu for count in counts if count.pmu in _CORE_PMUS))
    if len(order) < 2:
        return []
    named = []
    for event, adjacent in groupby(counts, key=lambda count: count.event):
        repeats = list(adjacent)
        if len(repeats) == len(order) and not repeats[0].pmu:
            named.append(event)
            for count, pmu in zip(repeats, order, strict=True):
                count.pmu = pmu
    if not named:
        return []
    return [
        Notice(
            "core_types_by_order",
            f"perf printed events such as {named[0]} once for each core type without naming it. "
            f"They were read in the order of the other lines: {', then '.join(order)}.",
        )
    ]
