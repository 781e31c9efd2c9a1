"""Arithmetic over event names. A formula is parsed by a small grammar, and never executed."""

import math
import operator
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from itlbprof.errors import LimitError, UsageError
from itlbprof.limits import FORMULA_CHARACTERS, FORMULA_DEPTH
from itlbprof.wording import printable

_SYNTAX = "numbers, event names, {any perf event}, + - * /, parentheses, min(a, b) and max(a, b)"
_TOKEN = re.compile(
    r"""\s*(?:(?P<number>(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?(?![\w.]))
    |(?P<name>[A-Za-z]\w*(?:(?:[-.=]|::?)\w+)*)
    |(?P<quoted>\{[^{}\s]+\})
    |(?P<symbol>[-+*/(),]))""",
    re.VERBOSE | re.ASCII,
)
_OPERATIONS: dict[str, Callable[[float, float], float]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
    "min": min,
    "max": max,
}
_MOST_HYPHENS = 4  # in any of perf's event names


class Token(NamedTuple):
    kind: str  # number, name or symbol
    text: str
    start: int
    end: int


@dataclass(frozen=True)
class Formula:
    text: str
    steps: tuple[Token, ...]  # in postfix order

    @cached_property
    def names(self) -> tuple[str, ...]:
        """In order of first appearance."""
        return tuple(dict.fromkeys(step.text for step in self.steps if step.kind == "name"))

    def evaluate(self, values: Mapping[str, float]) -> float | None:
        """None on a division by zero or an overflow."""
        stack: list[float] = []
        for kind, text, _, _ in self.steps:
            if kind != "symbol":
                stack.append(float(text) if kind == "number" else values[text])
            elif text == "/" and stack[-1] == 0:
                return None
            else:
                stack[-2:] = [_OPERATIONS[text](*stack[-2:])]
            if not math.isfinite(stack[-1]):
                return None
        return stack[0] + 0.0  # never a negative zero

    def spelled(self, replacements: Mapping[str, str]) -> str:
        """The text, with some of its names replaced."""
        text = self.text
        for step in reversed(self.steps):
            if step.kind == "name" and step.text in replacements:
                text = text[: step.start] + replacements[step.text] + text[step.end :]
        return text


def _known_prefix(word: str, is_known: Callable[[str], bool]) -> str:
    """`page-faults` is a name, but `cycles-stall` starts with one, and then subtracts."""
    parts = word.split("-", _MOST_HYPHENS + 1)
    for length in range(min(len(parts), _MOST_HYPHENS + 1), 0, -1):
        prefix = "-".join(parts[:length])
        if is_known(prefix):
            return prefix
    return word


class _Parser:
    def __init__(self, text: str, is_known: Callable[[str], bool]) -> None:
        self.text = text
        self.steps: list[Token] = []
        self._is_known = is_known
        self._next = self._token_at(0)

    def _refusal(self, position: int) -> UsageError:
        rest = printable(self.text[position:].strip()[:30])
        problem = f"cannot be read from '{rest}' on" if rest else "ends too early"
        return UsageError(f"the formula '{printable(self.text[:200])}' {problem}", _SYNTAX)

    def _token_at(self, position: int) -> Token:
        if position == len(self.text):
            return Token("end", "", position, position)
        match = _TOKEN.match(self.text, position)
        if not match or not match.lastgroup:
            raise self._refusal(position)
        kind = match.lastgroup
        text, start = match[kind], match.start(kind)
        if kind == "quoted":
            return Token("name", text[1:-1], start, match.end())
        if kind == "name" and "-" in text:
            text = _known_prefix(text, self._is_known)
        return Token(kind, text, start, start + len(text))

    def _advance(self) -> Token:
        taken, self._next = self._next, self._token_at(self._next.end)
        return taken

    def _take(self, *symbols: str) -> Token | None:
        return (
            self._advance() if self._next.kind == "symbol" and self._next.text in symbols else None
        )

    def _expect(self, symbol: str) -> None:
        if not self._take(symbol):
            raise self._refusal(self._next.start)

    def parse(self) -> None:
        self._sum(0)
        if self._next.kind != "end":
            raise self._refusal(self._next.start)

    def _sum(self, depth: int) -> None:
        self._product(depth)
        while operation := self._take("+", "-"):
            self._product(depth)
            self.steps.append(operation)

    def _product(self, depth: int) -> None:
        self._factor(depth)
        while operation := self._take("*", "/"):
            self._factor(depth)
            self.steps.append(operation)

    def _factor(self, depth: int) -> None:
        if depth > FORMULA_DEPTH:
            raise LimitError("a formula is nested too deeply", f"at most {FORMULA_DEPTH} levels")
        if sign := self._take("-", "+"):
            self.steps.append(sign._replace(kind="number", text="0"))
            self._factor(depth + 1)
            self.steps.append(sign)
        elif self._take("("):
            self._sum(depth + 1)
            self._expect(")")
        elif self._next.kind not in ("name", "number"):
            raise self._refusal(self._next.start)
        elif (operand := self._advance()).text in ("min", "max") and self._take("("):
            self._arguments(operand._replace(kind="symbol"), depth + 1)
        else:
            self.steps.append(operand)

    def _arguments(self, function: Token, depth: int) -> None:
        self._sum(depth)
        while self._take(","):
            self._sum(depth)
            self.steps.append(function)
        self._expect(")")


def parse_formula(text: str, is_known: Callable[[str], bool]) -> Formula:
    """`is_known` tells where a name that is followed by a hyphen ends."""
    if len(text) > FORMULA_CHARACTERS:
        raise LimitError(
            f"a formula has {len(text):,} characters", f"at most {FORMULA_CHARACTERS:,}"
        )
    parser = _Parser(text.strip(), is_known)
    parser.parse()
    return Formula(parser.text, tuple(parser.steps))
