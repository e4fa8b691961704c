"""Balanced spectral feature selection.

Over an embedding Y with YᵀY = I and 1ᵀY = 0, weights W and K clusters H, it minimises

    α·tr(YᵀLY) + ‖Y − ZW‖² + ε‖W‖² + β·β_max·Σ_j ‖W_j‖ + γ·(‖Y − P_H·Y‖² + b·Σ_k p_k·ln(K·p_k))

by turns in H, Y and W. The name and the entropy term are from Zhou, Chen, Du and Li (2023), who
use discrete labels, an ℓ2,0 constraint and ADMM. This is an ℓ2,1 relaxation.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from dfs.blocks.checkpoint import Bundle, resumable
from dfs.blocks.progress import stage
from dfs.graph.adjacency import Adjacency
from dfs.graph.samples import SampleGraphOptions, build_sample_graph
from dfs.kernels.block import reciprocal
from dfs.methods.alternation import Alternation, alternate
from dfs.methods.bsfs_options import MOST_ESTIMATED_CLUSTERS, BalancedOptions
from dfs.methods.clusters import Spectrum
from dfs.methods.embedding import embed, most_components, placed_for
from dfs.methods.laplacian import laplacian
from dfs.methods.outcome import Outcome, per_row_array, warn_unless_converged
from dfs.methods.spaces import FullSpace, Subspace
from dfs.moments.scaled import Scaled
from dfs.parameters import is_auto
from dfs.records import Array, Convergence
from dfs.selection.choose import Merits
from dfs.solver.irls import row_norms

COLUMNS_BESIDE_EMBEDDING = 1.0
"""How much all columns together count in `cover`, against the embedding."""


def bsfs(
    data: Scaled, graph: Adjacency, options: BalancedOptions, edges: SampleGraphOptions, seed: int
) -> Outcome:
    """Each graph update starts the objective afresh, so the outcome is that of the last graph."""
    estimate = {}
    if is_auto(options.n_clusters):
        lowest = np.append(0, Spectrum.of(graph, MOST_ESTIMATED_CLUSTERS, seed).values)
        options = replace(options, n_clusters=max(int(np.diff(lowest).argmax()) + 1, 2))
        estimate = {"n_clusters_estimated_from": lowest.tolist()}
    outcome = _on_one_graph(data, graph, options, seed)
    for _ in range(options.graph_updates):
        with stage("graph"):
            graph = build_sample_graph(data, edges, seed, outcome.attributes["weights_"]).placed()
        outcome = _on_one_graph(data, graph, options, seed)
    return replace(outcome, diagnostics=outcome.diagnostics | estimate)


def _on_one_graph(data: Scaled, graph: Adjacency, options: BalancedOptions, seed: int) -> Outcome:
    lengths = laplacian(data, graph).merits.weights if options.init == "laplacian" else None
    with stage("embedding"):
        most = most_components(graph)
        count, width = options.embedding_widths(data.n_rows, most)
        in_subspace = options.in_subspace(data.n_rows)
        dtype = graph.weights.dtype
        tol = 1e-3 if dtype == np.float32 else 1e-5
        solving = placed_for(graph, width, dtype)
        pairs = embed(solving, count, width, tol, dtype, seed)

    def minimise() -> Bundle:
        space = (Subspace if in_subspace else FullSpace)(data, solving, pairs.vectors, count)
        state = Alternation(data, space, options, lengths, seed)
        return {
            **vars(alternate(state, options)),
            "target": state.target,
            "nearness": state.nearness(),
            "weights": state.regression.weights,
            "embedding": solving.layout.restore(space.rows(state.embedding)),
            "labels": solving.layout.restore(state.clusters.labels),
            "cluster_sizes": state.clusters.sizes.tolist(),
        }

    with stage("alternation"):
        found = resumable(
            "alternation", lambda: [data.identity, solving.identity, options, seed], minimise
        )
        eigenvalues = np.maximum(1 - pairs.values[:count], 0)
        attributes = {
            "n_clusters_": len(found["cluster_sizes"]),
            "eigenvalues_": eigenvalues,
            "weights_": found["weights"],
            "embedding_": per_row_array(found["embedding"], (count,), dtype),
            "labels_": per_row_array(found["labels"], (), np.int32),
        }
    convergence = Convergence.among(found)
    warn_unless_converged(convergence, "BSFS", "Raise max_iter.")
    diagnostics = {
        "n_clusters": attributes["n_clusters_"],
        "eigenvalues": eigenvalues.tolist(),
        "eigensolver_products": pairs.products,
        "cluster_sizes": found["cluster_sizes"],
        "subspace": in_subspace,
    }
    merits = _merits(data, found["weights"], found["target"], found["nearness"])
    return Outcome(merits, graph, convergence, diagnostics, attributes)


def _merits(data: Scaled, weights: Array, target: Array, nearness: Array) -> Merits:
    """A few eigenvectors miss what tells similar groups apart, so `cover` explains columns too.

    Half of their worth goes by the share of a column that lies in Y, and half is spread evenly.
    """
    active, lengths = data.survey.active, data.squared_lengths
    signal = row_norms(target) ** 2 * reciprocal(lengths)
    worth = (signal + signal[active].mean()) * active
    worth *= COLUMNS_BESIDE_EMBEDDING * target.shape[1] / (worth @ lengths or 1)
    return Merits(row_norms(weights), worth, target, nearness, noise=1 - signal)
