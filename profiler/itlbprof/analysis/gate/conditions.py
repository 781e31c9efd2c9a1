"""Reads a --fail-if condition: comparisons of a name with a value, joined by `and` and `or`."""

import operator
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from itlbprof import limits
from itlbprof.errors import UsageError

OPERATORS: dict[str, Callable[[Any, Any], bool]] = {
    ">": operator.gt,
    ">=": operator.ge,
    "<": operator.lt,
    "<=": operator.le,
    "==": operator.eq,
    "!=": operator.ne,
}
WORDS = {
    "verdict": (
        *("faster", "slower", "inconclusive", "invalid"),
        *("problem", "likely", "cannot_tell", "unlikely", "not_your_problem"),
    ),
    "misses": ("fell", "rose", "unchanged", "unclear"),
}
_MIRRORED = str.maketrans("<>", "><")
# A name may be an event, such as cpu/event=0x85,umask=0x0e/.
_CLAUSE = re.compile(r"(?P<left>[^\s<>]+?) ?(?P<operator>[<>]=?|[=!]=) ?(?P<right>[^\s<>]+(?: %)?)")
_NUMBER = re.compile(r"[-+]?(?:\d[\d_]*\.?\d*|\.\d+)(?:[eE][-+]?\d{1,2})?")
_NAME = re.compile(r"[A-Za-z_][\w.:@/=,-]*")


@dataclass(frozen=True)
class Clause:
    name: str
    operator: str
    limit: float | str
    is_percent: bool = False


def _refusal(condition: str, why: str) -> UsageError:
    return UsageError(
        f"--fail-if {condition[:200]!r} {why}",
        "a name, one of > >= < <= == !=, and a value; `and` and `or` join several",
        "--fail-if 'itlb_stalls > 5', in quotes, so that the shell leaves > and < alone",
    )


def _clause(text: str, condition: str) -> Clause:
    if not (match := _CLAUSE.fullmatch(text)):
        raise _refusal(condition, "is not a condition")
    name, sign, value = match.groups()
    if not _NAME.fullmatch(name):
        name, sign, value = value, sign.translate(_MIRRORED), name
    if not _NAME.fullmatch(name):
        raise _refusal(condition, "names no figure")
    if words := WORDS.get(name.lower()):
        word = value.strip("'\"").lower()
        if word not in words or sign not in ("==", "!="):
            raise _refusal(condition, f"needs == or != and one of: {', '.join(words)}")
        return Clause(name.lower(), sign, word)
    digits = value.removesuffix("%").strip()
    if not _NUMBER.fullmatch(digits):
        raise _refusal(condition, f"compares with {value}, which is not a number")
    clause = Clause(name, sign, float(digits.replace("_", "")), value.endswith("%"))
    is_share = re.fullmatch(r"huge_\w*share(\.before|\.after)?", name.lower())
    if is_share and not clause.is_percent and float(clause.limit) > 1:
        raise _refusal(condition, f"compares a share from 0 to 1 with {digits}; write {digits}%")
    return clause


def parse_condition(condition: str) -> list[list[Clause]]:
    """It holds if all the clauses of any one list do."""
    if len(condition) > limits.FORMULA_CHARACTERS:
        raise _refusal(condition, f"is longer than {limits.FORMULA_CHARACTERS:,} characters")
    return [
        [_clause(text, condition) for text in alternative.split(" and ")]
        for alternative in " ".join(condition.split()).split(" or ")
    ]
