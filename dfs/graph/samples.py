"""The graph between rows: neighbours, made symmetric, with distances turned into weights.

Neighbours are sought among the scaled rows, or among their coordinates on a basis (`Space`).
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from operator import add, attrgetter
from typing import Any

import numpy as np

from dfs.blocks.checkpoint import NO_CACHE, StageCache
from dfs.blocks.exchange import Layout, LocalRows, SparseRows, visit_pairs
from dfs.blocks.resources import block_bounds, check_edges_fit, current_resources
from dfs.blocks.rows import RowBlocks
from dfs.blocks.tasks import Part, call, shared
from dfs.errors import InputError
from dfs.graph.graph import Adjacency, AnyGraph, resumable_graph
from dfs.graph.landmarks import (
    BYTES_A_ROW,
    LandmarkGraph,
    holds_points,
    link_count,
    link_to_landmarks,
)
from dfs.graph.search import (
    COMPONENTS,
    GRAPH_EFFORT,
    LEAST_ROW_BYTES,
    NEIGHBORS_EFFORT,
    SEARCHES,
    Neighbors,
    approximate_search,
)
from dfs.kernels.block import (
    Scaling,
    entry_rows,
    float64_times,
    project,
    sample_rows,
    scaled_times,
    unit_rows,
    with_values,
)
from dfs.kernels.moments import as_points
from dfs.kernels.neighbors import (
    LARGEST_EXPONENT,
    Nearest,
    Points,
    SearchSpec,
    count_within,
    search_among,
    search_pair,
)
from dfs.parameters import check_choice, check_count, check_number, is_auto
from dfs.preprocessing.data import PreparedData
from dfs.preprocessing.gram import principal_components, rough_components, signal_components
from dfs.preprocessing.prepare import with_unit_rows
from dfs.types import Array, ArrayRecord, Block

MOST_ROWS_FOR_EXACT = 20_000
SIGMA_FLOOR = 1e-3
ROWS_FOR_MEDIAN = 100_000
SPARSE_NEIGHBORS = 15
WIDEST_UNPROJECTED = 128
MOST_CENTRED_VALUES = 2**25
CHECKED_ROW_BYTES = 2048
"""The recall among wider rows than this is measured on fewer of them."""

ROWS_PER_COMPONENT = 3
"""Whitening needs this many rows per component, or all rows become equally far apart."""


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
        check_choice("neighbors", self.neighbors, (*SEARCHES, "landmarks"))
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
            if self.neighbors in ("approximate", "landmarks"):
                raise InputError("A radius search is always exact. Leave neighbors at 'auto'.")

    @property
    def on_landmarks(self) -> bool:
        return self.neighbors == "landmarks"

    def with_landmarks(self) -> SampleGraphOptions:
        """Return these options with landmarks, unless the user chose the search."""
        is_open = self.neighbors == "auto" and self.radius is None
        return replace(self, neighbors="landmarks") if is_open else self

    def needs_gram(self, n_rows: int) -> bool:
        return self.radius is None and not is_exact(self.neighbors, n_rows)

    def neighbor_count(self, n_rows: int, is_sparse: bool) -> int:
        if self.on_landmarks:
            return link_count(None if is_auto(self.n_neighbors) else int(self.n_neighbors), n_rows)
        if is_auto(self.n_neighbors):
            default = (
                SPARSE_NEIGHBORS if is_sparse else min(max(round(math.log(n_rows)) - 2, 5), 15)
            )
            return min(default, n_rows - 1)
        check_enough_rows(int(self.n_neighbors), n_rows)
        return int(self.n_neighbors)


def check_enough_rows(n_neighbors: int, n_rows: int) -> None:
    if n_neighbors >= n_rows:
        raise InputError(
            f"n_neighbors={n_neighbors} needs more rows than n_samples={n_rows}, since a row is "
            f"never its own neighbour. Ask for at most {n_rows - 1}."
        )


def build_sample_graph(
    data: PreparedData,
    options: SampleGraphOptions,
    seed: int,
    basis: Array | None = None,
    cache: StageCache = NO_CACHE,
) -> AnyGraph:
    """Return the graph between the rows of Z or, given a `basis`, between those of Z · basis."""

    def build() -> AnyGraph:
        if options.on_landmarks:
            return cache.get("landmarks", (options, *key), lambda: _linked(space(), options, seed))
        search = replace(options, bandwidth="local", bandwidth_scale=1.0)
        distances, layout, facts = cache.get(
            "neighbours", (search, *key), lambda: _distances(space(), search, seed)
        )
        sigma = _bandwidths(distances, options, seed)
        edges = SparseRows.symmetric(distances)
        del distances
        weights = edges.blocks.map(_weighted, edges.with_halo(sigma)).persist()
        return Adjacency(replace(edges, blocks=weights), layout, True, facts)

    space = partial(Space.of, data, options, seed, basis)
    key = data, seed, None if basis is None else basis.tobytes()
    return resumable_graph(lambda: ["rows", data.fingerprint, options, seed, basis], build)


def searches_components(options: SampleGraphOptions, n: int, d: int, is_low_rank: bool) -> bool:
    """Return whether to search on components. Sparse rows centred by batch are dense and costly."""
    if options.radius is not None or options.neighbors == "exact" or d <= WIDEST_UNPROJECTED:
        return False
    return options.needs_gram(n) or (is_low_rank and n * d > MOST_CENTRED_VALUES)


@dataclass(frozen=True, eq=False)
class Space:
    """Where distances are measured: between scaled rows, or between those of Z · basis."""

    data: PreparedData
    basis: Array | None = None
    unit: bool = False
    """Whether the rows of Z · basis get length 1."""

    @classmethod
    def of(
        cls, data: PreparedData, options: SampleGraphOptions, seed: int, basis: Array | None
    ) -> Space:
        cosine = options.metric == "cosine"
        if basis is None and data.scale == "whiten":
            basis = _whitening(data, seed)
        if basis is None and cosine and not data.unit:
            data = with_unit_rows(data, options.needs_gram(data.n_rows), seed)
        if (n_present := data.n_rows - data.stats.empty_rows) < 2:
            raise InputError(
                f"Only {n_present} of the {data.n_rows} rows have a value that is not zero."
            )
        if basis is None and (
            options.on_landmarks
            or (data.is_low_rank and searches_components(options, *data.dataset.shape, True))
        ):
            return cls(data, _basis(data, signal_components, seed) / data.gain)
        return cls(data, basis, cosine)

    @property
    def factor(self) -> Array:
        return self.data.factor if self.basis is None else np.ones(self.basis.shape[1])

    def points(self, in_float64: bool = False) -> RowBlocks:
        if self.basis is None:
            return points_of(self.data)
        if not self.data.is_low_rank:
            arguments = self.data.scaling, self.basis, self.unit, in_float64
            return points_of(self.data).map(_projected, *arguments)
        rows = self.data.times(self.basis)
        rows = rows.map(unit_rows) if self.unit else rows
        return rows.map(as_points, rows.row_numbers(), False)

    def nearest(self, k: int, search: str, seed: int) -> Neighbors:
        """Return each row's neighbours. An approximate search always has a basis."""
        spec, data = SearchSpec(self.factor, k), self.data
        if is_exact(search, data.n_rows):
            return self.exact_search(self.points(data.float64_gram), spec)
        if self.basis is None:
            return _search_on_components(data, k, seed)
        row_bytes = data.itemsize * len(self.factor)
        points = self.points().joined(row_bytes).persist()
        return approximate_search(points, row_bytes, spec, np.asarray, GRAPH_EFFORT, seed)

    def within(self, radius: float, cosine: bool) -> Neighbors:
        """Return all pairs within the radius, unless a sample shows that they are too many."""
        # Between unit rows, the squared distance is twice the cosine distance.
        spec = SearchSpec(self.factor, radius=math.sqrt(2 * radius) if cosine else radius)
        points, sample = self.points(), self.data.stats.sample
        if self.basis is not None:
            points = points.persist()
            sample = _projected(sample, self.data.scaling, self.basis, self.unit, False)
        edges = points.reduce(count_within, sample, spec) * points.n_rows / len(sample)
        check_edges_fit(edges, f"radius={radius}", "Use a smaller radius, or n_neighbors.")
        return self.exact_search(points, spec)

    def exact_search(self, points: RowBlocks, spec: SearchSpec) -> Neighbors:
        """Search all pairs of blocks. X is read only once if the workers have room for it."""
        resources, data = current_resources(), self.data
        points = points if self.basis is None else points.persist()
        # Every worker ends up with a copy of most blocks.
        if data.cell_bytes * data.n_rows * data.n_features <= resources.room / resources.workers:
            points = points.joined(0, exact_search_run(len(points.parts))).persist()
        blocks, shared_spec = points.as_tasks().parts, shared(spec) if points.is_lazy else spec

        def search(i: int, j: int) -> Part:
            return call(search_pair, shared_spec, *(blocks[index] for index in sorted({i, j})))

        edges = points.with_parts(visit_pairs(len(blocks), search))
        return Neighbors(edges, Layout.natural(edges), {"search": "exact"})


