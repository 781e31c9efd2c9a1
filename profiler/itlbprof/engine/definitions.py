"""Loads metrics.toml: the roles, the metrics over them, and the sets of metrics."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any

from itlbprof.engine.event_names import parse_event
from itlbprof.engine.formula import parse_formula
from itlbprof.engine.model import MetricDefinition, Recipe
from itlbprof.engine.schema import NUMBER, Fields, check_known, checked, parse_toml

DATA = Path(import_module("itlbprof.metrics").__path__[0])
ALL = "all"
DEFAULT_METRIC = "itlb_stalls"

_RECIPE: Fields = {"formula": str, "approximation": str}
_METRIC: Fields = {
    "description": str,
    "unit": str,
    "threshold": NUMBER,
    "better": str,
    "iodlr": str,
    "formula": str,
    "formulas": list,
    "brings": list,
    "otherwise": list,
}


@dataclass(frozen=True)
class Definitions:
    roles: Mapping[str, str]  # what each one counts
    never_zero: Collection[str]
    usually_zero: Collection[str]
    metrics: Mapping[str, MetricDefinition]
    sets: Mapping[str, list[str]]


def read_recipes(
    entries: list[Any], where: str, roles: Collection[str], constants: Mapping[str, float]
) -> tuple[Recipe, ...]:
    def is_known(name: str) -> bool:
        return name in roles or name in constants or parse_event(name).is_software

    recipes = []
    for entry in entries:
        written = parse_formula(checked(entry, where, _RECIPE, "formula")["formula"], is_known)
        check_known((name for name in written.names if not is_known(name)), roles, where, "role")
        if not constants.keys().isdisjoint(written.names):
            numbers = {name: str(value) for name, value in constants.items()}
            written = parse_formula(written.spelled(numbers), is_known)
        recipes.append(Recipe(written, entry.get("approximation", "")))
    return tuple(recipes)


def _read_metric(name: str, table: object, document: dict[str, Any]) -> MetricDefinition:
    where = f"metrics.toml: {name}"
    fields = dict(checked(table, where, _METRIC, "description", "unit"))
    entries = [{"formula": fields.pop("formula")}] if "formula" in fields else []
    recipes = read_recipes(entries + fields.pop("formulas", []), where, document["roles"], {})
    for key in ("brings", "otherwise"):
        fields[key] = tuple(fields.get(key, ()))
        check_known(fields[key], document["metrics"], where, "metric")
    return MetricDefinition(name, recipes, **fields)


@cache
def definitions() -> Definitions:
    document = parse_toml((DATA / "metrics.toml").read_text("utf-8"), "metrics.toml")
    metrics = {
        name: _read_metric(name, table, document) for name, table in document["metrics"].items()
    }
    for name, members in document["sets"].items():
        check_known(members, metrics, f"metrics.toml: {name}", "metric")
    zero = document["zero"]
    check_known(zero["implausible"] + zero["usual"], document["roles"], "metrics.toml", "role")
    sets = {**document["sets"], ALL: list(metrics)}
    return Definitions(document["roles"], zero["implausible"], zero["usual"], metrics, sets)
