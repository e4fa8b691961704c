"""Columns ranked by the stationary distribution of a random walk on their similarity graph.

From column i the walk steps to j with chance P_ij = w_ij·r_j / Σ_k w_ik·r_k, for a prior r. The
idea is from Mudiyanselage and Zhang, "Feature Selection with Graph Mining Technology" (2019).
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from dfs.blocks.checkpoint import Bundle, resumable
from dfs.blocks.job import report_round, stage
from dfs.blocks.rows import RowBlocks
from dfs.errors import InputError
from dfs.graph.graph import Adjacency
from dfs.graph.steering import Steering
from dfs.kernels.block import reciprocal
from dfs.methods.base import MethodResult, warn_unless_converged
from dfs.methods.feedback import Feedback
from dfs.methods.priors import prior_from_labels
from dfs.parameters import check_count, check_number
from dfs.preprocessing.data import PreparedData
from dfs.selection.rules import FeatureScores, order_columns
from dfs.solver.power import power_iteration
from dfs.types import Array, Convergence

if TYPE_CHECKING:
    from dfs.io.target import Target


@dataclass(frozen=True)
class WalkOptions:
    damping: float = 0.85
    tol: float = 1e-8
    max_iter: int = 1000

    def __post_init__(self) -> None:
        check_number("damping", self.damping, "[0, 1]")
        check_number("tol", self.tol, "[0, inf)")
        check_count("max_iter", self.max_iter)


def markov(
    data: PreparedData,
    target: Target | None = None,
    *,
    graph_of: Callable[[PreparedData], Adjacency],
    prior: Array | str,
    steering: Steering,
    feedback: Feedback | None,
    options: WalkOptions,
) -> MethodResult:
    weights = _prior_weights(prior, data, target)  # first, since bad labels are found sooner
    graph = graph_of(data)

    def walked(weights: Array) -> MethodResult:
        steps, restart = steering.steer(graph, weights)
        scores, convergence = walk(steps, restart, options)
        attributes = {"prior_": restart / restart.sum()}
        return MethodResult(
            FeatureScores(scores, weights=scores), graph, convergence, attributes=attributes
        )

    with stage("walk"):
        outcome = walked(weights)
    if feedback is None or target is None:
        return outcome
    shares: list[Array] = []

    def again(picks: Array) -> MethodResult:
        shares.append(feedback.shares(picks, data, target))
        return walked(feedback.blended(weights, shares))

    with stage("feedback"):
        return _fed_back(outcome, feedback, data, again)


def _prior_weights(prior: Array | str, data: PreparedData, target: Target | None) -> Array:
    if isinstance(prior, str):
        assert target is not None
        with stage("prior"):
            prior = prior_from_labels(prior, data, target)
    # No step leads to a node whose prior is 0, which takes it out of any graph.
    weights = prior * data.survey.active
    if not weights.any():
        raise InputError("The prior is 0 on every column that is neither constant nor excluded.")
    return weights


def _fed_back(
    outcome: MethodResult,
    feedback: Feedback,
    data: PreparedData,
    again: Callable[[Array], MethodResult],
) -> MethodResult:
    """Walk again until a selection recurs, since the model has nothing new to say of it."""

    def selected(outcome: MethodResult) -> list[int]:
        columns = order_columns(data, outcome.features, feedback.request)
        return sorted(columns[: feedback.request.count].tolist())

    seen, recurs = [selected(outcome)], False
    changes: list[int] = []
    while not recurs and len(changes) < feedback.most_rounds:
        outcome = again(np.array(seen[-1]))
        picks = selected(outcome)
        changes.append(len(set(picks) - set(seen[-1])))
        recurs = picks in seen
        seen.append(picks)
    remedy = "Raise feedback_rounds, or lower feedback_weight."
    warn_unless_converged(Convergence(recurs, tuple(changes)), "Model feedback", remedy)
    facts = {"changed_picks": changes, "settled": changes[-1] == 0}
    return replace(outcome, diagnostics={"feedback": facts})


def walk(graph: Adjacency, prior: Array, options: WalkOptions) -> tuple[Array, Convergence]:
    """π, and how its iteration ended."""
    found = resumable(
        "walk", lambda: [graph.identity, prior, options], lambda: _walk(graph, prior, options)
    )
    convergence = Convergence.among(found)
    warn_unless_converged(convergence, "The random walk", "Raise max_iter, or lower damping.")
    return found["scores"], convergence


def _walk(graph: Adjacency, prior: Array, options: WalkOptions) -> Bundle:
    restart = graph.layout.arrange(RowBlocks.of(prior / prior.sum()))
    outflow = graph.operator().apply(restart).persist()
    mass, convergence = power_iteration(
        graph.reversed().operator(left=restart, right=outflow.map(reciprocal)),
        restart,
        outflow.map(np.equal, 0).persist(),
        damping=options.damping,
        tol=options.tol,
        max_iter=options.max_iter,
        observe=report_round,
    )
    return {"scores": graph.layout.restore(mass).gather(), **vars(convergence)}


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
