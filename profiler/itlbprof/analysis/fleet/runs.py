"""Reduces one run to the few figures that a fleet's ranking needs."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

from itlbprof.analysis.profile.attribution import ProfileReport
from itlbprof.analysis.report import Report
from itlbprof.analysis.verdict.judgement import Outcome
from itlbprof.run.notice import Evidence

_WEAKEST_FIRST: tuple[Evidence, ...] = ("simulated", "approximated", "counted")


@dataclass(frozen=True)
class Stake:
    """What huge pages could change. A binary's shares are of the whole run that it is in."""

    outcome: Outcome  # the run's verdict, or the worst of several
    sample_share: float | None = None
    huge_share: float | None = None  # of its own samples
    movable_share: float | None = None  # on small pages that a huge one could replace
    hot_pages: float | None = None  # small pages that hold 90% of its samples
    stall_share: float | None = None
    walk_mpki: float | None = None
    ceiling: float | None = None  # stalled, and movable
    evidence: Evidence = "unavailable"  # of the three above
    busy_cpus: float | None = None
    movable_cpus: float | None = None
    ceiling_cpus: float | None = None


@dataclass(frozen=True)
class Binary:
    name: str
    build_id: str = ""
    path: str = ""


@dataclass(frozen=True)
class RunSummary:
    source: str
    host: str
    cpu: str
    stake: Stake
    figures: dict[str, float | None]  # for --fail-if
    unavailable: list[str]  # metrics that were asked for

    @property
    def outcome(self) -> Outcome:
        return self.stake.outcome


def weakest(labels: Iterable[Evidence]) -> Evidence:
    given = set(labels)
    return next((label for label in _WEAKEST_FIRST if label in given), "unavailable")


def _product(first: float | None, second: float | None) -> float | None:
    return None if first is None or second is None else first * second


def summarise_run(report: Report) -> RunSummary:
    run, metrics = report.run, report.metrics.metrics
    figures: dict[str, float | None] = {
        name: max((each.value or 0 for each in report.values_of(name)), default=None)
        for name in dict.fromkeys(metric.name for metric in metrics)
    }
    requested = dict.fromkeys(metric.name for metric in metrics if metric.requested)
    stake = _run_stake(report)
    figures |= report.simulation.figures if report.simulation else {}
    return RunSummary(
        source=run.target.source,
        host=run.machine.hostname or run.target.source,
        cpu=run.machine.cpu_name or run.machine.cpu_model,
        stake=stake,
        figures=figures | {"huge_share": stake.huge_share},
        unavailable=[name for name in requested if figures[name] is None],
    )


def _run_stake(report: Report) -> Stake:
    profile, verdict, busy_cpus = report.profile, report.verdict, _busy_cpus(report)
    walks = report.worst("itlb_mpki")
    labels = [walks.evidence] if walks else []
    labels += [verdict.evidence] if verdict.stall_share is not None else []
    movable_share = profile.movable_share if profile else None
    return Stake(
        outcome=verdict.outcome,
        huge_share=profile.huge_share if profile else None,
        movable_share=movable_share,
        hot_pages=report.footprint.coverages[0].pages[90] if report.footprint else None,
        stall_share=verdict.stall_share,
        walk_mpki=walks.value if walks else None,
        ceiling=verdict.ceiling,
        evidence=weakest(labels),
        busy_cpus=busy_cpus,
        movable_cpus=None
        if profile and profile.shows_misses
        else _product(busy_cpus, movable_share),
        ceiling_cpus=_product(busy_cpus, verdict.ceiling),
    )


def _busy_cpus(report: Report) -> float | None:
    run, profile = report.run, report.profile
    clocks = (count.value for count in run.counting.counts if count.event.startswith("task-clock"))
    milliseconds = next(clocks, None)
    if milliseconds is None or not run.elapsed_s:
        return None
    cpus = milliseconds / 1000 / run.elapsed_s
    if run.counting.may_count_idle:
        return None
    if run.target.kind != "system":
        return cpus
    # A CPU's clock runs while it idles, and only a timer's samples say for how long.
    return cpus * (1 - profile.idle_share) if profile and profile.meaning == "time" else None


def binary_stakes(report: Report, whole: Stake) -> Iterator[tuple[Binary, Stake]]:
    """No counter is per binary: the samples share the run's stalls out."""
    shared = replace(
        whole,
        walk_mpki=None,
        busy_cpus=None,
        evidence="unavailable" if whole.stall_share is None else "approximated",
    )
    if report.profile:
        if report.profile.idle_share < 1:
            yield from _sampled_binaries(report, report.profile, whole.busy_cpus, shared)
    elif (main := report.pages.main_object) and report.run.target.kind != "system":
        build_id = next((each.build_id for each in main.regions if each.build_id), "")
        yield Binary(main.name, build_id, main.path), shared  # it stands for the whole target


def _sampled_binaries(
    report: Report, profile: ProfileReport, busy_cpus: float | None, shared: Stake
) -> Iterator[tuple[Binary, Stake]]:
    footprints = report.footprint.objects if report.footprint else []
    hot_pages = {each.name: each.coverages[0].pages[90] for each in footprints}
    runtimes = {f"[JIT] tid {each.pid}": f"[JIT] {each.name}" for each in report.run.runtimes}
    working = 1 - profile.idle_share
    for code in profile.objects:
        if code.kind in ("file", "jit"):
            share, movable_share = code.share / working, code.movable_share / working
            ceiling = _product(shared.stall_share, movable_share)
            stake = replace(
                shared,
                sample_share=share,
                huge_share=code.huge_share,
                movable_share=movable_share,
                hot_pages=hot_pages.get(code.name),
                stall_share=_product(shared.stall_share, share),
                ceiling=ceiling,
                movable_cpus=None if profile.shows_misses else _product(busy_cpus, movable_share),
                ceiling_cpus=_product(busy_cpus, ceiling),
            )
            if code.kind == "jit":
                yield Binary(runtimes.get(code.name, "[JIT]")), stake
            else:
                yield Binary(code.name, code.build_id, code.path), stake
