"""Matches sampled addresses to the ranges that hold them.

There are far more symbols than sampled addresses, so the symbols are never sorted or indexed:
each is looked up among the addresses.
"""

from bisect import bisect_left
from collections.abc import Iterable, Sequence
from itertools import count
from typing import NamedTuple, TypeVar

Claimant = TypeVar("Claimant")


class Symbol(NamedTuple):
    name: str
    size: int = 0


def hits(
    addresses: Sequence[int], starts: Iterable[int], sizes: Iterable[int]
) -> list[tuple[int, int, int]]:
    """(row, first, last) for each range that holds addresses[first:last], which are sorted."""
    blocks = {address >> 8 for address in addresses}
    following = [*addresses, 2**65]
    return [
        (row, first, bisect_left(addresses, start + size, first))
        for row, start, size in zip(count(), starts, sizes)
        # Most ranges are short and cold, and are ruled out without a search.
        if size > 256 or start >> 8 in blocks or (start + size) >> 8 in blocks
        if following[first := bisect_left(addresses, start)] < start + size
    ]


def claims(
    size: int, ranked: Iterable[tuple[Claimant, int, int]], depth: int = 1
) -> list[list[Claimant]]:
    """For each of `size` places, its first `depth` claimants among (claimant, first, last)."""
    claimed: list[list[Claimant]] = [[] for _ in range(size)]
    next_open = list(range(size + 1))  # skipping full places keeps heavy overlap from being slow
    for claimant, at, last in ranked:
        while at < last:
            if next_open[at] != at:
                next_open[at] = next_open[next_open[at]]
                at = next_open[at]
                continue
            claimed[at].append(claimant)
            if len(claimed[at]) == depth:
                next_open[at] = at + 1
            at += 1
    return claimed