def _projected(
    points: Points, scaling: Scaling, basis: Array, unit: bool, in_float64: bool
) -> Points:
    coordinates = (float64_times if in_float64 else scaled_times)(points.rows, scaling, basis)
    return replace(points, rows=unit_rows(coordinates) if unit else coordinates)


def _linked(space: Space, options: SampleGraphOptions, seed: int) -> LandmarkGraph:
    data, width = space.data, len(space.factor)
    points = space.points().joined(max(width * data.itemsize, BYTES_A_ROW))
    nbytes = data.n_rows * data.n_features * data.cell_bytes
    if holds_points(current_resources(), data.n_rows * width * data.itemsize, nbytes):
        points = points.persist()
    count = options.neighbor_count(data.n_rows, data.dataset.is_sparse)
    links, facts = link_to_landmarks(
        points, count, options.bandwidth, options.bandwidth_scale, seed
    )
    facts |= {"components": width, "empty_rows": data.stats.empty_rows}
    return LandmarkGraph.of(links, facts)


def _distances(
    space: Space, options: SampleGraphOptions, seed: int
) -> tuple[RowBlocks, Layout, dict[str, Any]]:
    """Return directed CSR blocks of distances, their layout, and how they were found."""
    n, n_empty = space.data.n_rows, space.data.stats.empty_rows
    if options.radius is None:
        k = options.neighbor_count(n - n_empty, space.data.dataset.is_sparse)
        found = space.nearest(k, options.neighbors, seed)
        facts = {"n_neighbors": k, **found.facts}
        if space.basis is not None:
            facts["components"] = len(space.factor)
    else:
        found = space.within(options.radius, options.metric == "cosine")
        facts = {"radius": float(options.radius), **found.facts}
    distances, layout = found.edges.map(_as_distances, n), found.layout
    if distances.is_lazy and not layout.shuffled:  # these blocks were sized for X
        distances = distances.reblock(block_bounds(n, LEAST_ROW_BYTES))
        layout = Layout.natural(distances)
    return distances.persist(), layout, facts | {"empty_rows": n_empty}


