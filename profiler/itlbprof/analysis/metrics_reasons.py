"""Says why a metric has no value."""

from collections.abc import Sequence

from itlbprof.analysis.metrics_cores import CoreCounts
from itlbprof.analysis.metrics_inputs import Inputs, Source
from itlbprof.engine.catalogue import live_recipe, why_absent
from itlbprof.engine.definitions import definitions
from itlbprof.engine.event_names import CLOCKS
from itlbprof.engine.model import ELAPSED, MetricDefinition, Recipe
from itlbprof.engine.openings import is_hardware
from itlbprof.run.counts import Count
from itlbprof.run.records import Run

IDLE = "the target was idle"
OTHER_CORE_TYPE = "the target never ran on this core type"


def _is_idle(sources: Sequence[Source]) -> bool:
    clocks = [each.count for each in sources if each.name.key in CLOCKS]
    return bool(clocks) and all(
        not count.value and count.status in ("counted", "not_counted") for count in clocks
    )


def _no_counters(run: Run) -> str:
    if run.machine.is_guest:
        return "this VM hides the hardware counters (no PMU)"
    return "the kernel exposes no hardware counters (no PMU)"


def _ran_elsewhere(part: CoreCounts) -> bool:
    return bool(part.pmu) and not any(
        each.count.value for each in part.sources if each.name.on_core
    )


def _valueless(count: Count, part: CoreCounts, run: Run) -> str:
    if count.status == "hidden":
        return _no_counters(run)
    if count.status == "denied":
        return f"permission to count {count.event} was denied"
    if count.status == "not_supported":
        if run.machine.is_guest:
            return f"{count.event} is not supported: absent, or hidden by this VM"
        return f"{count.event} is not supported by this CPU or kernel"
    if _is_idle(part.sources):
        return IDLE
    if _ran_elsewhere(part) and any(each.value for each in run.counting.counts):
        return OTHER_CORE_TYPE
    return f"{count.event} was never scheduled on a counter"


def zero_reason(source: Source, part: CoreCounts) -> str:
    if _is_idle(part.sources):
        return IDLE
    if _ran_elsewhere(part):
        return OTHER_CORE_TYPE
    return f"{source.count.event} counted zero: the target was idle, or the event is filtered"


def _uncounted(names: Sequence[str], inputs: Inputs, part: CoreCounts) -> str:
    def spelled(name: str) -> str:
        if name in ("cycles", "instructions") or name not in definitions().roles:
            return name
        event = inputs.core.events.get(name) if part.cpu_known and inputs.core.has_table else None
        return event.name if event else definitions().roles[name]

    return f"the run has no count of {' or '.join(map(spelled, names))}"


def _failed_count(recipes: Sequence[Recipe], inputs: Inputs) -> Count | None:
    for name in (name for recipe in recipes for name in recipe.formula.names):
        counts = [source.count for source in inputs.sources(name)]
        if counts and all(count.value is None for count in counts):
            return counts[0]
    return None


def explain(metric: MetricDefinition, part: CoreCounts, run: Run) -> str:
    """For a metric that no formula found all of its inputs for."""
    inputs = part.readings[0]
    recipes = inputs.core.recipes_for(metric)
    recipe = live_recipe(inputs.core, metric)
    hidden = any(each.count.status == "hidden" for each in part.sources)
    on_core = not recipes or any(map(is_hardware, recipes[0].formula.names))
    if recipe is None and part.cpu_known:
        absent = why_absent(inputs.core, metric)
        return f"{_no_counters(run)}, and {absent}" if hidden else absent
    if on_core and hidden:
        return _no_counters(run)
    if not recipes:
        return "its formula depends on the CPU, and the run has no events that settle it"
    names = (recipe or recipes[0]).formula.names
    missing = [name for name in names if name != ELAPSED and not inputs.sources(name)]
    if failed := _failed_count(
        [recipe or recipes[0]] if missing and not part.caveat and part.cpu_known else recipes,
        inputs,
    ):
        return _valueless(failed, part, run)
    if missing and part.cpu_known and not inputs.core.has_table:
        return f"this CPU has no table, and {_uncounted(missing, inputs, part)}"
    if missing or (ELAPSED in names and run.elapsed_s is None):
        return _uncounted(missing or ["the elapsed time"], inputs, part)
    return "its events were counted in different privilege scopes, such as :u and :k"
