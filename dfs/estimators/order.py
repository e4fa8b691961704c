"""A fit that has been checked and not yet run."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from dfs.blocks.job import reused, stage
from dfs.errors import InputError, SelectionWarning
from dfs.estimators.intake import Intake
from dfs.graph.graph import Adjacency
from dfs.io.matrix import Matrix
from dfs.io.target import Target
from dfs.methods.base import MethodResult
from dfs.plan.costs import Cost, GraphSize, Shape, moments_cost, selection_cost, stats_bytes
from dfs.plan.diagnostics import diagnostics_cost
from dfs.preprocessing.data import PreparedData, prepare_data
from dfs.selection.rules import SelectionRule
from dfs.types import Array


@dataclass(frozen=True)
class Method:
    """How a selector scores the columns, and what that costs."""

    score: Callable[..., MethodResult]
    """Takes the `PreparedData` data and, if the selector reads labels, their `Target`."""
    costs: Callable[[Shape, Cost], list[Cost]]
    """Of its own stages and then the given one, during which its graph is still in memory."""
    needs_gram: bool = True
    needs_scale: bool = True
    """A method that reads X as it is given spares the first pass its unit rows."""

    @classmethod
    def on_graph(
        cls,
        graph: Callable[[PreparedData], Adjacency],
        size: Callable[[Shape], GraphSize],
        score: Callable[[PreparedData, Adjacency], MethodResult],
        costs: Callable[[Shape, GraphSize], list[Cost]],
    ) -> Method:
        def all_costs(shape: Shape, last: Cost) -> list[Cost]:
            return (found := size(shape)).with_later(*costs(shape, found), last)

        return cls(lambda data: score(data, graph(data)), all_costs)

    @classmethod
    def without_graph(
        cls, score: Callable[..., MethodResult], costs: Callable[[Shape], list[Cost]], **needs: bool
    ) -> Method:
        return cls(score, lambda shape, last: [*costs(shape), last], **needs)


@dataclass(frozen=True, eq=False)
class Order:
    matrix: Matrix
    excluded: Array
    method: Method
    request: SelectionRule
    intake: Intake
    target: Target | None

    @property
    def seed(self) -> int:
        return self.intake.seed

    @property
    def with_gram(self) -> bool:
        return self.request.selection != "top" or self.method.needs_gram

    def scaled(self, source: int) -> PreparedData:
        """The first pass. A series of fits shares it while their `source` is the same."""
        compares_columns = self.request.selection != "top"
        reading: dict[str, Any] = {
            "scale": self.intake.scale if compares_columns or self.method.needs_scale else "center",
            "with_gram": self.with_gram,
            "nan_policy": self.intake.nan_policy,
            "seed": self.seed,
        }
        with stage("moments"):
            data = reused(
                "moments",
                (source, self.excluded.tobytes(), self.intake.max_samples, reading),
                lambda: prepare_data(self.matrix, excluded=self.excluded, **reading),
            )
        _check_enough_vary(data, self.request.count)
        return data

    def score(self, data: PreparedData) -> MethodResult:
        labels = () if self.target is None else (self.target,)
        return self.method.score(data, *labels)

    def costs(self, shape: Shape) -> list[Cost]:
        selection = selection_cost(shape, self.request.selection, self.request.count)
        diagnostics = diagnostics_cost(shape, self.request.count, self.with_gram)
        later = [*self.method.costs(shape, selection), diagnostics]
        return [moments_cost(shape), *(cost.beside(client=stats_bytes(shape)) for cost in later)]


def _check_enough_vary(data: PreparedData, count: int) -> None:
    varying = int(data.survey.active.sum())
    if not varying:
        raise InputError("Every column is constant or excluded, so there is nothing to choose.")
    if varying < count:
        message = f"Only {varying} columns vary, so the {count} selected include constant ones."
        warnings.warn(message, SelectionWarning, stacklevel=4)
