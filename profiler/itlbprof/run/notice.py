"""Doubts about a result, and the labels that say how a figure was obtained."""

from dataclasses import dataclass
from typing import Literal

Evidence = Literal["counted", "approximated", "simulated", "unavailable"]


@dataclass(frozen=True)
class Notice:
    """A warning. `code` is a stable snake_case name that scripts may match."""

    code: str
    text: str
