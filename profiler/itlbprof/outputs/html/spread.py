"""Each side's runs as a strip of dots."""

from dataclasses import dataclass

from itlbprof.analysis.comparison.records import Comparison, Row
from itlbprof.analysis.statistics.ratios import Summary
from itlbprof.outputs.html.page import Figure
from itlbprof.outputs.html.plot import Scale, scale_for

_MOST_DOTS = 400
_MOST_STRIPS = 4
_HEIGHTS = (0, -6, 6, -3, 3, -9, 9)  # in turn, so that close values do not hide each other


@dataclass(frozen=True)
class Lane:
    label: str
    dots: list[tuple[float, int]]
    median: float


@dataclass(frozen=True)
class Strip:
    title: str
    scale: Scale
    lanes: list[Lane]
    caption: str


def _lane(label: str, summary: Summary, scale: Scale) -> Lane:
    ranked = sorted(summary.values)
    if len(ranked) > _MOST_DOTS:
        ranked = [ranked[dot * (len(ranked) - 1) // (_MOST_DOTS - 1)] for dot in range(_MOST_DOTS)]
    dots = [(scale.place(value), _HEIGHTS[at % len(_HEIGHTS)]) for at, value in enumerate(ranked)]
    return Lane(label, dots, scale.place(summary.median))


def _strip(comparison: Comparison, row: Row) -> Strip | None:
    before, after = row.before_summary, row.after_summary
    if not (before and after and (before.sd or after.sd)):
        return None
    sides = ((comparison.baseline, before), (comparison.candidate, after))
    scale = scale_for(before.values + after.values, "share" if row.unit == "share" else "number")
    unit = f" ({row.unit})" if row.unit not in ("", "share") else ""
    dot = "interval of the run" if row.of_windows else "run"
    caption = f"A dot is one {dot}, and the line is the median."
    if max(len(before.values), len(after.values)) > _MOST_DOTS:
        caption += f" At most {_MOST_DOTS} are drawn, evenly spaced by rank."
    lanes = [_lane(side.name, summary, scale) for side, summary in sides]
    return Strip(row.label + unit, scale, lanes, caption)


def spread_figure(comparison: Comparison) -> Figure | None:
    rows = [row for row in comparison.rows if row.group in ("speed", "misses")]
    rows.sort(key=lambda row: row is not comparison.deciding)
    strips = [strip for row in rows if (strip := _strip(comparison, row))]
    return Figure("spread", strips=strips[:_MOST_STRIPS]) if strips else None
