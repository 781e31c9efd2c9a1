"""Combines the stakes of processes, of runs and of hosts."""

from collections.abc import Sequence
from dataclasses import fields, replace
from typing import Any, get_args

from itlbprof.analysis.fleet.runs import Stake, weakest
from itlbprof.analysis.verdict.judgement import Outcome

_CPU_COUNTS = ("busy_cpus", "movable_cpus", "ceiling_cpus")
_SHARES_OF_RUN = ("sample_share", "movable_share", "stall_share", "ceiling")
_FIGURES = tuple(each.name for each in fields(Stake) if each.name not in ("outcome", "evidence"))
_WORST_FIRST: tuple[Outcome, ...] = get_args(Outcome)


def _known(stakes: Sequence[Stake], name: str) -> list[float]:
    return [value for stake in stakes if (value := getattr(stake, name)) is not None]


def mean_of(stakes: Sequence[Stake]) -> Stake:
    """Each figure's mean over the stakes that have it."""
    means: dict[str, Any] = {
        name: sum(values) / len(values) for name in _FIGURES if (values := _known(stakes, name))
    }
    outcome = min((stake.outcome for stake in stakes), key=_WORST_FIRST.index)
    return Stake(outcome, **means, evidence=weakest(stake.evidence for stake in stakes))


def _mean_with_sums(stakes: Sequence[Stake], summed: Sequence[str]) -> Stake:
    if len(stakes) == 1:
        return stakes[0]
    sums: dict[str, Any] = {
        name: sum(values) for name in summed if (values := _known(stakes, name))
    }
    return replace(mean_of(stakes), **sums)


def over_hosts(stakes: Sequence[Stake]) -> Stake:
    return _mean_with_sums(stakes, _CPU_COUNTS)


def within_run(stakes: Sequence[Stake]) -> Stake:
    """For the JIT code of several processes."""
    return _mean_with_sums(stakes, _CPU_COUNTS + _SHARES_OF_RUN)
