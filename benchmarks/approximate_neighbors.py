"""Approximate neighbours, against PyNNDescent at the same least recall.

The rows are Fashion-MNIST's. If more are asked for, they are generated, with 64 columns.
"""

import numpy as np

import dfs
from benchmarks.data import FASHION_ROWS, add_fashion_argument, generated_chunks, load_fashion
from benchmarks.peers import pynndescent_neighbors
from benchmarks.recall import TrueNeighbors
from benchmarks.tables import Target
from benchmarks.timing import fastest, print_speedup, speed_parser, start_table
from dfs.types import Array

K = 10
RECALL = Target("at least", 0.95)


def cheapest_setting(X: Array, truth: TrueNeighbors) -> int:
    """The fewest kept neighbours with which PyNNDescent reaches the recall. This compiles it."""
    return next(
        kept
        for kept in range(K + 1, len(X), 2)
        if truth.recall(pynndescent_neighbors(X, K, kept)) >= RECALL.bound
    )


def main() -> None:
    parser = speed_parser(__doc__, rows=60_000, repeats=2)
    add_fashion_argument(parser)
    arguments = parser.parse_args()
    if arguments.rows <= FASHION_ROWS:
        X = load_fashion(arguments.fashion, arguments.rows)[0].astype(np.float32)
        kind, target = "Fashion-MNIST", Target("at least", 1.5)
    else:
        X = np.vstack([*generated_chunks(arguments.rows, 64, noise=0.1)])
        kind, target = "generated", Target("at least", 2)
    truth, repeats = TrueNeighbors(X, K), arguments.repeats

    ours = fastest(lambda: np.asarray(dfs.nearest_neighbors(X, K, "approximate")[1]), repeats)
    kept = cheapest_setting(X, truth)
    peer = fastest(lambda: pynndescent_neighbors(X, K, kept), repeats)

    start_table(f"Approximate {K} neighbours of {len(X):,} {kind} rows")
    print_speedup(ours, f"PyNNDescent, n_neighbors={kept}", peer, target)
    recall = truth.recall(ours.value)
    print(
        f"\nRecall: dfs {recall:.3f} ({RECALL.verdict(recall)}), "
        f"PyNNDescent {truth.recall(peer.value):.3f}"
    )


if __name__ == "__main__":
    main()
