"""Reasons why a difference between two sides may not be the change that was made."""

import statistics
from collections.abc import Callable, Iterator, Sequence

from itlbprof.analysis.comparison.order import may_have_taken_turns, order_of
from itlbprof.analysis.comparison.pages import page_size_changed
from itlbprof.analysis.comparison.records import Arm, Comparison, Row, Settings
from itlbprof.analysis.comparison.speed import signed_change
from itlbprof.analysis.figures import ELAPSED, times_its_work, window_s
from itlbprof.analysis.report import Report
from itlbprof.run.notice import Notice
from itlbprof.run.records import Run
from itlbprof.wording import number, plural

_SAME_DURATION = 0.05
_USUAL_OUTLIERS = 0.01


def _scope(run: Run) -> str:
    counted = [count for count in run.counting.counts if count.value is not None]
    if not counted:
        return ""
    return "user space only" if any(count.user_only for count in counted) else "user and kernel"


def _model_shape(run: Run) -> str:
    return "; ".join(f"{each.first_level}, {each.second_level}" for each in run.simulations[:1])


_MUST_MATCH: tuple[tuple[str, str, Callable[[Run], object]], ...] = (
    ("cpu_differs", "CPU", lambda run: run.machine.cpu_model),
    ("cpu_differs", "CPU", lambda run: run.machine.cpu_id),
    ("cpu_differs", "CPU table", lambda run: run.machine.cpu_name),
    ("cpu_differs", "number of CPUs", lambda run: run.machine.cpu_count),
    ("kernel_differs", "kernel", lambda run: run.machine.kernel),
    ("host_differs", "host", lambda run: run.machine.hostname),
    ("evidence_differs", "scope of the counts", _scope),
    ("evidence_differs", "method", lambda run: "simulated" if run.simulations else "measured"),
    ("model_differs", "simulated TLB", _model_shape),
    ("score_differs", "pattern of the score", lambda run: run.score_pattern),
)


def _differences(runs: Sequence[Run]) -> Iterator[Notice]:
    said = set()
    for code, what, read in _MUST_MATCH:
        values = list(dict.fromkeys(str(value) for run in runs if (value := read(run))))
        if len(values) > 1 and code not in said:
            said.add(code)
            yield Notice(code, f"The {what} differs between the runs: {' and '.join(values[:4])}.")


def _evidence_labels(report: Report) -> dict[str, str]:
    labels: dict[str, str] = {each.name: each.evidence for each in report.metrics.metrics}
    return labels | ({"the samples": f"of {report.profile.share_of}"} if report.profile else {})


def _evidence(comparison: Comparison) -> Iterator[Notice]:
    before = _evidence_labels(comparison.baseline.report)
    after = _evidence_labels(comparison.candidate.report)
    differing = [
        f"{name} ({label}, then {after[name]})"
        for name, label in before.items()
        if after.get(name, label) != label
    ]
    differing += [
        f"{row.label} ({'after' if row.before is None else 'before'} only)"
        for row in comparison.rows
        if (row.before is None) != (row.after is None)
        and row.group in ("speed", "misses")
        and not (row.name in before and row.name in after)
    ]
    if differing:
        yield Notice("evidence_differs", f"The evidence differs for {', '.join(differing[:6])}.")


def _duration(arms: Sequence[Arm]) -> Iterator[Notice]:
    if all(times_its_work(run) and not run.target.load for arm in arms for run in arm.runs):
        return  # the duration is the result
    lengths = [list(filter(None, map(window_s, arm.runs))) for arm in arms]
    if not all(lengths):
        return
    before, after = map(statistics.median, lengths)
    if abs(after / before - 1) > _SAME_DURATION:
        yield Notice(
            "duration_differs",
            f"The durations differ: {number(before)} s before and {number(after)} s after. "
            "Read the rates and shares, not the totals.",
        )


def _pages(comparison: Comparison, runs: Sequence[Run]) -> Iterator[Notice]:
    if comparison.pages_verified is not None or any(run.simulations for run in runs):
        return
    changed = page_size_changed(comparison)
    if changed is None:
        yield Notice(
            "page_size_unknown",
            "The inputs do not both say which pages the code was on, so a change of page size "
            "is not verified.",
        )
    elif not changed:
        yield Notice(
            "page_size_unchanged",
            "The page size did not change: any difference has another cause.",
        )


def _in_sequence(comparison: Comparison, before: Arm, after: Arm) -> bool:
    if len(before.runs) == len(after.runs) == 1:
        return not comparison.paired
    return order_of(before, after) == "sequence"


