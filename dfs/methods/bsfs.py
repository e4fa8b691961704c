"""Balanced spectral feature selection.

Over an embedding Y with YᵀY = I and 1ᵀY = 0, weights W and K clusters H, it minimises

    α·tr(YᵀLY) + ‖Y − ZW‖² + ε‖W‖² + β·β_max·Σ_j ‖W_j‖ + γ·(‖Y − P_H·Y‖² + b·Σ_k p_k·ln(K·p_k))

by turns in H, Y and W. The name and the entropy term are from Zhou, Chen, Du and Li (2023), who
use discrete labels, an ℓ2,0 constraint and ADMM. This is an ℓ2,1 relaxation.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np

from dfs.blocks.checkpoint import Bundle, resumable
from dfs.blocks.job import report_round, stage
from dfs.blocks.rows import RowBlocks
from dfs.errors import InputError, warn
from dfs.graph.embedding import embed, most_components, placed_for, with_spares
from dfs.graph.graph import AnyGraph
from dfs.graph.landmarks import LandmarkGraph, holds_points
from dfs.graph.samples import SampleGraphOptions, build_sample_graph
from dfs.kernels import kmeans
from dfs.kernels.block import (
    reciprocal,
    row_noise,
    sample_rows,
    scale_rows,
    take_columns,
    times,
    unit_rows,
)
from dfs.kernels.kmeans import cluster_totals, nearest_centre
from dfs.methods.base import (
    USUAL_CLUSTERS,
    ClusteringAlgorithm,
    FitContext,
    Solution,
    per_row_array,
)
from dfs.methods.laplacian import laplacian, laplacian_cost
from dfs.parameters import check_choice, check_count, check_number, is_auto
from dfs.plan.costs import (
    Cost,
    GraphSize,
    Shape,
    gram_among_cost,
    holds_gram,
    iterating_cost,
    landmark_rows_cost,
    sample_graph_size,
    summing_pass,
)
from dfs.preprocessing.data import PreparedData
from dfs.preprocessing.gram import gram_among
from dfs.selection.scores import FeatureScores
from dfs.solver.eigen import Eigenpairs, inner, polar
from dfs.solver.irls import WORKING_SET, Design, SparseRegression, row_norms
from dfs.types import Array, Convergence

WEIGHT_OF_COLUMNS = 1.0
"""How much all columns together count in `cover`, against the embedding."""

USUAL_TOL = 1e-4
MOST_ESTIMATED_CLUSTERS, COMPARED_EIGENVALUES = 15, 20
MANY_CLUSTERS = 8
CLEAR_GAP, LEAST_JUMP, FLAT = 4, 1.15, 3
ROUGHEST_CLUSTER = 0.45
"""Above this eigenvalue, about half of a cluster's edges would leave it."""
MOST_ROWS_IN_FULL_SPACE = 20_000

SAMPLED_ROWS = 10_000
Y_STEPS = 3

MOST_COLUMNS_A_ROW = 10


