"""BSFS on Fashion-MNIST rows in memory, against scikit-feature's graph plus MCFS."""

import numpy as np

import dfs
from benchmarks.data import add_fashion_argument, load_fashion
from benchmarks.peers import skfeature_mcfs
from benchmarks.tables import Target
from benchmarks.timing import fastest, print_speedup, speed_parser, start_table


def main() -> None:
    parser = speed_parser(__doc__, rows=10_000)
    add_fashion_argument(parser)
    arguments = parser.parse_args()
    X = load_fashion(arguments.fashion, arguments.rows)[0].astype(np.float32)

    selector = dfs.BalancedSpectralSelector(50, n_clusters=10)
    ours = fastest(lambda: selector.fit(X), arguments.repeats)
    # The peer takes minutes, so it warms up on a few rows and is timed once.
    skfeature_mcfs(X[:300], 50, n_clusters=10)
    peer = fastest(lambda: skfeature_mcfs(X, 50, n_clusters=10), repeats=1)

    start_table(f"BSFS on {len(X):,} Fashion-MNIST rows")
    print_speedup(ours, "scikit-feature's graph plus MCFS", peer, Target("at least", 50))


if __name__ == "__main__":
    main()
