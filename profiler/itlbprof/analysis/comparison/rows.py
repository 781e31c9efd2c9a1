"""Sets each figure of one side against the other's, with the best interval that the data allow."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import get_args

from itlbprof.analysis.comparison.intervals import add_interval, add_paired_interval
from itlbprof.analysis.comparison.records import PAIRED_DESIGNS, Design, Row, RowGroup
from itlbprof.analysis.comparison.sample import Sample
from itlbprof.analysis.figures import Figure
from itlbprof.run.notice import Evidence

RunFigures = Sequence[Sequence[Figure]]  # of each run of one side

_WEAKEST_FIRST: tuple[Evidence, ...] = ("unavailable", "simulated", "approximated", "counted")


def _pairs(before: Sample, after: Sample) -> tuple[list[float], list[float]]:
    both = zip(before.by_run, after.by_run, strict=True)
    complete = [(b, a) for b, a in both if b is not None and a is not None]
    return [b for b, _ in complete], [a for _, a in complete]


def _row(named: Figure, before: Sample, after: Sample, design: Design, confidence: float) -> Row:
    if paired := design in PAIRED_DESIGNS:
        firsts, seconds = _pairs(before, after)
        if paired := len(firsts) > 1:
            before = Sample([replace(before.figures[0], value=value) for value in firsts])
            after = Sample([replace(after.figures[0], value=value) for value in seconds])
    row = Row(named.name, named.group, before.mean, after.mean, named.pmu, named.unit, named.better)
    row.requested = named.requested
    labels = [figure.evidence for figure in before.figures + after.figures]
    row.evidence = min(labels, key=_WEAKEST_FIRST.index, default="unavailable")
    row.before_summary, row.after_summary = before.summary(confidence), after.summary(confidence)
    if before.mean is None or after.mean is None or before.mean <= 0 or after.mean < 0:
        return row
    row.ratio = after.mean / before.mean
    has_spread = all(figure.has_spread for figure in before.figures + after.figures)
    if not has_spread or min(*before.in_order, *after.in_order) < 0:
        return row
    if paired:
        add_paired_interval(row, before, after, design, confidence)
    else:
        add_interval(row, before, after, design, confidence)
    return row


def _rows(
    before: RunFigures, after: RunFigures, design: Design, confidence: float
) -> Iterator[Row]:
    sides = [
        [{(figure.name, figure.pmu): figure for figure in figures} for figures in side]
        for side in (before, after)
    ]
    named = {key: figure for side in sides for run in side for key, figure in run.items()}
    for key, figure in named.items():
        first, second = (Sample([run.get(key) for run in side]) for side in sides)
        if first.values or second.values or figure.requested:
            yield _row(figure, first, second, design, confidence)


def compare_figures(
    before: RunFigures, after: RunFigures, design: Design, confidence: float
) -> list[Row]:
    """Time or throughput comes first."""
    groups = get_args(RowGroup)
    return sorted(_rows(before, after, design, confidence), key=lambda r: groups.index(r.group))
