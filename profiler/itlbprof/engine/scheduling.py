"""Packs events into groups that a core's counters can hold at once."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from itlbprof.engine.model import Core
from itlbprof.engine.openings import Opening, Unit
from itlbprof.run.machine import Machine


@dataclass(frozen=True)
class Budget:
    general: int
    fixed: frozenset[str]  # roles that need no general counter
    largest_group: int

    def holds(self, group: Unit) -> bool:
        wanted = [set(event.counters) for event in group if event.role not in self.fixed]
        restricted = [counters for counters in wanted if counters]
        # The tables' restrictions nest, so counting within each one is exact.
        crowded = any(sum(other <= each for other in restricted) > len(each) for each in restricted)
        return len(group) <= self.largest_group and len(wanted) <= self.general and not crowded


def budget_of(core: Core, machine: Machine) -> Budget:
    """What is not known is assumed to cost counters: SMT, and the NMI watchdog."""
    general, fixed = core.counters, frozenset(core.fixed)
    if machine.smt_active is False and not machine.is_guest:
        general = max(general, core.counters_without_smt)
    if machine.nmi_watchdog is not False:  # it counts cycles, for ever
        if "cycles" in fixed:
            fixed -= {"cycles"}
        else:
            general -= 1
    return Budget(general, fixed, general + len(fixed))


def _pieces(unit: Unit, budget: Budget) -> Iterator[Unit]:
    """The unit itself, unless it is too large for the counters."""
    piece: tuple[Opening, ...] = ()
    for event in unit:
        if piece and not budget.holds((*piece, event)):
            yield piece
            piece = ()
        piece += (event,)
    yield piece


def _joined(group: Unit, piece: Unit) -> Unit:
    return tuple(dict.fromkeys(group + piece))


def pack(units: Sequence[Unit], budget: Budget) -> list[Unit]:
    """Each unit goes, whole, to the group that it adds the fewest events to."""
    groups: list[Unit] = []
    pieces = [piece for unit in units for piece in _pieces(unit, budget)]
    for piece in sorted(pieces, key=len, reverse=True):
        options = [
            (len(_joined(group, piece)) - len(group), position)
            for position, group in enumerate(groups)
            if budget.holds(_joined(group, piece))
        ]
        if options:
            position = min(options)[1]
            groups[position] = _joined(groups[position], piece)
        else:
            groups.append(piece)
    return groups
