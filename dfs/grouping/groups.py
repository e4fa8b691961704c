"""Find groups of rows without labels, and assign new rows to them."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from dfs.blocks.checkpoint import Bundle, resumable
from dfs.blocks.job import stage
from dfs.blocks.rows import RowBlocks
from dfs.graph.graph import AnyGraph
from dfs.grouping.clustering import ROWS_A_GROUP, cluster, merged_across_noise
from dfs.grouping.space import gene_space, locate, signal_space, spectral_coordinates
from dfs.kernels.groups import GroupCentres, SignalSpace, coordinates, distances_from
from dfs.kernels.kmeans import cluster_means, cluster_totals, nearest_centre
from dfs.preprocessing.data import PreparedData
from dfs.types import Array

USUAL_GROUPS, MOST_USUAL_GROUPS = 20, 64
DAMPING_ROWS = 10
RADIUS = 4
"""A row fits no group if it is this many standard deviations farther out than the mean member."""


def default_group_count(n_rows: int, n_components: int = 0) -> int:
    """Return how many groups to look for. Too many do less harm than too few."""
    usual = min(max(round(0.4 * math.sqrt(n_rows)), USUAL_GROUPS, n_components), MOST_USUAL_GROUPS)
    return max(min(usual, n_rows // ROWS_A_GROUP), 2)


def find_groups(
    data: PreparedData,
    n_groups: int | None,
    *,
    is_expression: bool,
    build_graph: Callable[[PreparedData, int, Array | None], AnyGraph] | None,
    seed: int,
) -> tuple[RowBlocks, GroupCentres, AnyGraph | None]:
    """Return each row's group, the groups' centres, and the graph if one was used.

    Without `n_groups` the number is chosen, and small or indistinct groups are merged. With
    `build_graph`, which gets the data, the seed and a basis, k-means runs on the graph's
    eigenvectors and not on the principal components.

    k-means turns a change in the seventh digit into other groups. So `data` must have its G from
    float64 (`Repairs.float64_gram`), and all arithmetic on the way to the labels is in float64.
    """
    if is_expression:  # z-scores, or the genes that vary most in every cell would decide
        data = data.with_damped_zscores(DAMPING_ROWS)
        space = gene_space(data, seed)
    else:
        space = signal_space(data, seed)
    count = n_groups or default_group_count(data.n_rows, len(space.weights) * is_expression)
    is_free = n_groups is None
    basis = None if data.scale == "whiten" else space.vectors
    graph = build_graph(data, seed, basis) if build_graph else None

    def find() -> Bundle:
        points = None if graph is None else spectral_coordinates(graph, count, seed)
        with stage("grouping"):
            located = locate(data, space)
            rows = points or located.map(coordinates)
            labels = cluster(rows, count, seed, is_free, points is not None, is_expression)
            if is_free and not is_expression:  # cell types lie that close
                labels = merged_across_noise(labels, located, space, data)
            centres, radii = _centres_and_radii(located, labels, space)
        return {"labels": labels, "centres": centres, "radii": radii}

    kind = "modules" if is_expression else False  # the stored centres lie in one kind of space
    found = resumable(
        "grouping",
        lambda: [data.fingerprint, graph and graph.fingerprint, n_groups, kind, seed],
        find,
    )
    return found["labels"], GroupCentres(space, found["centres"], found["radii"]), graph


def _centres_and_radii(
    located: RowBlocks, labels: RowBlocks, space: SignalSpace
) -> tuple[Array, Array]:
    count = max(labels.map(np.max).collect()) + 1
    centres = cluster_means(*located.map(coordinates).reduce(cluster_totals, labels, count))
    distances = located.map(distances_from, centres, labels, space.weights).map(_with_squares)
    mean, square = cluster_means(*distances.reduce(cluster_totals, labels, count)).T
    variances = np.maximum(square - mean**2, 0)  # a small group's own may be low by chance
    return centres, mean + RADIUS * np.sqrt(np.maximum(variances, variances.mean()))


def _with_squares(values: Array) -> Array:
    return np.column_stack([values, values**2])


def assign_groups(data: PreparedData, groups: GroupCentres) -> tuple[RowBlocks, float]:
    """Return each new row's nearest group, and the share of the rows that fit none."""
    located = locate(data, groups.space)
    labels = located.map(coordinates)
    labels = labels.map(nearest_centre, groups.centres, None, np.float64).persist()
    return labels, located.reduce(_count_outside, labels, groups) / data.n_rows


def _count_outside(located: Array, labels: Array, groups: GroupCentres) -> int:
    distances = distances_from(located, groups.centres, labels, groups.space.weights)
    return int((distances > groups.reach[labels]).sum())
