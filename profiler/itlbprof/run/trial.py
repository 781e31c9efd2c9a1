"""A run's place in an experiment."""

from dataclasses import dataclass, field
from typing import Literal

IntendedPages = Literal["small", "huge", ""]


@dataclass
class Trial:
    experiment: str  # a random identifier, shared by all runs of one experiment
    arm: str
    round: int  # runs of one round were made back to back, in random order; 0 is not timed
    candidates: int = 1  # how many arms the experiment compares with its baseline
    intended_pages: IntendedPages = ""
    lower_is_better: bool | None = None  # of the score, where the user said so
    remap_s: float | None = None  # the wall time that moving code at start-up added
    copied_bytes: int | None = None  # private copies of code, in the process with the most
    ready_s: float | None = None  # from starting a server until --ready succeeded
    obstacles: list[str] = field(default_factory=list)  # why code stayed on small pages
    failure: str = ""  # why the run cannot be used
    position: int | None = None  # how many runs of its round came before it