def _order(comparison: Comparison, before: Arm, after: Arm, settings: Settings) -> Iterator[Notice]:
    runs = before.runs + after.runs
    if any(run.simulations for run in runs):
        return
    in_sequence = _in_sequence(comparison, before, after)
    if settings.paired and len(runs) > 2 and in_sequence and not settings.independent:
        yield Notice(
            "not_paired",
            "--paired was left aside: by their start times, all runs of one side came before the "
            "other's. Add --independent to pair them all the same.",
        )
    if in_sequence or comparison.design in ("sequence", "unknown"):
        repeated = len(runs) > 2 or any(run.counting.repeats > 1 for run in runs)
        sides = "Two sets of runs" if repeated else "Two windows"
        doubt = "" if in_sequence else " No start times show that these were shuffled."
        yield Notice(
            "not_interleaved",
            f"{sides} in sequence are weaker evidence than `experiment`: the load or the "
            f"machine may have changed in between.{doubt}",
        )


def _rhythm(comparison: Comparison, before: Arm, after: Arm) -> Iterator[Notice]:
    """No interval can allow for this: the rhythm and the change leave the same numbers."""
    in_turn = comparison.design in ("unshuffled_pairs", "independent")
    if in_turn and comparison.verdict != "inconclusive" and may_have_taken_turns(before, after):
        yield Notice(
            "fixed_order",
            "Nothing shows that the order of the sides varied. If they took turns, a rhythm of the "
            "machine can favour one, as when new processes land on two CPUs in turn. Toss a coin "
            "for each pair, or use `experiment`.",
        )


def _how_to_settle(comparison: Comparison, row: Row, before: Arm, after: Arm) -> str:
    if comparison.paired and all(run.trial for run in before.runs + after.runs):
        return "By chance, one arm ran first in every round. Use more --runs."
    if row.method == "reported":
        return "To settle it, use `experiment`, or keep each repeat: `perf stat -r N --table`."
    if _in_sequence(comparison, before, after):
        return "To settle it, use `experiment`."
    return (
        "To settle it, use `experiment`. If the runs of the two sides were shuffled in time, add "
        "--independent."
    )


def _drift(comparison: Comparison, before: Arm, after: Arm) -> Iterator[Notice]:
    if (row := comparison.deciding) and row.independent_ci and row.may_be_drift:
        low, high = map(signed_change, row.independent_ci)
        advice = _how_to_settle(comparison, row, before, after)
        yield Notice(
            "drift_not_ruled_out",
            "A slow drift of the machine could explain this change, and the interval allows for "
            f"one. Without that, it would be {low} to {high}. {advice}",
        )


def _doubts_about(row: Row | None, runs: Sequence[Run]) -> Iterator[Notice]:
    if row is None:
        return
    if row.name == ELAPSED and any(run.target.load for run in runs):
        yield Notice(
            "load_timed",
            "The wall time is the load's. That measures speed only if the load does a fixed "
            "amount of work; if it runs for a set time, use --score.",
        )
    summaries = list(filter(None, (row.before_summary, row.after_summary)))
    outliers = sum(len(each.outliers) for each in summaries)
    if outliers > _USUAL_OUTLIERS * sum(len(each.values) for each in summaries):
        yield Notice(
            "outliers",
            f"{row.name} has {plural(outliers, 'outlier')}, kept in the mean and the interval. "
            "Other work on the machine may have disturbed the measurement.",
        )


def comparison_warnings(
    comparison: Comparison, before: Arm, after: Arm, settings: Settings, named: bool
) -> Iterator[Notice]:
    """`named` says which candidate a warning is about."""
    runs = before.runs + after.runs
    notices = [*_differences(runs), *_evidence(comparison)]
    by_time = {(run.started, run.elapsed_s): run for run in before.runs}
    if any(by_time.get((run.started, run.elapsed_s)) == run for run in after.runs):
        notices.append(Notice("same_run", "The same run is on both sides."))
    if comparison.verdict != "invalid":
        notices += [*_duration([before, after]), *_pages(comparison, runs)]
        notices += _order(comparison, before, after, settings)
        if not settings.independent and not any(run.trial for run in runs):
            notices += _rhythm(comparison, before, after)
        notices += _drift(comparison, before, after)
        notices += _doubts_about(comparison.deciding, runs)
    for notice in notices:
        yield Notice(notice.code, f"{after.name}: {notice.text}") if named else notice
