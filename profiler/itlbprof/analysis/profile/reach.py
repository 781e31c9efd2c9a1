"""How many pages of each size the measured CPU's instruction TLBs hold."""

from dataclasses import dataclass

from itlbprof.analysis.profile.backing import PageSizes
from itlbprof.engine.catalogue import cores_of
from itlbprof.run.machine import Machine


@dataclass(frozen=True)
class TlbReach:
    core: str
    page_size: int
    first_level: int | None  # entries; None where there are none, or it is not known
    second_level: int | None


def tlb_reach(machine: Machine, sizes: PageSizes, event: str) -> list[TlbReach]:
    """For each core type, that of `event` first: the base page, and then the huge page."""
    return [
        TlbReach(core.title, size, *(core.tlb_entries(n, size, machine.smt_active) for n in (1, 2)))
        for core in sorted(cores_of(machine), key=lambda core: not event.startswith(f"{core.pmu}/"))
        if core.tlbs
        for size in (sizes.base, sizes.huge)
    ]
