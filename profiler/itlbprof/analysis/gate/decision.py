"""Decides --fail-if and --strict. What cannot be checked does not pass."""

import difflib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from itlbprof.analysis.gate.conditions import OPERATORS, Clause, parse_condition
from itlbprof.analysis.gate.readings import Reading, Subject, subjects_of
from itlbprof.wording import number

_SUFFIXES = (".before", ".after", ".ratio", ".low", ".high")
_MOST_FAILURES = 20


@dataclass(frozen=True)
class _Outcome:
    holds: bool
    is_known: bool
    words: str


def check_conditions(conditions: Sequence[str]) -> None:
    for condition in conditions:
        parse_condition(condition)


def _without_suffix(name: str) -> str:
    return name.rpartition(".")[0] if name.endswith(_SUFFIXES) else name


def condition_names(conditions: Sequence[str]) -> list[str]:
    """The figures that the conditions are about, so that they can be measured."""
    clauses = (each for text in conditions for part in parse_condition(text) for each in part)
    return list(dict.fromkeys(_without_suffix(clause.name) for clause in clauses))


def _unknown(name: str, subject: Subject) -> _Outcome:
    known = [each.name for each in subject.readings if each.value is not None]
    nearest = difflib.get_close_matches(name, known, 1, 0.75)
    hint = f"; did you mean {nearest[0]}?" if nearest else ""
    return _Outcome(False, False, f"this result has no {name}{hint}")


def _test(clause: Clause, reading: Reading) -> _Outcome:
    if reading.value is None:
        return _Outcome(False, False, f"{reading.label} is unavailable: {reading.reason}")
    limit, value = clause.limit, reading.value
    if isinstance(value, str) or isinstance(limit, str):
        if limit not in reading.choices:
            return _Outcome(False, False, f"here {reading.label} is {' or '.join(reading.choices)}")
        return _Outcome(
            OPERATORS[clause.operator](value, limit), True, f"{reading.label} is {value}"
        )
    if clause.is_percent and reading.unit != "%":
        if reading.unit != "share":
            return _Outcome(False, False, f"{reading.label} is not a percentage")
        limit /= 100
    evidence = "" if reading.evidence == "counted" else f" ({reading.evidence})"
    words = f"{reading.label} is {number(value, 4)}{evidence}"
    return _Outcome(OPERATORS[clause.operator](value, limit), True, words)


def _outcome(clause: Clause, subject: Subject) -> _Outcome:
    """On a CPU with several core types, one of them is enough."""
    readings = [each for each in subject.readings if each.name.lower() == clause.name.lower()]
    outcomes = [_test(clause, each) for each in readings] or [_unknown(clause.name, subject)]
    return min(outcomes, key=lambda each: (not each.holds, each.is_known))


def _failure(condition: str, subject: Subject) -> str:
    parts = [[_outcome(clause, subject) for clause in part] for part in parse_condition(condition)]
    for part in parts:
        if all(each.holds for each in part):
            return f"'{condition}' holds: {', '.join(each.words for each in part)}"
    doubts = [each.words for part in parts for each in part if not each.is_known]
    if doubts or subject.fault:
        return f"'{condition}' cannot be checked: {subject.fault or doubts[0]}"
    return ""


def _strict_failures(subject: Subject) -> Iterator[str]:
    if subject.fault:
        yield f"--strict: {subject.fault}"
    for reading in subject.readings:
        if reading.requested and reading.value is None:
            yield f"--strict: {reading.label} is unavailable: {reading.reason}"


def gate_failures(result: object, conditions: Sequence[str], strict: bool) -> list[str]:
    failures = []
    for subject in subjects_of(result):
        found = [_failure(condition, subject) for condition in conditions]
        found += _strict_failures(subject) if strict else []
        failures += [f"{subject.name}: {each}" if subject.name else each for each in found if each]
    if len(failures) > _MOST_FAILURES:
        failures[_MOST_FAILURES:] = [f"and {len(failures) - _MOST_FAILURES:,} more"]
    return failures
