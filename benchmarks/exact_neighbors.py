"""Exact neighbours of Fashion-MNIST rows, against faiss and against bare arithmetic."""

from itertools import combinations_with_replacement

import numpy as np

import dfs
from benchmarks.data import add_fashion_argument, load_fashion
from benchmarks.peers import faiss_neighbors
from benchmarks.recall import TrueNeighbors
from benchmarks.tables import Target
from benchmarks.timing import (
    fastest,
    print_cost,
    print_speedup,
    speed_parser,
    start_table,
    thread_on_each_core,
)
from dfs.types import Array

K = 10
TILE_ROWS = 2_000


def upper_triangle_products(X: Array) -> None:
    def multiply(pair: tuple[Array, Array]) -> None:
        np.matmul(pair[0], pair[1].T)

    tiles = [X[start : start + TILE_ROWS] for start in range(0, len(X), TILE_ROWS)]
    with thread_on_each_core() as pool:
        list(pool.map(multiply, combinations_with_replacement(tiles, 2)))


def main() -> None:
    parser = speed_parser(__doc__, rows=20_000)
    add_fashion_argument(parser)
    arguments = parser.parse_args()
    X = load_fashion(arguments.fashion, arguments.rows)[0].astype(np.float32)

    ours = fastest(lambda: np.asarray(dfs.nearest_neighbors(X, K, "exact")[1]), arguments.repeats)
    peer = fastest(lambda: faiss_neighbors(X, K), arguments.repeats)
    bare = fastest(lambda: upper_triangle_products(X), arguments.repeats)

    start_table(f"Exact {K} neighbours of {len(X):,} Fashion-MNIST rows")
    print_speedup(ours, "faiss's flat index", peer, Target("at least", 2))
    print_cost(ours, "the upper triangle's products", bare, Target("at most", 1.5))
    truth = TrueNeighbors(X, K)
    print(f"\nRecall: dfs {truth.recall(ours.value):.4f}, faiss {truth.recall(peer.value):.4f}")


if __name__ == "__main__":
    main()
