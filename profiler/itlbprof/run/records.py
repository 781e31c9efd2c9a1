"""A Run: the raw facts of one measurement.

The run file stores every field by name. A new field needs a default, and a released one
is never renamed or removed without a migration in `run.file`.
"""

from dataclasses import dataclass, field

from itlbprof.run.counts import Counting, UserMetric
from itlbprof.run.machine import Machine
from itlbprof.run.notice import Notice
from itlbprof.run.pages import PageSurvey
from itlbprof.run.runtime import Runtime
from itlbprof.run.samples import Samples
from itlbprof.run.simulation import ForecastBasis, Simulation
from itlbprof.run.target import Target
from itlbprof.run.trial import Trial


@dataclass
class Run:
    machine: Machine = field(default_factory=Machine)
    target: Target = field(default_factory=Target)
    started: str = ""  # ISO 8601, UTC
    elapsed_s: float | None = None
    elapsed_relative_error: float | None = None  # of the mean, from `perf stat -r`
    elapsed_repeats_s: list[float] = field(default_factory=list)  # from its --table
    fixed_window: bool = False  # -t, not the work, decided elapsed_s
    invocation: list[str] = field(default_factory=list)  # our own command line
    tool_version: str = ""
    metric_names: list[str] = field(default_factory=list)  # empty: all that the counts allow
    user_metrics: list[UserMetric] = field(default_factory=list)
    counting: Counting = field(default_factory=Counting)
    samples: Samples = field(default_factory=Samples)
    pages: PageSurvey = field(default_factory=PageSurvey)
    runtimes: list[Runtime] = field(default_factory=list)
    simulations: list[Simulation] = field(default_factory=list)
    forecast_basis: ForecastBasis | None = None
    trial: Trial | None = None  # its place in an experiment
    score_pattern: str = ""
    scores: list[float] = field(default_factory=list)  # each match of --score, in order
    scores_are_times: bool = False  # by their unit; then they are in milliseconds
    warnings: list[Notice] = field(default_factory=list)
