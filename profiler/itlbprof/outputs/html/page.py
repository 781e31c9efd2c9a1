"""What a page is made of: a view's sections, and the figures that only HTML has."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from itlbprof.outputs.document import Block, Section


@dataclass(frozen=True)
class Figure:
    """Drawn by the macro `show` of templates/parts/<part>.html."""

    part: str
    arguments: dict[str, Any]


@dataclass
class Panel:
    key: str
    title: str
    blocks: list[Block | Figure]


@dataclass
class Page:
    title: str
    panels: list[Panel]
    subtitle: Sequence[str] = ()
    lead: list[Figure] = field(default_factory=list)  # above everything else


def panels_of(sections: Sequence[Section]) -> list[Panel]:
    return [Panel(each.key, each.title, list(each.blocks)) for each in sections if each.blocks]
