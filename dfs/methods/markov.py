"""Columns ranked by the stationary distribution of a random walk on their similarity graph.

From column i the walk steps to j with chance P_ij = w_ij·r_j / Σ_k w_ik·r_k, for a prior r. The
idea is from Mudiyanselage and Zhang, "Feature Selection with Graph Mining Technology" (2019).
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from dfs.blocks.checkpoint import Bundle, resumable
from dfs.blocks.exchange import SparseRows
from dfs.blocks.job import report_round, stage
from dfs.blocks.resources import gather_limit
from dfs.blocks.rows import RowBlocks
from dfs.errors import InputError
from dfs.graph.features import FeatureGraphOptions, build_feature_graph
from dfs.graph.graph import Adjacency, component_labels
from dfs.kernels.block import entry_rows, only_entries, reciprocal, scale_rows, with_values
from dfs.methods.base import Algorithm, FitContext, Solution
from dfs.methods.priors import Feedback, feedback_cost, prior_cost, prior_from_labels
from dfs.parameters import check_choice, check_count, check_number
from dfs.plan.costs import (
    COPIES_WHILE_MIRRORED,
    Cost,
    GraphSize,
    Shape,
    feature_graph_size,
    iterating_cost,
)
from dfs.preprocessing.data import WIDEST_HELD_GRAM, PreparedData
from dfs.selection.scores import FeatureScores
from dfs.selection.summary import Summary
from dfs.solver.eigen import power_iteration
from dfs.types import Array, Block, Convergence, size_of


@dataclass(frozen=True)
class WalkOptions:
    damping: float = 0.85
    tol: float = 1e-8
    max_iter: int = 1000

    def __post_init__(self) -> None:
        check_number("damping", self.damping, "[0, 1]")
        check_number("tol", self.tol, "[0, inf)")
        check_count("max_iter", self.max_iter)


@dataclass(frozen=True, eq=False)
class Markov(Algorithm):
    graph: Adjacency | FeatureGraphOptions
    """The user's graph, or how to build one."""
    prior: Array | str
    transitions: TransitionRules
    feedback: Feedback | None
    options: WalkOptions

    def fit(self, data: PreparedData, context: FitContext) -> Solution:
        prior = self._prior_weights(data, context)  # first, since bad labels are found sooner
        graph = self.graph
        if isinstance(graph, FeatureGraphOptions):
            with stage("graph"):
                layers, cache = self.transitions.layers, context.cache
                graph = build_feature_graph(data, graph, context.seed, layers, cache=cache).placed()
        with stage("walk"):
            result = self._walk_on(graph, prior)
        if self.feedback is None:
            return result
        with stage("feedback"):
            return self._with_feedback(self.feedback, result, prior, data, context)

    def check_update(self, earlier: Summary) -> None:
        if not earlier.covariance.is_complete:
            raise InputError(
                f"The Markov ranking takes more rows only up to {WIDEST_HELD_GRAM:,} columns, "
                "since the summary must hold all their correlations. Fit again on all rows."
            )

    def _prior_weights(self, data: PreparedData, context: FitContext) -> Array:
        prior = self.prior
        if isinstance(prior, str):
            with stage("prior"):
                prior = prior_from_labels(prior, data, context.labels)
        # No step leads to a node whose prior is 0, which takes it out of any graph.
        weights = prior * data.active
        if not weights.any():
            raise InputError(
                "The prior is 0 on every column that is neither constant nor excluded."
            )
        return weights

    def _walk_on(self, graph: Adjacency, prior: Array) -> Solution:
        steps, restart = self.transitions.apply(graph, prior)
        scores, convergence = walk(steps, restart, self.options)
        features, attributes = FeatureScores(scores, scores), {"prior_": restart / restart.sum()}
        return Solution(features, graph, convergence, attributes=attributes)

    def _with_feedback(
        self,
        feedback: Feedback,
        result: Solution,
        prior: Array,
        data: PreparedData,
        context: FitContext,
    ) -> Solution:
        """Walk again until a selection recurs, since the model has nothing new to say of it."""
        graph = result.graph
        assert isinstance(graph, Adjacency)
        seen, recurs = [_picks(data, result, context)], False
        shares: list[Array] = []
        changes: list[int] = []
        while not recurs and len(changes) < feedback.most_rounds:
            shares.append(feedback.shares(np.array(seen[-1]), data, context.labels))
            result = self._walk_on(graph, feedback.blended(prior, shares))
            picks = _picks(data, result, context)
            changes.append(len(set(picks) - set(seen[-1])))
            recurs = picks in seen
            seen.append(picks)
        remedy = "Raise feedback_rounds, or lower feedback_weight."
        Convergence(recurs, tuple(changes)).warn_unless_converged("Model feedback", remedy)
        facts = {"changed_picks": changes, "settled": changes[-1] == 0}
        return replace(result, diagnostics={"feedback": facts})

    def costs(self, shape: Shape, context: FitContext, selection: Cost) -> list[Cost]:
        if isinstance(self.graph, Adjacency):
            graph = GraphSize.of(self.graph)
        else:
            layers = self.transitions.layers
            n_layers = 1 if layers is None else int(layers.max()) + 1
            graph = feature_graph_size(shape, self.graph, n_layers)
        later = [_walk_cost(shape, graph, self.transitions)]
        if self.feedback is not None:
            later.append(feedback_cost(shape, later[0], selection, context.n_picks))
        earlier = [prior_cost(shape, self.prior)] if isinstance(self.prior, str) else []
        return [*earlier, *graph.with_later(*later, selection)]


def _picks(data: PreparedData, result: Solution, context: FitContext) -> list[int]:
    return sorted(result.select(data, context).columns.tolist())


