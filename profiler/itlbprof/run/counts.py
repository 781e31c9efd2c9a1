"""What `perf stat` counted."""

from dataclasses import dataclass, field
from typing import Literal

# "hidden": the machine exposes no PMU. "not_counted": opened but never scheduled, or idle.
CountStatus = Literal["counted", "not_counted", "not_supported", "hidden", "denied"]


@dataclass
class Count:
    """One line of perf's output, summed over CPUs and intervals.

    An event that was measured in several groups has one Count for each.
    """

    event: str  # as perf printed it
    value: float | None  # already scaled for multiplexing; clocks are in milliseconds
    status: CountStatus = "counted"
    unit: str = ""
    running_share: float | None = None  # running time over enabled time
    running_ns: int | None = None
    relative_error: float | None = None  # of the mean, from `perf stat -r`
    pmu: str = ""  # where known
    role: str = ""  # where we chose the event
    group: int | None = None  # counts of one group ran at the same moments
    user_only: bool = False


@dataclass
class Interval:
    end_s: float  # since the window opened
    values: list[float | None]  # parallel to Counting.counts


@dataclass
class UserMetric:
    """From --define or --metrics-file. Stored so that `report` needs neither."""

    name: str
    formula: str
    unit: str = ""
    description: str = ""
    threshold: float | None = None


@dataclass
class Counting:
    counts: list[Count] = field(default_factory=list)
    intervals: list[Interval] = field(default_factory=list)
    repeats: int = 1  # the counts are means of this many runs, from `perf stat -r`
    may_count_idle: bool = False  # an import that may be of whole CPUs, whose clocks never stop
