"""Gives each count its core type where perf printed one name for two of them."""

import re
from collections.abc import Sequence
from itertools import groupby

from itlbprof.engine.event_names import HYBRID_PMUS
from itlbprof.run.counts import Count
from itlbprof.run.notice import Notice

_CACHE_EVENT = re.compile(r"(?:L1-[di]cache|LLC|[di]TLB|branch|node)-(?:load|store|prefetch)")
_NAMELESS_TYPES = ["cpu_type1", "cpu_type2"]


def name_core_types(counts: Sequence[Count]) -> list[Notice]:
    """Such lines are adjacent, and in the order of the lines that do name their PMU."""
    groups = [list(adjacent) for _, adjacent in groupby(counts, key=lambda count: count.event)]
    order = list(dict.fromkeys(count.pmu for count in counts if count.pmu in HYBRID_PMUS))
    if len(order) < 2:
        # Only the generic cache events lose their PMU, and on a hybrid all of them are doubled.
        groups = [group for group in groups if _CACHE_EVENT.match(group[0].event)]
        if order or {len(group) for group in groups} != {2}:
            return []
        order = _NAMELESS_TYPES
    doubled = [group for group in groups if len(group) == len(order) and not group[0].pmu]
    for group in doubled:
        for count, pmu in zip(group, order, strict=True):
            count.pmu = pmu
    if not doubled:
        return []
    return [
        Notice(
            "core_types_by_order",
            f"perf printed events such as {doubled[0][0].event} once for each core type without "
            f"naming it. They were read in this order: {', then '.join(order)}.",
        )
    ]
