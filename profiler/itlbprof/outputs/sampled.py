"""What the formats that hold samples have in common."""

from itlbprof.analysis.report import Report
from itlbprof.errors import ItlbError
from itlbprof.outputs.views import Result
from itlbprof.run.samples import Profile, Samples


def leading_samples(result: Result, flag: str) -> tuple[Profile, Samples]:
    """The event that the report leads with, and the tables that its samples refer to."""
    if not isinstance(result, Report):
        raise ItlbError(f"{flag} holds the samples of one run", "a single input")
    if result.leading is None:
        raise ItlbError(
            f"{flag} has nothing to write: this run has no samples",
            "a recording of a target that is busy",
            "measure with -r, or report on a perf.data file",
        )
    return result.run.samples.profiles[result.leading], result.run.samples
