"""Prices simulated misses with the probe's costs: what huge pages could save on this machine."""

from dataclasses import dataclass, replace
from statistics import median

from itlbprof.analysis.probe import Overflow, ProbeReport
from itlbprof.run.simulation import ForecastBasis, Simulation

_NS = 1e-9
# Below this share of the time, no experiment could tell a saving from none.
NEGLIGIBLE = 0.001

ASSUMPTIONS = (
    "All code moves to huge pages, at no cost, and none is on them yet.",
    "A miss costs what it costs in the probe, where nothing hides it and no data evicts the "
    "page tables from the caches.",
    "The low end takes second-level hits as hidden, and every walk at the probe's smallest "
    "saving. The high end counts hits in full, and every walk at the largest saving whose "
    "cost fits in the native time.",
    "Page faults, the kernel's own misses and context switches are left out.",
)


@dataclass(frozen=True)
class Forecast:
    """An estimate. A negative saving is a loss."""

    basis: ForecastBasis
    probe: ProbeReport
    saved_s: tuple[float, float] | None
    obstacle: str = ""  # why there is no range

    @property
    def native_s(self) -> float:
        """Misses are summed over threads, so parallel work is held against its CPU time."""
        return max(self.basis.elapsed_s, self.basis.cpu_s)

    @property
    def saved_share(self) -> tuple[float, float] | None:
        if self.saved_s is None:
            return None
        return self.saved_s[0] / self.native_s, self.saved_s[1] / self.native_s


def _savings_ns(overflow: Overflow) -> list[float]:
    pairs = zip(overflow.small_ns, overflow.huge_ns, strict=False)
    return [max(0.0, small - huge) for small, huge in pairs]


def _affordable(walks: Overflow, most_ns: float) -> Overflow:
    """A command cannot have paid more for its walks than the time that it took."""
    points = [point for point in walks.points if point.small_penalty_ns <= most_ns]
    return replace(walks, points=points or walks.points[:1])


def _saved_ns(small: Simulation, hits: Overflow, walks: Overflow) -> tuple[float, float]:
    """If each of the program's misses on small pages gained what the probe's did."""
    for_walk = _savings_ns(walks)
    for_hits = (small.l1_misses - small.walks) * median(_savings_ns(hits))
    return small.walks * min(for_walk), small.walks * max(for_walk) + for_hits


def _remaining_ns(huge: Simulation, hits: Overflow, walks: Overflow) -> float:
    return (huge.l1_misses - huge.walks) * median(hits.small_ns) + huge.walks * max(walks.small_ns)


def make_forecast(
    small: Simulation, huge: Simulation | None, basis: ForecastBasis, probe: ProbeReport
) -> Forecast:
    hits, walks = probe.hits, probe.walks
    if hits is None or walks is None:
        obstacle = probe.obstacle or "the probe did not find the cost of a walk"
        return Forecast(basis, probe, None, obstacle)
    if not (hits.huge_ns and walks.huge_ns):
        return Forecast(basis, probe, None, "the probe got no huge pages to time")
    native_s = max(basis.elapsed_s, basis.cpu_s)
    if native_s <= 0:
        return Forecast(basis, probe, None, "the command's native time is not known")
    walks = _affordable(walks, native_s / _NS / max(1, small.walks))
    low_ns, high_ns = _saved_ns(small, hits, walks)
    # Where reach does not grow, the TLB holds small pages still, and the 2M model does not apply.
    if probe.huge_pages_extend_reach and huge is not None:
        remaining_ns = _remaining_ns(huge, hits, walks)
        low_ns, high_ns = low_ns - remaining_ns, high_ns - remaining_ns
    return Forecast(basis, probe, (min(_NS * low_ns, native_s), min(_NS * high_ns, native_s)))
