"""The ratio table, with each interval drawn beside its figures."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby

from itlbprof import wording
from itlbprof.analysis.comparison.records import Comparison, Row
from itlbprof.analysis.comparison.speed import confidence_label
from itlbprof.outputs.html.page import Figure
from itlbprof.outputs.html.plot import Scale
from itlbprof.outputs.views.comparison import VAST_RATIO, spell_value

_GROUP_TITLES = {
    "speed": "Speed",
    "misses": "TLB misses",
    "pages": "Page size",
    "metrics": "Other metrics",
    "transactions": "For each transaction",
    "counters": "Raw counts",
}
_REACHES = (1.02, 1.05, 1.1, 1.25, 1.5, 2, 4, 10)
_TONES = {"better": "good", "worse": "bad"}


@dataclass(frozen=True)
class RatioRow:
    name: str
    unit: str
    before: str
    after: str
    ratio: str
    interval: str
    change: str
    tone: str
    evidence: str
    point: float | None
    span: list[float]


@dataclass(frozen=True)
class RatioGroup:
    title: str
    ends: list[str]
    rows: list[RatioRow]


def _spell_ratio(ratio: float | None) -> str:
    if ratio is None:
        return "n/a"
    if not math.isfinite(ratio):
        return "∞"
    if ratio >= VAST_RATIO:
        return f"{ratio:.3g}"
    return f"{ratio:.3f}" if 0.1 <= ratio < 10 else wording.number(ratio)


def _scale(rows: Sequence[Row]) -> Scale | None:
    """Halving and doubling are equally far from 1."""
    values = [value for row in rows for value in (row.ratio, *(row.ci or ())) if value is not None]
    if not values:
        return None
    farthest = max(max(value, 1 / value) if value > 0 else math.inf for value in values)
    reach = next((each for each in _REACHES if each > farthest), _REACHES[-1])
    return Scale([1 / reach, reach], logarithmic=True)


def _row(row: Row, scale: Scale | None, valid: bool) -> RatioRow:
    places = [
        scale.place(min(max(value, scale.steps[0]), scale.steps[-1]))
        for value in (row.ratio, *(row.ci or ()))
        if scale and value is not None
    ]
    change = (row.change or "unclear") if valid and row.ci else ""
    return RatioRow(
        row.label,
        "" if row.unit == "share" else row.unit,
        spell_value(row, row.before),
        spell_value(row, row.after),
        _spell_ratio(row.ratio),
        " to ".join(map(_spell_ratio, row.ci)) if row.ci else "n/a",
        change,
        _TONES.get(change, ""),
        row.evidence,
        places[0] if places else None,
        places[1:],
    )


def ratios_figure(comparison: Comparison, rows: Sequence[Row]) -> Figure:
    groups = []
    for name, members in groupby(rows, lambda row: row.group):
        scale = _scale(group := list(members))
        ends = [f"{end:.3g}" for end in scale.steps] if scale else []
        drawn = [_row(row, scale, comparison.verdict != "invalid") for row in group]
        groups.append(RatioGroup(_GROUP_TITLES[name], ends, drawn))
    return Figure(
        "ratios",
        groups=groups,
        before=comparison.baseline.name,
        after=comparison.candidate.name,
        confidence=confidence_label(comparison.confidence),
    )
