"""Spells events for perf, and finds the ones that a choice of metrics needs."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from itlbprof.engine.definitions import definitions
from itlbprof.engine.event_names import HYBRID_PMUS, parse_event
from itlbprof.engine.model import ELAPSED, Core, Event, MetricDefinition

_CPU_LABEL = "itlbprof_"


@dataclass(frozen=True)
class Opening:
    """An event as it is handed to perf."""

    selector: str
    name: str  # as perf will print it
    role: str = ""
    counters: tuple[int, ...] = ()


Unit = tuple[Opening, ...]  # the hardware events of one ratio


def with_modifiers(selector: str, modifiers: str) -> str:
    if not modifiers:
        return selector
    has_some = re.search(r"[/:][ukhIGHpPSDWeb]*$", selector)
    return selector + ("" if has_some else ":") + modifiers


def encoded(core: Core, event: Event, role: str = "", scope: str = "") -> Opening:
    """Raw, so that perf need not know the CPU, and named, so that its output can be read."""
    # On a fallback perf appends `u` to a name that has a colon, without another colon.
    name = re.sub(r"[^\w.]+", "_", core.event_names.get(role, event.name))
    if core.pmu in HYBRID_PMUS:
        name = f"{core.pmu}.{name}"
    name = with_modifiers(name, scope)
    return Opening(f"{core.pmu}/{event.encoding},name={name}/{scope}", name, role, event.counters)


def by_name(core: Core, name: str, role: str = "") -> Opening:
    """Left for perf to encode."""
    if core.pmu in HYBRID_PMUS and not parse_event(name).pmu:
        bare, _, modifiers = name.partition(":")
        name = f"{core.pmu}/{bare}/{modifiers}"
    return Opening(name, name, role)


def openings_for_role(core: Core, role: str) -> list[Opening]:
    """The ways to count a role, best first."""
    event = core.events.get(role)
    if core.has_table:
        return [encoded(core, event, role)] if event and event.terms else []
    names = [event.name, *event.aliases] if event else []
    openings = [by_name(core, name, role) for name in names]
    if generic := core.generic.get(role):
        openings.append(by_name(core, generic.name))
    return openings


def is_hardware(name: str) -> bool:
    """Whether this name in a formula is counted by a core's own PMU."""
    return name != ELAPSED and parse_event(name).on_core


def needed_events(
    core: Core, metrics: Sequence[MetricDefinition], resolve: Callable[[str], Opening | None]
) -> tuple[list[Unit], list[str]]:
    """For each metric, the first formula that `resolve` can serve: its units, and other events."""
    units: list[Unit] = []
    others: list[str] = []

    def add(metric: MetricDefinition) -> bool:
        for recipe in core.recipes_for(metric):
            names = recipe.formula.names
            openings = [resolve(name) for name in names if is_hardware(name)]
            if all(openings):
                units.append(tuple(dict.fromkeys(filter(None, openings))))
                others.extend(name for name in names if not is_hardware(name) and name != ELAPSED)
                return True
        return False

    for metric in metrics:
        if not add(metric):
            for name in metric.otherwise:
                add(definitions().metrics[name])
    if instructions := resolve("instructions"):
        units.append((instructions,))
    return [unit for unit in units if unit], others


def group_selector(selectors: Sequence[str]) -> str:
    return selectors[0] if len(selectors) == 1 else "{" + ",".join(selectors) + "}"


def cpu_label_selector(cpu_name: str) -> str:
    """An event that counts nothing. Its name tells `report` which CPU the output is from."""
    return f"dummy/name={_CPU_LABEL}{cpu_name.replace('-', '_')}/"


def labelled_cpu(events: Iterable[str]) -> str:
    for key in (parse_event(event).key for event in events):
        if key.startswith(_CPU_LABEL):
            return key.removeprefix(_CPU_LABEL).replace("_", "-")
    return ""
