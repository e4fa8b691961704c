"""Columns ranked by the stationary distribution of a random walk on their similarity graph.

From column i the walk steps to j with chance P_ij = w_ij·r_j / Σ_k w_ik·r_k, for a prior r. The
idea is from Mudiyanselage and Zhang, "Feature Selection with Graph Mining Technology" (2019).
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from dfs.blocks.checkpoint import Bundle, resumable
from dfs.blocks.progress import report_round, stage
from dfs.blocks.rows import RowBlocks
from dfs.errors import InputError
from dfs.graph.adjacency import Adjacency
from dfs.kernels.block import reciprocal
from dfs.methods.outcome import Outcome, warn_unless_converged
from dfs.moments.scaled import Scaled
from dfs.parameters import check_count, check_number
from dfs.records import Array, Convergence
from dfs.selection.choose import Merits
from dfs.solver.power import power_iteration


@dataclass(frozen=True)
class WalkOptions:
    damping: float = 0.85
    tol: float = 1e-8
    max_iter: int = 1000

    def __post_init__(self) -> None:
        check_number("damping", self.damping, "[0, 1]")
        check_number("tol", self.tol, "[0, inf)")
        check_count("max_iter", self.max_iter)


def markov(data: Scaled, graph: Adjacency, prior: Array, options: WalkOptions) -> Outcome:
    # No step leads to a node whose prior is 0, which takes it out of any graph.
    prior = prior * data.survey.active
    if not prior.any():
        raise InputError("The prior is 0 on every column that is neither constant nor excluded.")
    with stage("walk"):
        scores, convergence = walk(graph, prior, options)
    return Outcome(Merits(scores, weights=scores), graph, convergence)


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
    outflow = graph.operator().apply(restart).hold()
    mass, convergence = power_iteration(
        graph.reversed().operator(left=restart, right=outflow.map(reciprocal)),
        restart,
        outflow.map(np.equal, 0).hold(),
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
