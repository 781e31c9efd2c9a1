"""The simulated part of a report."""

from typing import Any

from itlbprof.analysis.simulation import QUANTITIES, ModelResult, SimulationReport, Tally
from itlbprof.outputs.document import Column, Section, Table
from itlbprof.wording import page_label


def _figures(tally: Tally) -> dict[str, Any]:
    return {quantity: getattr(tally, quantity) for quantity in QUANTITIES}


def sections(report: SimulationReport) -> list[Section]:
    columns = [Column("Pages"), *(Column(each, "number") for each in QUANTITIES)]
    rows = [
        [page_label(model.simulation.page_size), *_figures(model.total).values()]
        for model in report.models
    ]
    return [Section("simulation", "Simulated TLB misses", [Table("simulations", columns, rows)])]


def _model_data(model: ModelResult) -> dict[str, Any]:
    return {"page_size": page_label(model.simulation.page_size), **_figures(model.total)}


def data(report: SimulationReport) -> dict[str, Any]:
    return {"simulations": [_model_data(model) for model in report.models]}
