"""Chooses the advice that fits a situation, and ranks it."""

import re
from dataclasses import dataclass
from typing import get_args

from itlbprof.analysis.verdict.advice_data import Effort, Rule, Stage, rules
from itlbprof.analysis.verdict.situation import Situation

_SMALLEST_SHARE = 0.03  # of the samples, for a remedy to be worth a mention
_EASE: dict[Effort, float] = {"none": 1.0, "restart": 0.9, "rebuild": 0.4}


@dataclass(frozen=True)
class Advice:
    key: str
    title: str
    why: str
    commands: list[str]
    caveat: str
    stage: Stage
    effort: Effort
    share: float | None  # of the samples that are in the code it acts on; None without samples


def version_key(version: str) -> tuple[int, ...]:
    """Its leading numbers: 6.8.0-45-generic is (6, 8, 0)."""
    match = re.match(r"\d{1,9}(\.\d{1,9})*", version)
    return tuple(map(int, match[0].split("."))) if match else ()


def _in_range(version: str, first: str, end: str = "") -> bool:
    """A version that is not known rules nothing out."""
    seen = version_key(version)
    return not seen or (version_key(first) <= seen and not (end and seen >= version_key(end)))


def _applies(rule: Rule, situation: Situation) -> bool:
    runtime, facts = situation.runtime, situation.facts
    return (
        (rule.stage != "remedy" or "worth-trying" in facts)
        and (not rule.runtimes or runtime.name in rule.runtimes)
        and facts.issuperset(rule.needs)
        and facts.isdisjoint(rule.unless)
        and _in_range(runtime.version, rule.from_version, rule.before_version)
        and _in_range(situation.kernel, rule.from_kernel)
        and version_key(runtime.glibc) >= version_key(rule.from_glibc)
        and (not rule.moves or situation.shares[rule.moves] >= _SMALLEST_SHARE)
    )


def _rank(rule: Rule, situation: Situation) -> tuple[int, float]:
    """Remedies go by how much of the profile they reach, and how easily, to the nearest 5%."""
    worth = situation.shares[rule.moves] * _EASE[rule.effort] if rule.stage == "remedy" else 0
    return get_args(Stage).index(rule.stage), -round(20 * worth)


def _filled(rule: Rule, situation: Situation) -> Advice:
    def fill(text: str) -> str:
        return text.format_map(situation.words).strip()

    measured = rule.stage == "remedy" and "sampled" in situation.facts
    return Advice(
        rule.key,
        fill(rule.title),
        fill(rule.why),
        list(map(fill, rule.commands)),
        fill(rule.caveat),
        rule.stage,
        rule.effort,
        situation.shares[rule.moves] if measured else None,
    )


def advise(situation: Situation) -> list[Advice]:
    fitting = [rule for rule in rules() if _applies(rule, situation)]
    fitting.sort(key=lambda rule: _rank(rule, situation))
    return [_filled(rule, situation) for rule in fitting]
