"""Totals and rates of a simulated run, by object and by function."""

from collections.abc import Iterable
from dataclasses import dataclass

from itlbprof.analysis.forecast import Forecast, make_forecast
from itlbprof.analysis.probe import read_probe
from itlbprof.run.notice import Notice
from itlbprof.run.records import Run
from itlbprof.run.samples import ObjectKind
from itlbprof.run.simulation import SimulatedFunction, Simulation

# Each figure's name is simulated_<quantity>_<4k or 2m>.
QUANTITIES = ("instructions", "l1_misses", "walks", "l1_mpki", "walk_mpki")
FIGURE_NAMES = tuple(f"simulated_{each}_{size}" for size in ("4k", "2m") for each in QUANTITIES)
_SUFFIXES = {4 << 10: "4k", 2 << 20: "2m"}
_MISCOUNTS = (
    "interrupted",
    "processes_not_simulated",
    "processes_left_running",
    "fork_counted_twice",
)


@dataclass(frozen=True)
class Tally:
    instructions: int
    l1_misses: int
    walks: int

    @property
    def l1_mpki(self) -> float | None:
        return 1000 * self.l1_misses / self.instructions if self.instructions else None

    @property
    def walk_mpki(self) -> float | None:
        return 1000 * self.walks / self.instructions if self.instructions else None


@dataclass(frozen=True)
class ObjectTally(Tally):
    name: str
    kind: ObjectKind


@dataclass(frozen=True)
class FunctionTally(Tally):
    name: str | None
    object: str
    kind: ObjectKind
    linker_name: str  # empty only without a name


@dataclass(frozen=True)
class ModelResult:
    """One page size. Objects and functions are complete, most first-level misses first."""

    simulation: Simulation
    total: Tally
    objects: list[ObjectTally]
    functions: list[FunctionTally]


@dataclass(frozen=True)
class SimulationReport:
    models: list[ModelResult]  # smallest pages first; never empty
    forecast: Forecast | None
    is_complete: bool  # every process was counted to its end, and once
    warnings: list[Notice]

    @property
    def figures(self) -> dict[str, float | None]:
        """The totals of each page size that was simulated, under FIGURE_NAMES."""
        return {
            f"simulated_{quantity}_{suffix}": getattr(model.total, quantity)
            for model in self.models
            if (suffix := _SUFFIXES.get(model.simulation.page_size))
            for quantity in QUANTITIES
        }


def _summed(rows: Iterable[SimulatedFunction]) -> tuple[int, int, int]:
    instructions = l1_misses = walks = 0
    for row in rows:
        instructions += row.instructions
        l1_misses += row.l1_misses
        walks += row.walks
    return instructions, l1_misses, walks


def _rank(row: ObjectTally | FunctionTally) -> tuple[int, int, int, str]:
    return -row.l1_misses, -row.walks, -row.instructions, row.name or ""


def _tally(simulation: Simulation) -> ModelResult:
    rows_of_object: dict[tuple[str, ObjectKind], list[SimulatedFunction]] = {}
    functions = []
    for row in simulation.functions:
        owner = simulation.objects[row.object]
        rows_of_object.setdefault((owner.name, owner.kind), []).append(row)
        linker_name = row.linker_name or row.name or ""
        counts = row.instructions, row.l1_misses, row.walks
        functions.append(FunctionTally(*counts, row.name, owner.name, owner.kind, linker_name))
    objects = [ObjectTally(*_summed(rows), *owner) for owner, rows in rows_of_object.items()]
    total = Tally(simulation.instructions, simulation.l1_misses, simulation.walks)
    return ModelResult(simulation, total, sorted(objects, key=_rank), sorted(functions, key=_rank))


def _forecast(run: Run) -> Forecast | None:
    by_size = {_SUFFIXES.get(each.page_size): each for each in run.simulations}
    if run.forecast_basis is None or "4k" not in by_size:
        return None
    probe = read_probe(run.forecast_basis.probe, run.machine)
    return make_forecast(by_size["4k"], by_size.get("2m"), run.forecast_basis, probe)


def summarise_simulation(run: Run) -> SimulationReport | None:
    if not run.simulations:
        return None
    models = [_tally(each) for each in sorted(run.simulations, key=lambda each: each.page_size)]
    forecast = _forecast(run)
    is_complete = not any(warning.code in _MISCOUNTS for warning in run.warnings)
    return SimulationReport(
        models, forecast, is_complete, forecast.probe.warnings if forecast else []
    )