def _bandwidths(distances: RowBlocks, options: SampleGraphOptions, seed: int) -> RowBlocks:
    """Return σ for each row. An infinite one makes every weight 1."""
    local = distances.map(_farthest)
    sample = sample_rows(distances.n_rows, ROWS_FOR_MEDIAN, seed)
    if options.bandwidth == "local":
        sigma = local.map(np.maximum, SIGMA_FLOOR * _positive_median(local.take(sample)))
    elif options.bandwidth == "median":
        sigma = local.map(np.full_like, _positive_median(distances.take(sample).data))
    else:
        sigma = local.map(
            np.full_like, np.inf if options.bandwidth == "binary" else options.bandwidth
        )
    return sigma.map(np.multiply, options.bandwidth_scale).persist()


def _weighted(rows: LocalRows, sigma: Array) -> LocalRows:
    """Return the weights exp(−d² / (σ_i·σ_j)). Without the cap, an outlier would be cut off."""
    distances, spans = rows.matrix, rows.matrix.data
    with np.errstate(over="ignore"):
        exponent = (spans / sigma[entry_rows(distances)]) * (spans / sigma[distances.indices])
    weights = np.exp(-np.minimum(exponent, LARGEST_EXPONENT))
    return replace(rows, matrix=with_values(distances, weights))


def points_of(data: PreparedData) -> RowBlocks:
    """Return the rows, unless their squared distances would overflow, which loses neighbours."""
    moments = data.stats.moments
    spans = np.subtract(moments.high, moments.low, dtype=np.float64) * data.factor
    if data.itemsize == 4 and 4 * spans @ spans > np.finfo(np.float32).max:
        raise InputError(
            f"A column of X spans {spans.max():.0e}, and float32 cannot square such distances. "
            "Rescale X, convert it to float64, or give a selector scale='zscore'."
        )
    blocks = data.unscaled
    return blocks.map(as_points, blocks.row_numbers(), data.unit)


