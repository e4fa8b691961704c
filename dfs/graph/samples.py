"""The graph between rows: neighbours, made symmetric, with distances turned into weights."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from dfs.blocks.layout import Layout
from dfs.blocks.reuse import reused
from dfs.blocks.rows import RowBlocks
from dfs.blocks.sizing import block_bounds
from dfs.blocks.sparse import LocalRows, SparseRows, transposed
from dfs.errors import InputError
from dfs.graph.adjacency import Adjacency, resumable_graph
from dfs.graph.capacity import check_edges_fit
from dfs.graph.exact import exact_search
from dfs.graph.found import Found
from dfs.graph.neighbors import SEARCHES, find_graph_neighbors, is_exact, points_of
from dfs.graph.projection import Projection, whitening
from dfs.kernels.draws import sample_rows
from dfs.kernels.search import Wanted, count_within
from dfs.kernels.weights import as_distances, farthest, heat_weights, positive_median, union
from dfs.moments.scaled import Scaled, scale_matrix
from dfs.parameters import check_choice, check_count, check_number, is_auto
from dfs.records import Array

SIGMA_FLOOR = 1e-3
ROWS_FOR_MEDIAN = 100_000
SPARSE_NEIGHBORS = 15


@dataclass(frozen=True)
class SampleGraphOptions:
    n_neighbors: int | str = "auto"
    radius: float | None = None
    metric: str = "euclidean"
    neighbors: str = "auto"
    bandwidth: float | str = "local"
    bandwidth_scale: float = 1.0

    def __post_init__(self) -> None:
        check_choice("metric", self.metric, ("euclidean", "cosine"))
        check_choice("neighbors", self.neighbors, SEARCHES)
        check_number("bandwidth_scale", self.bandwidth_scale, "(0, inf)")
        if isinstance(self.bandwidth, str):
            check_choice(
                "bandwidth, unless a number,", self.bandwidth, ("local", "median", "binary")
            )
        else:
            check_number("bandwidth", self.bandwidth, "(0, inf)")
        if not is_auto(self.n_neighbors):
            check_count("n_neighbors", self.n_neighbors)
        if self.radius is not None:
            check_number("radius", self.radius, "(0, 1e150]")  # it is squared
            if not is_auto(self.n_neighbors):
                raise InputError("Give n_neighbors or radius, not both.")
            if self.neighbors == "approximate":
                raise InputError("A radius search is always exact. Leave neighbors at 'auto'.")

    def needs_gram(self, n_rows: int) -> bool:
        return self.radius is None and not is_exact(self.neighbors, n_rows)

    def neighbor_count(self, n_rows: int, is_sparse: bool) -> int:
        if is_auto(self.n_neighbors):
            usual = SPARSE_NEIGHBORS if is_sparse else min(max(round(math.log(n_rows)) - 2, 5), 15)
            return min(usual, n_rows - 1)
        check_enough_rows(int(self.n_neighbors), n_rows)
        return int(self.n_neighbors)


def check_enough_rows(n_neighbors: int, n_rows: int) -> None:
    if n_neighbors >= n_rows:
        raise InputError(
            f"n_neighbors={n_neighbors} needs more rows than n_samples={n_rows}, since a row is "
            f"never its own neighbour. Ask for at most {n_rows - 1}."
        )


def build_sample_graph(
    data: Scaled, options: SampleGraphOptions, seed: int, basis: Array | None = None
) -> Adjacency:
    """The graph between the rows of Z or, given a `basis`, between those of Z · basis."""
    return resumable_graph(
        lambda: ["samples", data.identity, options, seed, basis],
        lambda: _build(data, options, seed, basis),
    )


def _build(data: Scaled, options: SampleGraphOptions, seed: int, basis: Array | None) -> Adjacency:
    search = replace(options, bandwidth="local", bandwidth_scale=1.0)
    distances, layout, facts = reused(
        "neighbours",
        (data, search, seed, None if basis is None else basis.tobytes()),
        lambda: _distances(data, search, seed, basis),
    )
    sigma = _bandwidths(distances, options, seed)
    edges = SparseRows.of(distances.map(union, transposed(distances)))
    del distances
    weights = edges.blocks.map(_weighted, edges.with_halo(sigma)).hold()
    return Adjacency(replace(edges, blocks=weights), layout, True, facts)


def _distances(
    data: Scaled, options: SampleGraphOptions, seed: int, basis: Array | None
) -> tuple[RowBlocks, Layout, dict[str, Any]]:
    cosine = options.metric == "cosine"
    if basis is None and data.scale == "whiten":
        basis = whitening(data, seed)
    if basis is None and cosine and not data.survey.unit:
        data = _on_unit_rows(data, options, seed)
    projection = None if basis is None else Projection(data, basis, cosine)
    n_present = data.n_rows - data.survey.tally.empty_rows
    if n_present < 2:
        raise InputError(
            f"Only {n_present} of the {data.n_rows} rows have a value that is not zero."
        )
    if options.radius is None:
        k = options.neighbor_count(n_present, data.survey.matrix.is_sparse)
        search = projection.neighbors if projection else partial(find_graph_neighbors, data)
        found = search(k, options.neighbors, seed)
        facts: dict[str, Any] = {"n_neighbors": k}
    else:
        found = _within_radius(data, projection, options.radius, cosine)
        facts = {"radius": float(options.radius)}
    facts |= {**found.facts, "empty_rows": data.n_rows - n_present}
    return *_distance_blocks(found), facts


def _on_unit_rows(data: Scaled, options: SampleGraphOptions, seed: int) -> Scaled:
    """Cosine reads the values as they are, whatever the columns' scaling."""
    matrix, excluded, with_gram = (
        data.survey.matrix,
        data.survey.excluded,
        options.needs_gram(data.n_rows),
    )
    return scale_matrix(
        matrix, "l2", with_gram=with_gram, excluded=excluded, nan_policy="mean", seed=seed
    )


