"""Finds the runs of `perf stat` in a text that holds other things too."""

import heapq
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from itlbprof.perf.stat.csv import csv_rows, find_separator
from itlbprof.perf.stat.json import json_rows
from itlbprof.perf.stat.rows import Row, could_be_row, looks_like_event
from itlbprof.perf.stat.text import text_rows

HEADER = "Performance counter stats for "
_LONGEST_HEADER_LINES = 10
_STARTED = "# started on "
_ROW_START = re.compile(r'"? *(?:\d|<not |CPU\d|[SN]\d)')
# Shows a row of -x whose start is damaged, as by a program's output without a newline.
_SEPARATED_SHARE = re.compile(r"\d([,;|\t])\d{1,3}[.,]\d\d(?:\1|$)")
_METRIC_ONLY = re.compile(r'([^\w\s]|\t)\1\1|(?:""\W){3}|Topdown|<not counted>$')
_DECIMAL = r"\d{1,12}(?:[.,\u066b]\d+)?"
_FOOTER = re.compile(
    rf"(?<![\d.,])(?P<seconds>{_DECIMAL})(?:\s+\+-\s+(?P<error>{_DECIMAL}))?\s+seconds time elapsed"
    rf"(?:\s+\(\s*\+-\s*(?P<percent>{_DECIMAL})%)?"
)
_TABLE_ROW = re.compile(rf"\s*({_DECIMAL})\s+\([+-]{_DECIMAL}\)[\s#]*")


@dataclass
class PrintedRun:
    first_line: int
    header: str = ""  # what follows HEADER
    footer: re.Match[str] | None = None
    rows: list[Row] = field(default_factory=list)
    unread: list[int] = field(default_factory=list)  # lines that may be damaged rows
    table: list[str] = field(default_factory=list)  # the seconds of each repeat, from --table

    @property
    def has_intervals(self) -> bool:
        return bool(self.rows) and self.rows[0].time_s is not None

    @property
    def is_certain(self) -> bool:
        return bool(self.header or self.footer) or any(row.marked for row in self.rows)


def find_runs(lines: Sequence[str], separator: str | None) -> list[PrintedRun]:
    rows = list(csv_rows(lines, separator)) if separator else _rows_of_any_format(lines)
    runs = list(_split(lines, rows))
    read = {row.line for row in rows}
    for run, end in zip(runs, [*(run.first_line for run in runs[1:]), len(lines) + 1], strict=True):
        others = (number for number in range(run.first_line, end) if number not in read)
        if run.footer:
            own = lines[run.first_line - 1 : end - 1]
            run.table = [row[1] for line in own if (row := _TABLE_ROW.fullmatch(line))]
        run.unread = [number for number in others if _resembles_row(lines[number - 1])]
        run.unread = sorted(run.unread + _lost_their_time(run.rows))
        run.rows = _without_program_output(run)
    runs = _without_summaries([run for run in runs if run.rows or (run.header and run.footer)])
    certain = [run for run in runs if run.is_certain]
    return certain or [run for run in runs if any(looks_like_event(row.event) for row in run.rows)]


def _resembles_row(line: str) -> bool:
    head = line.partition("#")[0].strip()
    has_shape = _ROW_START.match(head) or _SEPARATED_SHARE.search(head)
    return bool(has_shape and looks_like_event(head) and not _METRIC_ONLY.search(head))


def _lost_their_time(rows: Sequence[Row]) -> list[int]:
    last = max((row.line for row in rows if row.time_s is not None), default=0)
    return [row.line for row in rows if row.marked and row.time_s is None and row.line < last]


def _rows_of_any_format(lines: Sequence[str]) -> list[Row]:
    if any('"counter-value"' in line for line in lines):
        return list(json_rows(lines))
    separated = list(csv_rows(lines, find_separator(lines)))
    if 2 * sum(row.marked for row in separated) > len(lines):
        return separated
    return max(list(text_rows(lines)), separated, key=_credibility)


def _credibility(rows: Sequence[Row]) -> int:
    return sum(row.marked + looks_like_event(row.event) for row in rows)


def _landmarks(lines: Sequence[str]) -> Iterator[tuple[int, str | Row]]:
    for number, line in enumerate(lines, 1):
        if HEADER in line or _STARTED in line or "seconds time elapsed" in line:
            yield number, line


def _split(lines: Sequence[str], rows: Sequence[Row]) -> Iterator[PrintedRun]:
    run = PrintedRun(1)
    latest = 0.0
    numbered_rows = ((row.line, row) for row in rows)
    for number, item in heapq.merge(_landmarks(lines), numbered_rows, key=lambda pair: pair[0]):
        if isinstance(item, Row):
            if item.time_s is not None:
                if run.rows and item.time_s < latest:
                    yield run
                    run = PrintedRun(number)
                latest = item.time_s
            run.rows.append(item)
        elif HEADER in item or _STARTED in item:
            yield run
            run, latest = PrintedRun(number, _header_at(lines, number)), 0.0
        elif could_be_row(item) and (footer := _FOOTER.search(item)):
            run.footer = footer
            yield run
            run, latest = PrintedRun(number + 1), 0.0
    yield run


def _header_at(lines: Sequence[str], number: int) -> str:
    """A mailer, or the command's own newlines, may spread it over several lines."""
    parts = [lines[number - 1].partition(HEADER)[2].strip()]
    if parts[0] and not parts[0].endswith(":"):
        for line in lines[number : number + _LONGEST_HEADER_LINES]:
            parts.append(line.strip())
            if line.endswith(("':", "):")) and HEADER not in line:
                return " ".join(parts)
    return parts[0]


def _without_program_output(run: PrintedRun) -> list[Row]:
    """A line such as "1000 iterations" has a row's shape, but not its company."""
    if timed := [row for row in run.rows if row.time_s is not None]:
        return timed  # which also drops the totals of --summary
    if timed_by_kernel := [row for row in run.rows if row.running_ns is not None]:
        return timed_by_kernel
    sure = [row for row in run.rows if row.marked or looks_like_event(row.event)]
    if run.header and not any(row.column > len(row.value) + 1 for row in sure):
        return run.rows  # the alignment was lost, or there is nothing to align with
    columns = {row.column for row in sure}
    lines = {row.line for row in sure}
    return [
        row
        for row in run.rows
        if row.line in lines
        or (row.column in columns and not row.cgroup)
        or (run.header and row.column > len(row.value) + 1)
    ]


def _without_summaries(runs: Sequence[PrintedRun]) -> list[PrintedRun]:
    """--summary prints the intervals' totals again, under the usual header."""
    kept: list[PrintedRun] = []
    for run in runs:
        if kept and _summarises(run, kept[-1]):
            kept[-1].header, kept[-1].footer = run.header, run.footer
        else:
            kept.append(run)
    return kept


def _summarises(run: PrintedRun, earlier: PrintedRun) -> bool:
    return (
        earlier.has_intervals
        and not (earlier.footer or run.has_intervals)
        and {row.event for row in run.rows} == {row.event for row in earlier.rows}
    )
