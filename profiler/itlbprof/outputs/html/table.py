"""Cuts a table to what a page can hold, and totals what was cut."""

from collections.abc import Sequence
from dataclasses import dataclass

from itlbprof.outputs.document import Table, Value

MOST_ROWS = 1000
_FIRST_ROWS = 15
_LONGEST_CELL = 600


@dataclass(frozen=True)
class Listing:
    rows: Sequence[Sequence[Value]]
    first_rows: int  # shown until the reader asks for the others
    left_out: int
    left_out_totals: list[Value]


def shortened(text: str) -> str:
    """Some C++ names run to many kilobytes."""
    return text if len(text) <= _LONGEST_CELL else text[:_LONGEST_CELL] + "…"


def _total(rows: Sequence[Sequence[Value]], column: int) -> float:
    return sum(value for row in rows if isinstance(value := row[column], int | float))


def listing_of(table: Table) -> Listing:
    rows, rest = table.rows[:MOST_ROWS], table.rows[MOST_ROWS:]
    first_rows = max(_FIRST_ROWS, table.brief_rows or 3 * _FIRST_ROWS)
    totals: list[Value] = [
        _total(rest, column) if column in table.summed else None
        for column in range(len(table.columns))
    ]
    return Listing(rows, first_rows, len(rest), totals)
