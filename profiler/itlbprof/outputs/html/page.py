"""What a page is made of: a view's sections, and the figures that only HTML has."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from itlbprof.outputs.document import Block, Section
from itlbprof.run.records import Run


class Figure:
    """Drawn by the macro `show` of templates/parts/<part>.html."""

    def __init__(self, part: str, **arguments: Any) -> None:
        self.part, self.arguments = part, arguments


@dataclass(frozen=True)
class KeyFigure:
    label: str
    value: str  # empty when unavailable
    remark: str = ""


@dataclass
class Panel:
    key: str
    title: str
    blocks: list[Block | Figure]
    headed: bool = True  # else its title is only in the contents


@dataclass
class Page:
    title: str
    panels: list[Panel]
    subtitle: Sequence[str] = ()

    def panel(self, key: str) -> Panel | None:
        return next((panel for panel in self.panels if panel.key == key), None)

    def take(self, *keys: str) -> list[Panel]:
        taken = [panel for panel in self.panels if panel.key in keys]
        self.panels = [panel for panel in self.panels if panel.key not in keys]
        return taken

    def take_folded(self, *keys: str) -> list[Figure]:
        """Detail that belongs inside another panel, closed until the reader asks."""
        return [Figure("fold", title=each.title, blocks=each.blocks) for each in self.take(*keys)]

    def insert_before(self, keys: Sequence[str], *panels: Panel) -> None:
        """Before the first panel that has one of `keys`, or else at the end."""
        places = (place for place, panel in enumerate(self.panels) if panel.key in keys)
        place = next(places, len(self.panels))
        self.panels[place:place] = panels


def panels_of(sections: Sequence[Section]) -> list[Panel]:
    return [Panel(each.key, each.title, list(each.blocks)) for each in sections if each.blocks]


def origin_of(run: Run) -> list[str]:
    """Where and when, for under the title."""
    zone = " UTC" if run.started.endswith("+00:00") else ""  # perf's own files give local time
    started = run.started[:16].replace("T", " ") + zone
    return list(filter(None, (run.machine.hostname, run.machine.cpu_model, started)))
