"""What a flame graph needs: a call tree, and each sample's place in it."""

from __future__ import annotations

import math
import re
from array import array
from bisect import bisect_right
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import repeat

from itlbprof.analysis.charts.call_tree import Budget, CallTree, Frame, FrameCodes, merge_paths
from itlbprof.analysis.profile.periods import usual_period
from itlbprof.analysis.profile.stacks import frame_name
from itlbprof.analysis.profile.tally import tally
from itlbprof.run.samples import Profile, Samples

_PERIOD_LEVELS = 256
# V8 marks each name with the tier that compiled it, which differs from run to run.
_V8_TIER = re.compile(r"(?:(?<=^JS:)|(?<=^LazyCompile:)|(?<=^Function:))[~^+*]")


@dataclass(frozen=True)
class Periods:
    """Each sample's period in one byte."""

    levels: bytes  # empty when all are equal
    values: list[float]  # of each level
    error: float = 0  # the most by which a period was rounded, as a share of it


@dataclass(frozen=True)
class Flame:
    tree: CallTree
    nodes: array[int]  # where each sample ends, in time order
    periods: Periods


@dataclass(frozen=True)
class FlameSide:
    """By node: what ends there."""

    samples: list[int]
    weights: list[int]


@dataclass(frozen=True)
class FlameDifference:
    tree: CallTree
    sides: list[FlameSide]  # before, after


def _frames(samples: Samples) -> Iterable[Frame]:
    for row, function in enumerate(samples.functions):
        code = samples.objects[function.object]
        name = "[JIT]" if code.kind == "jit" and not function.name else frame_name(samples, row)
        yield Frame(name, code.name, code.kind)


def _path(stack: tuple[int, ...], function_codes: list[bytes]) -> bytes:
    return b"".join([function_codes[row] for row in reversed(stack)])


def _rounded_periods(periods: Sequence[int]) -> Periods:
    distinct = set(periods)
    if len(distinct) <= 1 or not max(distinct):
        return Periods(b"", [1])
    if len(distinct) <= _PERIOD_LEVELS:
        exact = {period: level for level, period in enumerate(distinct)}
        return Periods(bytes(map(exact.__getitem__, periods)), list(exact))
    low = max(1, min(distinct))
    step = (max(distinct) / low) ** (1 / (_PERIOD_LEVELS - 1))
    values = [low * step**level for level in range(_PERIOD_LEVELS)]
    edges = [math.ceil(value * step**0.5) for value in values[:-1]]
    return Periods(bytes(map(bisect_right, repeat(edges), periods)), values, step**0.5 - 1)


def _sample_weights(periods: array[int]) -> Periods:
    if (found := usual_period(periods)) is None:
        return _rounded_periods(periods)
    usual, others = found
    rounded = _rounded_periods([usual, *(periods[position] for position in others)])
    levels = bytearray(rounded.levels[:1] * len(periods))
    for position, level in zip(others, rounded.levels[1:], strict=True):
        levels[position] = level
    return replace(rounded, levels=bytes(levels))


def flame_of(profile: Profile, samples: Samples, budget: Budget) -> Flame:
    """Paths start with the thread's name. `profile` has samples."""
    codes, stacks = FrameCodes(), samples.stacks
    function_codes = [codes.code(frame, frame) for frame in _frames(samples)]
    names = {name: row for row, name in enumerate({each.name: 0 for each in samples.threads})}
    name_codes = [codes.code(Frame(name or "[no name]", "", "thread"), name) for name in names]
    # One integer for a thread's name and a stack: pairs would cost twice the time.
    offsets = [names[thread.name] * len(stacks) for thread in samples.threads]
    keys: Sequence[int] = profile.stacks
    if len(names) > 1:
        keys = [offsets[thread] + row for thread, row in zip(profile.threads, keys, strict=True)]
    weights, periods = tally(keys, profile.periods).weights, _sample_weights(profile.periods)
    pairs = [divmod(key, len(stacks)) for key in weights]
    calls = {row: _path(stacks[row], function_codes) for row in {stack for _, stack in pairs}}
    paths = [name_codes[name] + calls[stack] for name, stack in pairs]
    tree = merge_paths(paths, list(weights.values()), codes, budget)
    leaf_of = dict(zip(weights, tree.leaves, strict=True))
    return Flame(tree, array("H", [leaf_of[key] for key in keys]), periods)


def _untiered(frame: Frame) -> Frame:
    return frame._replace(name=_V8_TIER.sub("", frame.name)) if frame.kind == "jit" else frame


def _by_node(tree: CallTree, first: int, amounts: Iterable[int]) -> list[int]:
    totals = [0] * len(tree.frames)
    for position, amount in enumerate(amounts, first):
        totals[tree.leaves[position]] += amount
    return totals


def flame_difference(sides: Sequence[tuple[Profile, Samples]], budget: Budget) -> FlameDifference:
    """Frames match by name alone, as two builds' files and two JIT maps are named apart."""
    codes = FrameCodes()
    tallies = [tally(profile.stacks, profile.periods) for profile, _ in sides]
    paths: list[bytes] = []
    shares: list[float] = []
    firsts = []
    for found, (_, samples) in zip(tallies, sides, strict=True):
        function_codes = [codes.code(each, each.name) for each in map(_untiered, _frames(samples))]
        total = found.total_weight
        firsts.append(len(paths))
        paths += [_path(samples.stacks[stack], function_codes) for stack in found.samples]
        shares += [weight / total for weight in found.weights.values()]
    tree = merge_paths(paths, shares, codes, budget)
    totals = [
        FlameSide(
            _by_node(tree, first, found.samples.values()),
            _by_node(tree, first, found.weights.values()),
        )
        for first, found in zip(firsts, tallies, strict=True)
    ]
    return FlameDifference(tree, totals)
