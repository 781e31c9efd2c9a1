"""One figure over the runs of one side."""

import math
from collections.abc import Sequence

from itlbprof.analysis.figures import Figure
from itlbprof.analysis.statistics.ratios import Estimate, Summary, estimate_mean, summarise
from itlbprof.analysis.statistics.series import FEWEST_IN_SERIES, estimate_series_mean


class Sample:
    def __init__(self, figures: Sequence[Figure | None]) -> None:
        self.by_run = [figure.value if figure else None for figure in figures]
        self.figures = [figure for figure in figures if figure and figure.value is not None]
        self.values = [value for value in self.by_run if value is not None]
        self.mean = math.fsum(self.values) / len(self.values) if self.values else None
        self.series: Sequence[float] = []
        if len(self.figures) == 1 and len(self.figures[0].series) >= FEWEST_IN_SERIES:
            self.series = self._centred(self.figures[0].series)
        if len(self.figures) == 1 and len(self.figures[0].repeats) > 1:
            self.values = self._centred(self.figures[0].repeats) or self.values
        self.in_order = self.series or self.values

    def _centred(self, series: Sequence[float]) -> list[float]:
        """The series says how much the figure varies; the totals say what it is."""
        mean = math.fsum(series) / len(series)
        return [value * self.values[0] / mean for value in series] if mean else []

    @property
    def estimate(self) -> Estimate | None:
        if len(self.values) > 1:
            return estimate_mean(self.values)
        if self.figures and (reported := self.figures[0].reported):
            return reported
        return estimate_series_mean(self.series) if self.series else None

    def summary(self, confidence: float) -> Summary | None:
        if self.series:
            return summarise(self.figures[0].series, None)
        return summarise(self.values, confidence) if self.values else None
