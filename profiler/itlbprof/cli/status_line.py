"""One line of progress that is redrawn on a terminal, and absent in a pipe."""

import shutil
import sys

import click

_BAR_WIDTH = 30


def progress_bar(share: float) -> str:
    filled = round(_BAR_WIDTH * min(1.0, share))
    return f"[{'#' * filled}{'-' * (_BAR_WIDTH - filled)}]"


class StatusLine:
    def __init__(self) -> None:
        self.is_shown = sys.stderr.isatty()
        self._drawn = ""

    def draw(self, line: str) -> None:
        """An empty line clears it."""
        line = line[: shutil.get_terminal_size().columns - 1]
        if self.is_shown and line != self._drawn:
            # The cursor returns to the margin, so that the command's own output covers the line.
            click.echo(f"\r\x1b[K{line}\r", err=True, nl=False)
            self._drawn = line