def is_exact(search: str, n_rows: int) -> bool:
    return search == "exact" or (search == "auto" and n_rows <= MOST_ROWS_FOR_EXACT)


def exact_search_run(n_blocks: int) -> int:
    """Return how many blocks to join, so that about two pairs remain for each original block."""
    return max(1, round(math.sqrt(n_blocks) / 2))


def find_neighbors(data: PreparedData, k: int, search: str, seed: int) -> Neighbors:
    """Return each row's neighbours by distance in the columns of `data` itself."""
    if is_exact(search, data.n_rows):
        return Space(data).nearest(k, search, seed)
    basis = _basis(data, rough_components, COMPONENTS, seed)
    locate = partial(project, scaling=Scaling(data.scaling.mean, data.factor), basis=basis)
    row_bytes, spec = data.cell_bytes * data.n_features, SearchSpec(data.factor, k)
    return approximate_search(points_of(data), row_bytes, spec, locate, NEIGHBORS_EFFORT, seed)


def _search_on_components(data: PreparedData, k: int, seed: int) -> Neighbors:
    """Search on the signal components, and measure on a few rows what that loses."""
    basis, scaling = _basis(data, signal_components, seed), Scaling(data.scaling.mean, data.factor)
    width, row_bytes = basis.shape[1], data.cell_bytes * data.n_features
    sample = data.stats.sample[:: int(np.clip(row_bytes // CHECKED_ROW_BYTES, 1, 4))]
    checked = points_of(data).map(_project_and_check, scaling, basis, sample, k)
    checked = checked.joined(4 * width).persist()
    points, exact = checked.map(attrgetter("points")), checked.reduce(attrgetter("exact"))
    spec = SearchSpec(np.ones(width), k)
    found = approximate_search(points, 4 * width, spec, np.asarray, GRAPH_EFFORT, seed)
    recall = found.recall_of(sample.ids, exact)
    return replace(found, facts={**found.facts, "components": width, "recall_original": recall})


def searched_width(n_features: int) -> int:
    return COMPONENTS if n_features > WIDEST_UNPROJECTED else n_features


def _basis(data: PreparedData, components: Callable[..., tuple[Array, Array]], *more: int) -> Array:
    """Return the vectors of `components(data, *more)`, unless the rows are narrow already."""
    is_wide = data.n_features > WIDEST_UNPROJECTED
    return components(data, *more)[0] if is_wide else np.eye(data.n_features)


@dataclass(frozen=True)
class Checked(ArrayRecord):
    """Projected points, and the neighbours that the sample rows had among them before that."""

    points: Points
    exact: Nearest

    @classmethod
    def stack(cls, parts: Sequence[Checked]) -> Checked:
        points = Points.stack([part.points for part in parts])
        return cls(points, reduce(add, (part.exact for part in parts)))


def _project_and_check(
    points: Points, scaling: Scaling, basis: Array, sample: Points, k: int
) -> Checked:
    projected = replace(points, rows=project(points.rows, scaling, basis))
    return Checked(projected, search_among(points, sample, SearchSpec(scaling.factor, k)))


def _whitening(data: PreparedData, seed: int) -> Array:
    """Return the basis that turns Z into its leading principal components, each of variance 1."""
    count = min(searched_width(data.n_features), max(data.n_rows // ROWS_PER_COMPONENT, 1))
    vectors, values = principal_components(data, count, seed)
    real = values > max(data.tolerance, 1e-8) * values.max()  # rounding must not be blown up
    return vectors[:, real] * np.sqrt(data.n_rows / values[real])


def _as_distances(edges: Any, n: int) -> Block:
    """Turn `Nearest` or `Within` squared distances into CSR distances.

    A duplicate row is stored at the least positive float, because SciPy drops a stored zero.
    """
    block = edges.to_csr(n).sorted_indices()
    return with_values(block, np.maximum(np.sqrt(block.data), np.finfo(block.dtype).tiny))


def _farthest(block: Block) -> Array:
    return block.max(axis=1).toarray().ravel()


def _positive_median(distances: Array) -> float:
    """Return the median without duplicates' distances; 1 if there are no others."""
    positive = distances[distances > np.finfo(distances.dtype).tiny]
    return float(np.median(positive)) if len(positive) else 1.0
