"""The parameters of BSFS, and the sizes that follow from them."""

from dataclasses import dataclass

import numpy as np

from dfs.errors import InputError
from dfs.methods.clusters import USUAL_CLUSTERS, ClusterOptions
from dfs.methods.embedding import with_spares
from dfs.parameters import check_choice, check_count, check_number, is_auto

USUAL_TOL = 1e-4
MOST_ESTIMATED_CLUSTERS = 19
MOST_ROWS_IN_FULL_SPACE = 20_000


@dataclass(frozen=True)
class BalancedOptions:
    n_clusters: int | str = USUAL_CLUSTERS
    alpha: float = 10.0
    beta: float = 0.3
    gamma: float = 5.0
    balance: float = 5.0
    ridge: float = 1e-4
    init: str = "embedding"
    graph_updates: int = 0
    subspace: bool | str = "auto"
    tol: float = USUAL_TOL
    max_iter: int = 30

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

    def cluster_count(self, n_rows: int) -> int:
        """K or, while that is still to be estimated, the most that it can be."""
        if isinstance(self.n_clusters, str):
            return min(MOST_ESTIMATED_CLUSTERS, n_rows)
        return ClusterOptions(self.n_clusters).cluster_count(n_rows)

    def embedding_widths(self, n_rows: int, most: int) -> tuple[int, int]:
        """The columns of Y, and those of the block that the eigensolver works on."""
        count = min(max(self.cluster_count(n_rows) - 1, 4), most)
        return count, min(3 * count if self.in_subspace(n_rows) else with_spares(count), most)

    def in_subspace(self, n_rows: int) -> bool:
        return n_rows > MOST_ROWS_IN_FULL_SPACE if is_auto(self.subspace) else bool(self.subspace)
