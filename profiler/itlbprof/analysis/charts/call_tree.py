"""Merges call paths into a tree of bounded size, heaviest frames first.

A path is a bytes object with one code for each frame, root first. Sorted, the paths under any
frame lie side by side, so the work grows with the frames kept and not with the frames seen.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from heapq import heappop, heappush
from itertools import accumulate
from typing import NamedTuple

_CODE_BYTES = 3
_AFTER_ANY_CODE = b"\xff" * (_CODE_BYTES + 1)
_LONGEST_NAME = 300


class Frame(NamedTuple):
    name: str
    object: str
    kind: str  # an object's kind, "thread", "root" or "pruned"


ROOT = Frame("all", "", "root")
PRUNED = Frame("[smaller calls]", "", "pruned")


@dataclass(frozen=True)
class Budget:
    nodes: int = 12_000  # each may gain a PRUNED child, and all must fit 16 bits
    name_characters: int = 400_000

    def split(self, ways: int) -> "Budget":
        return Budget(self.nodes // ways, self.name_characters // ways)


class FrameCodes:
    def __init__(self) -> None:
        self._codes: dict[object, bytes] = {}
        self.frames: dict[bytes, Frame] = {}

    def code(self, frame: Frame, identity: object) -> bytes:
        """Frames of one `identity` merge, under the first one's name."""
        if identity not in self._codes:
            code = self._codes[identity] = len(self._codes).to_bytes(_CODE_BYTES, "big")
            if len(frame.name) > _LONGEST_NAME:
                frame = frame._replace(name=frame.name[:_LONGEST_NAME] + "…")
            self.frames[code] = frame
        return self._codes[identity]


@dataclass(frozen=True)
class CallTree:
    """Node 0 is the root, and a parent comes before its children."""

    parents: list[int]
    frames: list[Frame]
    leaves: list[int]  # the node at which each path ends
    pruned_share: float  # of the weight, on paths that were cut short
    largest_pruned_share: float  # of any one call


class _Branch(NamedTuple):
    """The sorted paths from `start` to `end`, which share their first `length` bytes."""

    lightness: float  # minus the weight, for the heap
    start: int
    end: int
    length: int
    parent: int


class _Builder:
    def __init__(self, paths: Sequence[bytes], weights: Sequence[float]) -> None:
        self.order = sorted(range(len(paths)), key=paths.__getitem__)
        self.paths = list(map(paths.__getitem__, self.order))
        self.running = [0, *accumulate(map(weights.__getitem__, self.order))]
        self.parents: list[int] = []
        self.frames: list[Frame] = []
        self.leaves = [0] * len(paths)

    def add_node(self, parent: int, frame: Frame) -> int:
        self.parents.append(parent)
        self.frames.append(frame)
        return len(self.parents) - 1

    def end_at(self, node: int, start: int, end: int) -> None:
        for position in self.order[start:end]:
            self.leaves[position] = node

    def children(self, branch: _Branch, node: int) -> Iterator[_Branch]:
        paths, (_, start, end, length, _) = self.paths, branch
        if len(paths[start]) == length:
            deeper = bisect_right(paths, paths[start], start, end)
            self.end_at(node, start, deeper)
            start = deeper
        length += _CODE_BYTES
        while start < end:
            stop = bisect_left(paths, paths[start][:length] + _AFTER_ANY_CODE, start, end)
            yield _Branch(self.running[start] - self.running[stop], start, stop, length, node)
            start = stop

    def prune(self, branches: list[_Branch]) -> None:
        stand_ins: dict[int, int] = {}
        for branch in branches:
            if branch.parent not in stand_ins:
                stand_ins[branch.parent] = self.add_node(branch.parent, PRUNED)
            self.end_at(stand_ins[branch.parent], branch.start, branch.end)


def merge_paths(
    paths: Sequence[bytes], weights: Sequence[float], codes: FrameCodes, budget: Budget
) -> CallTree:
    """The paths have some weight. Each ends at some node, so totals survive the pruning."""
    tree = _Builder(paths, weights)
    waiting = [_Branch(-tree.running[-1], 0, len(paths), 0, 0)]
    named: set[bytes] = set()
    characters = 0
    while waiting and len(tree.frames) < budget.nodes and characters < budget.name_characters:
        branch = heappop(waiting)
        code = tree.paths[branch.start][branch.length - _CODE_BYTES : branch.length]
        frame = codes.frames[code] if code else ROOT
        if code not in named:
            named.add(code)
            characters += len(frame.name)
        for child in tree.children(branch, tree.add_node(branch.parent, frame)):
            heappush(waiting, child)
    tree.prune(waiting)
    shares = [-branch.lightness / tree.running[-1] for branch in waiting]
    return CallTree(tree.parents, tree.frames, tree.leaves, sum(shares), max(shares, default=0))
