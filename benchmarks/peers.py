"""Other libraries doing the same jobs. Each is imported only by the benchmark that needs it."""

from typing import Any

from sklearn.preprocessing import StandardScaler

from dfs.types import Array


def faiss_neighbors(X: Array, k: int) -> Array:
    import faiss

    index = faiss.IndexFlatL2(X.shape[1])
    index.add(X)
    return index.search(X, k + 1)[1][:, 1:]  # each row finds itself first


def pynndescent_neighbors(X: Array, k: int, kept: int) -> Array:
    """Its recall grows with the number of neighbours that are `kept` while it searches."""
    from pynndescent import NNDescent

    return NNDescent(X, n_neighbors=kept, random_state=0, n_jobs=-1).neighbor_graph[0][:, 1 : k + 1]


def skfeature_laplacian(X: Array, count: int, n_clusters: int) -> Array:
    from skfeature.function.similarity_based.lap_score import lap_score

    Z, graph = _skfeature_graph(X)
    return lap_score(Z, mode="index", W=graph)[:count]


def skfeature_mcfs(X: Array, count: int, n_clusters: int) -> Array:
    from skfeature.function.sparse_learning_based.MCFS import mcfs

    Z, graph = _skfeature_graph(X)
    return mcfs(Z, n_selected_features=count, mode="index", W=graph, n_clusters=n_clusters)[:count]


def _skfeature_graph(X: Array) -> tuple[Array, Any]:
    """Its default graph, of 5 cosine neighbours, on the z-scores that `dfs` works with too."""
    from skfeature.utility.construct_W import construct_W

    Z = StandardScaler().fit_transform(X)
    return Z, construct_W(Z.copy())  # it overwrites its input
