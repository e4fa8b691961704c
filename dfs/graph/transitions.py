"""Adjust the random walk's steps for a domain graph, modalities and connected components.

The walk steps from i to j in proportion to w_ij·r_j. Dividing some of i's edges by their Σ w_ij·r_j
therefore gives them a fixed chance together, whatever their unit, their number and the prior r.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from dfs.blocks.exchange import SparseRows
from dfs.blocks.rows import RowBlocks
from dfs.graph.graph import Adjacency, component_labels
from dfs.kernels.block import entry_rows, reciprocal, scale_rows, with_values
from dfs.parameters import check_choice, check_number
from dfs.types import Array, Block


@dataclass(frozen=True, eq=False)
class TransitionRules:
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
    kept = block.copy()
    kept.data *= visited[rows][entry_rows(block)] & visited[block.indices]
    kept.eliminate_zeros()
    return kept
