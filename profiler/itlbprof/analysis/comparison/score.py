"""Whether a load's score is a throughput, where higher is better, or a latency."""

import re
from collections.abc import Sequence

from itlbprof.analysis.comparison.records import Better
from itlbprof.run.records import Run

_REGEX_SYNTAX = re.compile(r"\\[A-Za-z]|\[[^\]]*\]|\(\?P<\w+>")
_TIME = r"(?:[mnuµ]?s|[mnu]?secs?|(?:milli|micro|nano)?seconds?)"
_RATE = re.compile(rf"(?:/|\bper\W*)\W*(?:{_TIME}|min\w*)\b|throughput|\b[qrto]ps\b|requests in\b")
_DELAY = re.compile(
    rf"latenc|\blat\b|elapsed|duration|\btook\b|\btime\b|percentile|\bp[59]\d+\b|\b[59]\d%|\b{_TIME}\b"
)


def _names_a_latency(pattern: str) -> bool:
    words = _REGEX_SYNTAX.sub(" ", pattern).lower().replace("_", " ")
    return bool(_DELAY.search(words)) and not _RATE.search(words)


def score_direction(runs: Sequence[Run], lower_is_better: bool | None) -> Better:
    """As the user says, or said to the experiment; else as the unit or the pattern suggests."""
    answers = [lower_is_better, *(run.trial.lower_is_better for run in runs if run.trial)]
    answers.append(any(run.scores_are_times or _names_a_latency(run.score_pattern) for run in runs))
    return "lower" if next(answer for answer in answers if answer is not None) else "higher"
