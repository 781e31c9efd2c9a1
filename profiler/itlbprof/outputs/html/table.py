"""Cuts a table to what a page can hold, and totals what was cut."""

from collections.abc import Sequence
from dataclasses import dataclass

from itlbprof.outputs.document import Table, Value

MOST_ROWS = 1000
_MOST_STACKED_COLUMNS = 5
_SHORT_CELL = 20
_LONGEST_CELL = 400


@dataclass(frozen=True)
class Listing:
    rows: Sequence[Sequence[Value]]
    left_out: int
    left_out_totals: list[Value]
    full_bars: list[float]  # by column: the share that fills a cell
    ends_long: bool  # its last column needs a line of its own on a phone


def shortened(text: str) -> str:
    """Some C++ names run to many kilobytes."""
    return text if len(text) <= _LONGEST_CELL else text[:_LONGEST_CELL] + "…"


def _numbers(rows: Sequence[Sequence[Value]], column: int) -> list[float]:
    return [value for row in rows if isinstance(value := row[column], int | float)]


def listing_of(table: Table) -> Listing:
    rows, rest = table.rows[:MOST_ROWS], table.rows[MOST_ROWS:]
    totals: list[Value] = [
        sum(_numbers(rest, column)) if column in table.summed else None
        for column in range(len(table.columns))
    ]
    full_bars = [
        max(_numbers(rows, column), default=1) or 1 if column in table.summed else 1
        for column in range(len(table.columns))
    ]
    ends_long = len(table.columns) <= _MOST_STACKED_COLUMNS and any(
        isinstance(row[-1], str) and len(row[-1]) > _SHORT_CELL for row in rows
    )
    return Listing(rows, len(rest), totals, full_bars, ends_long)
