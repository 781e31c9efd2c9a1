"""Folded stacks: the command, then the frames from the root to the leaf, then a weight."""

from collections import Counter
from functools import cache

from itlbprof.analysis.profile.stacks import frame_name, stacks_by_command
from itlbprof.analysis.profile.tally import has_fixed_period
from itlbprof.outputs.document import Presentation
from itlbprof.outputs.sampled import leading_samples
from itlbprof.outputs.views import Result
from itlbprof.wording import printable


def _frame(name: str) -> str:
    return printable(name).replace(";", ":").strip() or "[unknown]"


def render(result: Result, presentation: Presentation) -> bytes:
    profile, samples = leading_samples(result, "--folded")
    frame = cache(lambda row: _frame(frame_name(samples, row)))
    stacks = stacks_by_command(profile, samples)
    weights = stacks.samples if has_fixed_period(profile.periods) else stacks.weights
    lines: Counter[str] = Counter()
    for (command, stack), weight in weights.items():
        lines[";".join([_frame(command), *map(frame, reversed(samples.stacks[stack]))])] += weight
    return "".join(f"{line} {lines[line]}\n" for line in sorted(lines)).encode()