def _walk_cost(shape: Shape, graph: GraphSize, transitions: TransitionRules) -> Cost:
    """Return the walk's cost. One that is not plain has a directed graph and its transpose."""
    cost = iterating_cost(shape, graph, "walk", 16)
    if transitions.is_plain:
        return cost
    domain = size_of(transitions.domain)
    copies = COPIES_WHILE_MIRRORED * (graph.nbytes + domain)
    place = {"client": copies} if graph.nbytes < gather_limit() else {"held": copies}
    return cost.plus(client=domain).plus(**place)


def walk(graph: Adjacency, prior: Array, options: WalkOptions) -> tuple[Array, Convergence]:
    """Return π, and how its iteration ended."""

    def iterate() -> Bundle:
        restart = graph.layout.arrange(RowBlocks.of(prior / prior.sum()))
        outflow = graph.times(restart).persist()
        step = graph.reversed().scaled(restart, outflow.map(reciprocal))
        dangling = outflow.map(np.equal, 0).persist()
        mass, ending = power_iteration(
            step, restart, dangling, **vars(options), observe=report_round
        )
        return {"scores": graph.layout.restore(mass).gather(), **vars(ending)}

    found = resumable("walk", lambda: [graph.fingerprint, prior, options], iterate)
    convergence = Convergence.among(found)
    convergence.warn_unless_converged("The random walk", "Raise max_iter, or lower damping.")
    return found["scores"], convergence


def checked_prior(prior: Any, n_nodes: int) -> Array:
    if prior is None:
        return np.ones(n_nodes)
    values = np.asarray(prior)
    if values.shape != (n_nodes,) or values.dtype.kind not in "biuf":
        raise InputError(
            f"prior must be an array of {n_nodes} numbers, one for each column; got shape "
            f"{values.shape} and type {values.dtype}."
        )
    if not np.isfinite(values).all() or (values < 0).any() or not values.any():
        raise InputError("prior must be finite and non-negative, with a positive sum.")
    return values.astype(np.float64) / values.max()


@dataclass(frozen=True, eq=False)
class TransitionRules:
    """Changes to the walk's steps, for a domain graph, modalities and connected components.

    Dividing some of i's edges by their Σ w_ij·r_j gives them a fixed chance together, whatever
    their unit, their number and the prior r.
    """

    components: str = "teleport"
    domain: Block | None = None
    domain_weight: float = 0.5
    layers: Array | None = None
    """Each column's modality, from 0."""
    coupling: float = 0.2

    def __post_init__(self) -> None:
        check_choice("components", self.components, ("teleport", "largest"))
        check_number("domain_weight", self.domain_weight, "[0, 1]")
        check_number("coupling", self.coupling, "[0, 1]")

    @property
    def blends(self) -> bool:
        """Return whether both graphs are used. At a weight of 1, only the domain graph is."""
        return self.domain is not None and 0 < self.domain_weight < 1

    @property
    def is_plain(self) -> bool:
        return not self.blends and self.layers is None and self.components == "teleport"

    def apply(self, graph: Adjacency, prior: Array) -> tuple[Adjacency, Array]:
        """Return the graph and the prior on which a plain walk takes these steps."""
        if self.is_plain:
            return graph, prior
        order, prior = graph.layout.rows.gather(), self._balanced(prior)
        steps = graph.weights.in_full()
        if self.domain is not None and self.blends:
            domain = graph.layout.align(RowBlocks.of(self.domain[order][:, order]))
            steps = steps.map(_blended, domain, prior[order], self.domain_weight)
        if self.layers is not None:
            arguments = self.layers[order], prior[order], self.coupling
            steps = steps.map(_layered, steps.row_numbers(), *arguments)
        steps = steps.map(_between_visited, steps.row_numbers(), prior[order] > 0)
        symmetric = graph.symmetric and not self.blends and self.layers is None
        graph = replace(graph, weights=SparseRows.of(steps), symmetric=symmetric)
        if self.components == "largest":
            labels = component_labels(graph)[np.argsort(order)]
            sizes = np.bincount(labels, prior > 0)[labels]
            prior = self._balanced(prior * (labels == labels[sizes.argmax()]))
        return graph, prior

    def _balanced(self, prior: Array) -> Array:
        """Rescale the prior so that the walk restarts in every layer equally often."""
        if self.layers is None:
            return prior
        return prior * reciprocal(np.bincount(self.layers, prior))[self.layers]


def _blended(own: Block, domain: Block, prior: Array, weight: float) -> Block:
    own = scale_rows(own, (1 - weight) * reciprocal(own @ prior))
    return own + scale_rows(domain, weight * reciprocal(domain @ prior))


def _layered(block: Block, rows: Array, layers: Array, prior: Array, coupling: float) -> Block:
    """Rescale edges so that the other layers a node is joined to share `coupling` equally."""
    n_layers = layers.max() + 1
    groups = entry_rows(block).astype(np.int64) * n_layers + layers[block.indices]
    sums = np.bincount(groups, block.data * prior[block.indices], len(rows) * n_layers)
    flows = sums.astype(np.float64).reshape(-1, n_layers)
    own_layer = layers[rows, None] == np.arange(n_layers)
    others = ((flows > 0) & ~own_layer).sum(axis=1, keepdims=True)
    chances = np.where(own_layer, 1 - coupling, coupling / np.maximum(others, 1))
    return with_values(block, block.data * (chances * reciprocal(flows)).ravel()[groups])


def _between_visited(block: Block, rows: Array, visited: Array) -> Block:
    """Drop the edges that the walk never takes, which would join components."""
    is_taken = visited[rows][entry_rows(block)] & visited[block.indices] & (block.data > 0)
    return only_entries(block, is_taken)