@dataclass(frozen=True, eq=False)
class Bsfs(ClusteringAlgorithm):
    """The options of BSFS. Here `n_clusters` may also be "auto"."""

    alpha: float
    beta: float
    gamma: float
    balance: float
    ridge: float
    init: str
    graph_updates: int
    subspace: bool | str
    tol: float
    max_iter: int
    updated_graph: SampleGraphOptions
    """How each update builds its graph, also after one that the user gave."""

    def fit(self, data: PreparedData, context: FitContext) -> Solution:
        """Fit on the graph, and afresh after each update. The solution is the last graph's."""
        graph, seed = self.sample_graph(data, context), context.seed
        if graph is not self.graph:
            _warn_of_unreliable_graph(data)
        result = self.fit_on(data, graph, seed)
        for _ in range(self.graph_updates):
            with stage("graph"):
                weights = result.attributes["weights_"]
                graph = build_sample_graph(data, self.updated_graph, seed, weights, context.cache)
            result = self.fit_on(data, graph, seed)
        _warn_of_few_picks(data, context.n_picks, len(result.attributes["eigenvalues_"]))
        return result

    def fit_on(self, data: PreparedData, graph: AnyGraph, seed: int) -> Solution:
        lengths = laplacian(data, graph).features.weights if self.init == "laplacian" else None
        with stage("embedding"):
            count, width = self.embedding_widths(data.n_rows, most_components(graph))
            dtype = graph.dtype
            placed = placed_for(graph, width, dtype)
            pairs = embed(placed, count, width, 1e-3 if dtype == np.float32 else 1e-5, dtype, seed)
        method, estimate = self, {}
        if is_auto(self.n_clusters):
            lowest = np.append(0, np.maximum(1 - pairs.values, 0))[:COMPARED_EIGENVALUES]
            estimate = {"n_clusters_estimated_from": lowest.tolist()}
            if (found_clusters := clusters_by_gap(lowest)) is not None:
                method, count = replace(self, n_clusters=found_clusters), _spanning(found_clusters)
        with stage("alternation"):
            found = resumable(
                "alternation",
                lambda: [data.fingerprint, placed.fingerprint, self.fingerprint, count, seed],
                lambda: method._minimise(data, placed, pairs, count, lengths, seed),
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
        convergence.warn_unless_converged("BSFS", "Raise max_iter.")
        diagnostics = {
            "n_clusters": attributes["n_clusters_"],
            "eigenvalues": eigenvalues.tolist(),
            "eigensolver_products": pairs.products,
            "cluster_sizes": found["cluster_sizes"],
            "subspace": self.in_subspace(data.n_rows),
            **estimate,
        }
        features = _feature_scores(data, found["weights"], found["target"], found["nearness"])
        return Solution(features, graph, convergence, diagnostics, attributes)

    def _minimise(
        self,
        data: PreparedData,
        graph: AnyGraph,
        pairs: Eigenpairs[RowBlocks],
        count: int,
        lengths: Array | None,
        seed: int,
    ) -> Bundle:
        sample = kmeans_sample(data.n_rows, self.cluster_count(data.n_rows), seed)
        kind = Subspace if self.in_subspace(data.n_rows) else FullSpace
        space = kind(data, graph, pairs, count, sample)
        state = Alternation(data, space, self, lengths, seed)
        return {
            **vars(alternate(state.improve, state.objective, self.tol, self.max_iter)),
            "target": state.target,
            "nearness": state.nearness(),
            "weights": state.regression.weights,
            "embedding": graph.layout.restore(space.rows(state.embedding)),
            "labels": graph.layout.restore(state.clusters.labels),
            "cluster_sizes": state.clusters.sizes.tolist(),
        }

    def __post_init__(self) -> None:
        if not is_auto(self.n_clusters):
            check_count("n_clusters, unless 'auto',", self.n_clusters)
        check_choice("init", self.init, ("embedding", "laplacian", "random"))
        check_count("graph_updates", self.graph_updates, least=0)
        check_count("max_iter", self.max_iter)
        check_number("alpha", self.alpha, "(0, 1e12]")  # its square must fit in float32
        check_number("beta", self.beta, "(0, 1)")
        for name in ("gamma", "balance", "ridge", "tol"):
            check_number(name, getattr(self, name), "[0, inf)")
        if not is_auto(self.subspace) and not isinstance(self.subspace, bool | np.bool_):
            raise InputError(f"subspace must be 'auto', True or False; got {self.subspace!r}.")

    def check(self, context: FitContext) -> None:
        super().check(context)
        if self.graph_updates:
            edges = self.updated_graph
            edges.neighbor_count(context.dataset.n_rows, context.dataset.is_sparse)
            if edges.radius is not None or not isinstance(edges.bandwidth, str):
                raise InputError(
                    "graph_updates measures distances in ZW, where a radius or a numeric bandwidth "
                    "has no meaning. Use n_neighbors, and bandwidth='local' or 'median'."
                )

    def with_landmarks(self) -> Self | None:
        method = super().with_landmarks()
        return method and replace(method, updated_graph=self.updated_graph.with_landmarks())

    def cluster_count(self, n_rows: int) -> int:
        """Return K or, until a gap shows another, the usual number."""
        if is_auto(self.n_clusters):
            return min(USUAL_CLUSTERS, n_rows)
        return super().cluster_count(n_rows)

    def embedding_widths(self, n_rows: int, most: int) -> tuple[int, int]:
        """Return the columns of Y, and those of the block that the eigensolver works on."""
        count = min(max(self.cluster_count(n_rows) - 1, 4), most)
        is_wide = self.in_subspace(n_rows) or is_auto(self.n_clusters)
        return count, min(3 * count if is_wide else with_spares(count), most)

    def in_subspace(self, n_rows: int) -> bool:
        return n_rows > MOST_ROWS_IN_FULL_SPACE if is_auto(self.subspace) else bool(self.subspace)

    def costs_on(self, shape: Shape, graph: GraphSize) -> list[Cost]:
        count, width = self.embedding_widths(shape.n, max(shape.n - 1, 1))
        if is_auto(self.n_clusters):
            count = min(_spanning(MOST_ESTIMATED_CLUSTERS), width)
        embedding = iterates = iterating_cost(shape, graph, "embedding", width * graph.itemsize)
        if graph.n_landmarks:
            embedding = Cost("embedding")
        if graph.n_landmarks and self.in_subspace(shape.n):  # only Y and the labels are kept
            kept = count * graph.itemsize + 8
            iterates = landmark_rows_cost(shape, "alternation", width * graph.itemsize, kept)
            iterates = replace(iterates, checkpoint=shape.n * kept)
        products = summing_pass(shape, "alternation", 8 * shape.d * width, passes=0)
        cost = regression_cost(shape).then(products).then(iterates)
        # A round takes Zᵀ·Y and Z·W unless it is in the subspace, and G's parts unless G is held.
        each_round = 0 if self.in_subspace(shape.n) else 2
        each_round += 0 if holds_gram(shape) else 2 + cost.passes
        cost = cost.plus(client=40 * shape.d * count)
        stages = [embedding, replace(cost, passes=each_round or 1, each_round=each_round > 0)]
        if self.init == "laplacian":
            stages = [laplacian_cost(shape, graph), *stages]
        if not self.graph_updates:
            return stages
        # An update's search is on the few columns of ZW, which one pass gives.
        narrow = replace(shape, d=count, row_bytes=float(count * shape.itemsize))
        options = self.updated_graph if self.updated_graph.on_landmarks else SampleGraphOptions()
        search, *later = sample_graph_size(narrow, options).with_later(*stages)
        kept = holds_points(shape.resources, narrow.nbytes, shape.nbytes)
        passes = 2 if options.on_landmarks and not kept else 1
        update = replace(search.then(summing_pass(shape, "graph", 0)), passes=passes)
        updates = range(1, self.graph_updates + 1)
        again = [
            replace(c, stage=f"{c.stage}, update {i}") for i in updates for c in (update, *later)
        ]
        return stages + again


def clusters_by_gap(lowest: Array) -> int | None:
    """Return how many of L's ascending eigenvalues come before the last clear gap, if any.

    After such a gap they lie close together, as those of noise do. Where they go on rising, the
    data has finer structure, which too few clusters would lose.
    """
    most = min(MOST_ESTIMATED_CLUSTERS, len(lowest) - CLEAR_GAP - 1)
    for count in range(most, 1, -1):
        before, after, last = lowest[count - 1], lowest[count], lowest[-1]
        spacing = max((last - after) / (len(lowest) - 1 - count), 1e-4)  # above the solver's error
        is_wide = after - before >= CLEAR_GAP * spacing and after >= LEAST_JUMP * before
        if is_wide and before < ROUGHEST_CLUSTER and last <= FLAT * after:
            return count
    return None


def _spanning(n_clusters: int) -> int:
    """Return the columns of Y for clusters that end at a gap, past which eigenvectors are noise.

    Beside a few, one of those draws picks to noise. Beside many, it leaves room for rare groups.
    """
    return max(n_clusters - 1, 2) + (n_clusters >= MANY_CLUSTERS)


def _feature_scores(
    data: PreparedData, weights: Array, target: Array, nearness: Array
) -> FeatureScores:
    """Return the scores. `cover` explains columns too, since a few eigenvectors miss much.

    Half of their weight goes by the share of a column that lies in Y, and half is spread evenly.
    """
    active, lengths = data.active, data.squared_lengths
    signal = row_norms(target) ** 2 * reciprocal(lengths)
    shares = (signal + signal[active].mean()) * active
    shares *= WEIGHT_OF_COLUMNS * target.shape[1] / (shares @ lengths or 1)
    return FeatureScores(row_norms(weights), shares, target, nearness, noise=1 - signal)


def kmeans_sample(n_rows: int, n_clusters: int, seed: int) -> Array:
    return sample_rows(n_rows, max(SAMPLED_ROWS, 20 * n_clusters), seed)


def regression_on(
    data: PreparedData, target: Array, beta: float, ridge: float = 0.0, start: Array | None = None
) -> SparseRegression:
    """Return the regression whose penalty is `beta` times the least that leaves W at zero."""
    design = Design(data.n_rows, data.squared_lengths, partial(gram_among, data), data.gram_times)
    return SparseRegression(design, target, beta * 2 * row_norms(target).max(), ridge, start)


def regression_cost(shape: Shape) -> Cost:
    working = min(shape.d, WORKING_SET)
    return gram_among_cost(shape, "alternation", working, 8).plus(client=16 * working**2)


@dataclass(frozen=True, eq=False)
class Clusters:
    labels: RowBlocks
    members: RowBlocks
    sizes: Array


class Alternation:
    """The state (H, Y, W), with one method to improve each part. None raises the objective."""

    def __init__(
        self,
        data: PreparedData,
        space: FullSpace | Subspace,
        options: Bsfs,
        lengths: Array | None,
        seed: int,
    ) -> None:
        """Start W along ZᵀY₀ or at random, with rows of these `lengths` if they are given."""
        self._space, self._options, self._n_rows = space, options, data.n_rows
        self._n_active = int(data.active.sum())
        self._n_clusters = options.cluster_count(data.n_rows)
        self._move_to(space.start)
        self.target = space.correlate(self.embedding)

        start = None if lengths is None else scale_rows(unit_rows(self.target), lengths)
        if options.init == "random":
            columns, count = np.arange(data.n_features), self.target.shape[1]
            start = scale_rows(row_noise(columns, count, seed, self.target.dtype), data.active)
        self.regression = regression_on(data, self.target, options.beta, options.ridge, start)
        self.regression.improve(self.target, options.tol)

        rows = space.rows(self.embedding)
        centres = kmeans.first_centres(space.sample(self.embedding), self._n_clusters, seed)
        self.clusters = self._clusters(rows.map(kmeans.first_labels, centres))
        self._leading, self._steady_rounds = self._leaders(), 0

    def objective(self) -> float:
        count, options = self.target.shape[1], self._options
        roughness = count - np.trace(self.embedding.reduce(inner, self._smoothed))
        fit = count + self.regression.cost(self.target)
        return float(options.alpha * roughness + fit + options.gamma * self._cost(self.clusters))

    def improve(self) -> bool:
        """Take one round. Return whether the leaders are steady, if the tolerance is usual."""
        self._improve_clusters()
        self._improve_embedding()
        self.regression.admit(self.target)
        self.regression.improve(self.target, self._options.tol)
        former, self._leading = self._leading, self._leaders()
        is_steady = np.isin(self._leading, former).mean() >= 0.99
        self._steady_rounds = self._steady_rounds + 1 if is_steady else 0
        return self._steady_rounds >= 2 and self._options.tol >= USUAL_TOL

    def _improve_clusters(self) -> None:
        rows, means = self._space.rows(self.embedding), self._means()
        weight = self._options.balance / self._n_rows
        prices = kmeans.cluster_prices(self._space.sample(self.embedding), means, weight)
        proposal = self._clusters(rows.map(nearest_centre, means, prices))
        self.clusters = min(self.clusters, proposal, key=self._cost)

    def _improve_embedding(self) -> None:
        """Set Y to polar(α·(I + S)·Y + ZW + γ·P_H·Y), which maximises a minorant of −objective."""
        options, predicted = self._options, self._space.predict(self.regression.weights)
        for _ in range(Y_STEPS):
            pulls = self._smoothed, predicted, self.clusters.members, options.gamma * self._means()
            self._move_to(
                polar(self.embedding.map(_pulled, *pulls, options.alpha), self._space.ones)
            )
        self.target = self._space.correlate(self.embedding)

    def nearness(self) -> Array:
        """Return ‖g_j‖, which tells how near a column at zero is to entering."""
        return row_norms(self.regression.gradient(self.target))

    def _leaders(self) -> Array:
        """Return the best 30% of the columns that take part."""
        order = np.lexsort((self.nearness(), row_norms(self.regression.weights)))
        return order[-max(1, int(0.3 * self._n_active)) :]

    def _move_to(self, embedding: RowBlocks) -> None:
        self.embedding, self._smoothed = embedding, self._space.smooth(embedding).persist()

    def _clusters(self, labels: RowBlocks) -> Clusters:
        labels = labels.persist()
        return Clusters(labels, *self._space.members(labels, self._n_clusters))

    def _means(self) -> Array:
        sums = self.clusters.members.reduce(inner, self.embedding)
        return kmeans.cluster_means(sums, self.clusters.sizes)

    def _cost(self, clusters: Clusters) -> float:
        sums = clusters.members.reduce(inner, self.embedding)
        return kmeans.cluster_cost(sums, clusters.sizes, self._options.balance)


def alternate(
    improve: Callable[[], bool | None], measure: Callable[[], float], tol: float, max_iter: int
) -> Convergence:
    """Call `improve` until the objective from `measure` settles, or `improve` returns True."""
    objective, history = measure(), []
    for _ in range(max_iter):
        is_steady = improve()
        earlier, objective = objective, measure()
        history.append(objective)
        report_round(f"objective {objective:.5g}")
        if is_steady or abs(earlier - objective) <= tol * abs(earlier):
            return Convergence(True, tuple(history))
    return Convergence(False, tuple(history))


def _pulled(
    embedding: Array, smoothed: Array, predicted: Array, members: Array, means: Array, alpha: float
) -> Array:
    pulled = alpha * (embedding + smoothed) + predicted + members @ means
    return pulled.astype(embedding.dtype, copy=False)


class FullSpace:
    """Coordinates are rows. Each product with Z is a pass over X.

    `start` is Y₀, and Y stays orthogonal to `ones`. `smooth` returns S·Y, `predict` Z·W,
    `correlate` Zᵀ·Y, `members` the clusters' indicators and sizes, and `sample` some rows of Y.
    """

    def __init__(
        self,
        data: PreparedData,
        graph: AnyGraph,
        pairs: Eigenpairs[RowBlocks],
        count: int,
        sample: Array,
    ) -> None:
        self._data, self._layout, self._normalised = data, graph.layout, graph.normalised(8 * count)
        self._sample = sample
        self.ones = graph.degrees.map(np.ones_like).persist()
        self.start = polar(pairs.vectors.map(take_columns, np.arange(count)), self.ones)

    def smooth(self, embedding: RowBlocks) -> RowBlocks:
        return self._normalised(embedding)

    def predict(self, weights: Array) -> RowBlocks:
        return self._layout.arrange(self._data.times(weights))

    def correlate(self, embedding: RowBlocks) -> Array:
        return self._data.cross(self._layout.restore(embedding))

    def members(self, labels: RowBlocks, n_clusters: int) -> tuple[RowBlocks, Array]:
        return labels.map(_one_hot, n_clusters), labels.reduce(np.bincount, None, n_clusters)

    def rows(self, embedding: RowBlocks) -> RowBlocks:
        return embedding

    def sample(self, embedding: RowBlocks) -> Array:
        return embedding.take(self._sample)


class Subspace:
    """Y = V·A for a fixed V, and coordinates are the small A. One pass over X gives ZᵀV."""

    def __init__(
        self,
        data: PreparedData,
        graph: AnyGraph,
        pairs: Eigenpairs[RowBlocks],
        count: int,
        sample: Array,
    ) -> None:
        if isinstance(graph, LandmarkGraph):  # its eigenvectors are exact, and centred
            basis, self._normalised = pairs.vectors, np.diag(pairs.values)
            start = np.eye(len(pairs.values))
        else:
            basis = polar(pairs.vectors, graph.degrees.map(np.ones_like))
            row_bytes = 3 * count * graph.dtype.itemsize
            self._normalised = graph.normalised(row_bytes)(basis).reduce(inner, basis)
            start = basis.reduce(inner, pairs.vectors)
        self._basis, self._sampled = basis, basis.take(sample)
        self._correlations = data.cross(graph.layout.restore(basis))
        self.ones = RowBlocks.of(np.zeros(len(self._normalised)))  # V is centred already
        self.start = polar(RowBlocks.of(start[:, :count]), self.ones)

    def smooth(self, embedding: RowBlocks) -> RowBlocks:
        return RowBlocks.of(self._normalised @ embedding.gather())

    def predict(self, weights: Array) -> RowBlocks:
        return RowBlocks.of(self._correlations.T @ weights)

    def correlate(self, embedding: RowBlocks) -> Array:
        return self._correlations @ embedding.gather()

    def members(self, labels: RowBlocks, n_clusters: int) -> tuple[RowBlocks, Array]:
        sums, counts = self._basis.reduce(cluster_totals, labels, n_clusters)
        return RowBlocks.of(sums.T), counts

    def rows(self, embedding: RowBlocks) -> RowBlocks:
        return self._basis.map(times, embedding.gather())

    def sample(self, embedding: RowBlocks) -> Array:
        return times(self._sampled, embedding.gather())


def _one_hot(labels: Array, n_clusters: int) -> Array:
    return (labels[:, None] == np.arange(n_clusters)).astype(np.float64)


def _warn_of_unreliable_graph(data: PreparedData) -> None:
    n, d = data.n_rows, int(data.active.sum())
    if d > MOST_COLUMNS_A_ROW * n:
        warn(
            f"BSFS has only {n} rows for {d} columns, so the graph between rows is unreliable. "
            "Check how stable the selection is, or compare it with the Markov method's."
        )
    if _share_of_flags(data) > 0.5:
        warn(
            "The columns are mostly one-hot or other 0/1 flags. Many rows are then equally far "
            "apart, so the graph of BSFS is arbitrary. Try the Markov method with "
            "similarity='jaccard' or 'mutual_info'."
        )


def _warn_of_few_picks(data: PreparedData, n_picks: int, n_components: int) -> None:
    if n_picks < min(n_components, data.active.sum()):
        warn(
            f"BSFS selects {n_picks} columns for an embedding of {n_components} dimensions, which "
            "so few cannot span: some groups may merge. Select more, or expect fewer clusters."
        )


def _share_of_flags(data: PreparedData) -> float:
    """Return the share of Z's variance in 0/1 columns. Rare words then count for little."""
    stats = data.stats
    moments, lengths = stats.moments, data.squared_lengths
    # The variance reaches this bound only if every value is the lowest or the highest.
    bound = moments.count * (moments.mean - moments.low) * (moments.high - moments.mean)
    flags = (stats.low == 0) & (stats.high == 1) & np.isclose(moments.scatter, bound, 1e-4, 0)
    return float(lengths[flags].sum() / (lengths.sum() or 1))
