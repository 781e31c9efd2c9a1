"""Ranks hosts and binaries by where huge pages would pay most. Holds one run at a time."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeVar

from itlbprof.analysis.fleet.runs import Binary, RunSummary, Stake, binary_stakes, summarise_run
from itlbprof.analysis.fleet.sums import mean_of, over_hosts, within_run
from itlbprof.analysis.report import analyse
from itlbprof.run.notice import Notice
from itlbprof.run.records import Run
from itlbprof.wording import plural

WORTHWHILE_CEILING = 0.01
CLEARED = ("unlikely", "not_your_problem")
_PAGES_THAT_FIT = 64  # in the first-level TLB of a typical server core


@dataclass(frozen=True)
class HostRow:
    name: str
    cpu: str
    runs: int
    source: str  # the run to open first
    stake: Stake  # the mean of its runs


@dataclass(frozen=True)
class BinaryRow:
    binary: Binary
    hosts: int
    runs: int
    stake: Stake  # CPUs are summed over hosts, and the rest is their mean


@dataclass(frozen=True)
class FleetReport:
    hosts: list[HostRow]  # most to win first
    binaries: list[BinaryRow]
    runs: list[RunSummary]  # in the order given
    warnings: list[Notice]


Row = TypeVar("Row", HostRow, BinaryRow, RunSummary)


class _Binaries:
    """One build id is one binary, wherever it is installed. Without one, the path decides."""

    def __init__(self) -> None:
        self._first_seen: dict[Binary, Binary] = {}
        self._stakes: dict[Binary, dict[str, list[Stake]]] = defaultdict(lambda: defaultdict(list))

    def add_run(self, host: str, found: Iterable[tuple[Binary, Stake]]) -> None:
        parts = defaultdict(list)
        for binary, stake in found:
            identity = Binary("", binary.build_id) if binary.build_id else binary
            parts[self._first_seen.setdefault(identity, binary)].append(stake)
        for binary, stakes in parts.items():
            self._stakes[binary][host].append(within_run(stakes))

    def rows(self) -> list[BinaryRow]:
        return [
            BinaryRow(
                binary,
                hosts=len(by_host),
                runs=sum(map(len, by_host.values())),
                stake=over_hosts(list(map(mean_of, by_host.values()))),
            )
            for binary, by_host in self._stakes.items()
        ]


def survey_fleet(runs: Iterable[Run | Notice]) -> FleetReport:
    """A Notice stands for an input that could not be read."""
    summaries: list[RunSummary] = []
    unreadable: list[Notice] = []
    doubts: dict[str, list[tuple[str, str]]] = defaultdict(list)
    binaries = _Binaries()
    for run in runs:
        if isinstance(run, Notice):
            unreadable.append(run)
            continue
        report = analyse(run)
        summary = summarise_run(report)
        summaries.append(summary)
        binaries.add_run(summary.host, binary_stakes(report, summary.stake))
        for code, text in {each.code: each.text for each in report.warnings}.items():
            doubts[code].append((summary.source, text))
    warnings = unreadable + [_one_for_all(code, found) for code, found in doubts.items()]
    return FleetReport(
        _ranked(list(_hosts(summaries))), _ranked(binaries.rows()), summaries, warnings
    )


def _one_for_all(code: str, found: Sequence[tuple[str, str]]) -> Notice:
    source, text = found[0]
    others = f" and {plural(len(found) - 1, 'other run')}" if len(found) > 1 else ""
    return Notice(code, f"In {source}{others}: {text}")


def _hosts(summaries: Sequence[RunSummary]) -> Iterator[HostRow]:
    by_host = defaultdict(list)
    for summary in summaries:
        by_host[summary.host].append(summary)
    for host, runs in by_host.items():
        first, stake = _ranked(runs)[0], mean_of([run.stake for run in runs])
        yield HostRow(host, first.cpu, len(runs), first.source, stake)


def _ranked(rows: Sequence[Row]) -> list[Row]:
    # CPUs and shares cannot be compared, so one row without CPUs ranks all by share.
    by_cpus = all(row.stake.ceiling_cpus is not None for row in rows if row.stake.ceiling)
    return sorted(rows, key=lambda row: _promise(row.stake, by_cpus), reverse=True)


def _promise(stake: Stake, by_cpus: bool) -> tuple[float, ...]:
    """A counted gain, then code whose stalls are not known, then what is known to gain little."""
    if stake.ceiling is not None:
        tier = 2 if stake.ceiling >= WORTHWHILE_CEILING else 0
        cpus = stake.ceiling_cpus if by_cpus else None
        return tier, cpus or 0, stake.ceiling, stake.stall_share or 0
    spread = bool(stake.movable_share) and (stake.hot_pages or 0) > _PAGES_THAT_FIT
    clues = (stake.walk_mpki, spread, stake.movable_cpus, stake.movable_share, stake.hot_pages)
    if stake.outcome in CLEARED:
        return (0,)
    return 1, *(clue or 0 for clue in clues)
