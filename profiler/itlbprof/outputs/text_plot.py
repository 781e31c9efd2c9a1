"""Draws a plot in characters, one column of marks for each x, on a logarithmic y axis."""

import math

from itlbprof.outputs.document import Plot
from itlbprof.wording import number

_ROWS = 12
_COLUMN = 3
_LABEL = 7
_MARKS = ".ox"
_OVERLAP = "*"


def draw_plot(plot: Plot) -> list[str]:
    """All lines have the same x values, and every y is positive. The first line lies beneath."""
    xs = [x for x, _ in plot.lines[0].points]
    heights = [math.log(y) for line in plot.lines for _, y in line.points if y]
    bottom = min(heights)
    step = (max(heights) - bottom) / (_ROWS - 1) or 1.0
    grid = [[" "] * len(xs) for _ in range(_ROWS)]
    for mark, line in zip(_MARKS, plot.lines, strict=False):
        for column, (_, y) in enumerate(line.points):
            if y:
                row = grid[round((math.log(y) - bottom) / step)]
                row[column] = mark if row[column] in (" ", _MARKS[0]) else _OVERLAP
    rows = [
        f"{number(math.exp(bottom + index * step), 2):>{_LABEL}} |"
        + "".join(mark.rjust(_COLUMN) for mark in marks).rstrip()
        for index, marks in enumerate(grid)
    ]
    indent = " " * (_LABEL + 1)
    legend = [f"{mark} {line.label}" for mark, line in zip(_MARKS, plot.lines, strict=False)]
    return [
        f"  {plot.y.title}   ({', '.join([*legend, f'{_OVERLAP} both'])})",
        *reversed(rows),
        indent + "+" + "-" * (_COLUMN * len(xs)),
        indent + "".join(f"{x:.0f}".rjust(2 * _COLUMN) for x in xs[::2])[_COLUMN - 1 :],
        indent + " " + plot.x.title,
    ]