def _within_radius(
    data: Scaled, projection: Projection | None, radius: float, cosine: bool
) -> Found:
    # Between unit rows, the squared distance is twice the cosine distance.
    wanted = Wanted((projection or data).factor, radius=math.sqrt(2 * radius) if cosine else radius)
    points = projection.points().hold() if projection else points_of(data)
    specimens = (projection or data.survey.tally).specimens
    edges = points.reduce(count_within, specimens, wanted) * data.n_rows / len(specimens)
    check_edges_fit(edges, f"radius={radius}", "Use a smaller radius, or n_neighbors.")
    return exact_search(data, points, wanted)


def _distance_blocks(found: Found) -> tuple[RowBlocks, Layout]:
    """Directed CSR blocks. Those of an exact search were sized for X, so they are joined."""
    n = found.edges.n_rows
    distances = found.edges.map(as_distances, n)
    if found.layout.shuffled or not distances.is_lazy:
        return distances.hold(), found.layout
    distances = distances.reblock(block_bounds(n, 256)).hold()
    return distances, Layout.natural(distances)


def _bandwidths(distances: RowBlocks, options: SampleGraphOptions, seed: int) -> RowBlocks:
    """σ for each row. An infinite one makes every weight 1."""
    local = distances.map(farthest)
    sample = sample_rows(distances.n_rows, ROWS_FOR_MEDIAN, seed)
    if options.bandwidth == "local":
        sigma = local.map(np.maximum, SIGMA_FLOOR * positive_median(local.take(sample)))
    elif options.bandwidth == "median":
        sigma = local.map(np.full_like, positive_median(distances.take(sample).data))
    else:
        sigma = local.map(
            np.full_like, np.inf if options.bandwidth == "binary" else options.bandwidth
        )
    return sigma.map(np.multiply, options.bandwidth_scale).hold()


def _weighted(rows: LocalRows, sigma: Array) -> LocalRows:
    return replace(rows, matrix=heat_weights(rows.matrix, sigma))
