"""Reads metrics/advice. docs/verdict.md describes the keys."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from typing import Any, Literal

from itlbprof.engine.schema import parse_toml

Stage = Literal["prepare", "remedy", "verify"]
Effort = Literal["none", "restart", "rebuild"]

_ADVICE_FILES = ("steps", "runtimes", "native")  # earlier ones win a tie


@dataclass(frozen=True)
class Rule:
    """One piece of advice, and when it applies."""

    key: str
    title: str
    why: str
    commands: Sequence[str]
    confirmed: str
    caveat: str = ""
    stage: Stage = "remedy"
    effort: Effort = "none"
    moves: str = ""  # the part of the code that it acts on
    runtimes: Sequence[str] = ()
    needs: Sequence[str] = ()
    unless: Sequence[str] = ()
    from_version: str = ""
    before_version: str = ""
    from_kernel: str = ""
    from_glibc: str = ""


@cache
def read_advice_file(name: str) -> dict[str, Any]:
    path = files("itlbprof.metrics") / "advice" / f"{name}.toml"
    return parse_toml(path.read_text("utf-8"), f"advice/{name}.toml")


def rules() -> list[Rule]:
    return [Rule(**table) for name in _ADVICE_FILES for table in read_advice_file(name)["advice"]]
