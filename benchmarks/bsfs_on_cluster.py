"""All of BSFS from Zarr on two workers, against faiss's neighbour search on half of the rows."""

import numpy as np

import dfs
from benchmarks.data import add_fashion_argument, load_fashion, temporary_store
from benchmarks.peers import faiss_neighbors
from benchmarks.tables import Target
from benchmarks.timing import fastest, print_speedup, speed_parser, start_table
from dfs.cli.cluster import local_cluster
from dfs.cli.terminal import format_stage_times


def main() -> None:
    parser = speed_parser(__doc__, rows=60_000, repeats=2)
    add_fashion_argument(parser)
    arguments = parser.parse_args()
    X, _ = load_fashion(arguments.fashion, arguments.rows)

    selector = dfs.BalancedSpectralSelector(50, n_clusters=10)
    with temporary_store(X) as store, local_cluster(workers=2):
        ours = fastest(lambda: selector.fit(store).result_, arguments.repeats)
    half = X[: len(X) // 2].astype(np.float32)
    peer = fastest(lambda: faiss_neighbors(half, 10), arguments.repeats)

    start_table(f"BSFS on {len(X):,} Fashion-MNIST rows from Zarr, two workers already up")
    print_speedup(ours, f"faiss's flat index on {len(half):,} rows", peer, Target("above", 1))
    print(f"\nStages: {format_stage_times(ours.value.stage_seconds)}")


if __name__ == "__main__":
    main()
