"""The names that a condition may use on each kind of result."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import get_args

from itlbprof.analysis.comparison import records as comparison_records
from itlbprof.analysis.comparison.records import Comparison, ComparisonReport, Row
from itlbprof.analysis.figures import HUGE_SHARE, HUGE_TEXT_SHARE, Figure, figures_of, metric_figure
from itlbprof.analysis.fleet.ranking import FleetReport
from itlbprof.analysis.metrics.evaluation import evaluate_metrics
from itlbprof.analysis.metrics.reasons import OTHER_CORE_TYPE
from itlbprof.analysis.pages.objects import PagesReport
from itlbprof.analysis.report import Report
from itlbprof.analysis.simulation import QUANTITIES
from itlbprof.analysis.verdict.judgement import Outcome
from itlbprof.engine.definitions import ALL, definitions

_SIMULATED_ALIASES = {f"simulated_{each}_4k": each for each in QUANTITIES}


@dataclass(frozen=True)
class Reading:
    name: str
    value: float | str | None
    reason: str = ""  # why there is no value
    unit: str = ""
    evidence: str = "counted"
    pmu: str = ""
    requested: bool = False
    choices: Sequence[str] = ()  # of a value that is a word

    @property
    def label(self) -> str:
        return f"{self.name}[{self.pmu}]" if self.pmu else self.name


@dataclass(frozen=True)
class Subject:
    readings: list[Reading]
    name: str = ""
    fault: str = ""  # why nothing about it can pass


def _with_aliases(readings: Sequence[Reading]) -> list[Reading]:
    """On a simulated run, `walks` means the walks on 4K pages."""
    aliases = []
    for reading in readings:
        stem, dot, suffix = reading.name.partition(".")
        if stem in _SIMULATED_ALIASES:
            aliases.append(replace(reading, name=_SIMULATED_ALIASES[stem] + dot + suffix))
    return [*readings, *aliases]


def _of_figures(figures: Sequence[Figure]) -> list[Reading]:
    """A core type on which the target never ran is no gap in the evidence."""
    answered = {each.name for each in figures if each.value is not None}
    return [
        Reading(f.name, f.value, f.reason, f.unit, f.evidence, f.pmu, f.requested)
        for f in figures
        if not (f.name in answered and f.value is None and f.reason == OTHER_CORE_TYPE)
    ]


def _incomplete(*reports: Report) -> str:
    whole = all(each.simulation.is_complete for each in reports if each.simulation)
    return "" if whole else "the simulated counts are incomplete"


def _of_report(report: Report) -> Subject:
    figures = figures_of(report)
    shown = {each.name for each in figures}
    unasked = evaluate_metrics(replace(report.run, metric_names=[ALL])).metrics
    figures += [metric_figure(each) for each in unasked if each.name not in shown]
    outcome = Reading("verdict", report.verdict.outcome, choices=get_args(Outcome))
    return Subject([*_with_aliases(_of_figures(figures)), outcome], fault=_incomplete(report))


def _of_row(row: Row, prefix: str) -> Iterator[Reading]:
    low, high = row.ci or (None, None)
    sides = (("before", row.before), ("after", row.after))
    for part, value in sides:
        reason = f"the {part} side has no value"
        yield Reading(prefix + part, value, reason, row.unit, row.evidence, row.pmu, row.requested)
    for part, value in (("ratio", row.ratio), ("low", low), ("high", high)):
        reason = (
            "a side has no value, or before is 0" if row.ratio is None else "it has no interval"
        )
        yield Reading(prefix + part, value, reason, evidence=row.evidence, pmu=row.pmu)


def _of_comparison(comparison: Comparison, name: str) -> Subject:
    misses = None if comparison.misses == "unavailable" else comparison.misses
    readings = [
        Reading("verdict", comparison.verdict, choices=get_args(comparison_records.Verdict)),
        Reading(
            "misses", misses, "no count of them", choices=get_args(comparison_records.MissTrend)
        ),
    ]
    for row in comparison.rows:
        _, after, *_ = parts = list(_of_row(row, f"{row.name}."))
        readings += [*parts, replace(after, name=row.name, requested=False)]
    if comparison.deciding:
        readings += [replace(each, requested=False) for each in _of_row(comparison.deciding, "")]
    fault = "the comparison is invalid" if comparison.verdict == "invalid" else ""
    fault = fault or _incomplete(comparison.baseline.report, comparison.candidate.report)
    return Subject(_with_aliases(readings), name, fault)


def _of_pages(report: PagesReport) -> Subject:
    reason = "no code was found"
    readings = [
        Reading(name, report.huge_share, reason, "share") for name in (HUGE_SHARE, HUGE_TEXT_SHARE)
    ]
    readings += [
        Reading(name, getattr(report, name) if report.objects else None, reason)
        for name in ("text_bytes", "huge_bytes", "movable_bytes")
    ]
    unread = any(notice.code == "pages_denied" for notice in report.warnings)
    return Subject(readings, fault="some processes' pages could not be read" if unread else "")


def _of_fleet(report: FleetReport) -> Iterator[Subject]:
    units = {name: metric.unit for name, metric in definitions().metrics.items()}
    units[HUGE_SHARE] = "share"
    reason = "`report` on this run alone says why"
    for run in report.runs:
        readings = [
            Reading(name, value, reason, units.get(name, ""), requested=name in run.unavailable)
            for name, value in run.figures.items()
        ]
        readings.append(Reading("verdict", run.outcome, choices=get_args(Outcome)))
        yield Subject(_with_aliases(readings), run.source or run.host)
    if any(notice.code == "unreadable_input" for notice in report.warnings):
        yield Subject([], fault="an input could not be read")


def subjects_of(result: object) -> list[Subject]:
    if isinstance(result, ComparisonReport):
        several = len(result.comparisons) > 1
        return [_of_comparison(each, each.candidate.name * several) for each in result.comparisons]
    if isinstance(result, Report):
        return [_of_report(result)]
    if isinstance(result, PagesReport):
        return [_of_pages(result)]
    assert isinstance(result, FleetReport)
    return list(_of_fleet(result))
