"""Each method on the wine data, against k-means: small data must not pay for the cluster."""

from functools import partial

from sklearn.cluster import KMeans
from sklearn.datasets import load_wine
from threadpoolctl import threadpool_limits

from benchmarks.tables import Target
from benchmarks.timing import fastest, print_cost, speed_parser, start_table
from dfs.cli.values import make_selector


def main() -> None:
    arguments = speed_parser(__doc__, rows=178, repeats=20).parse_args()
    X = load_wine().data[: arguments.rows]
    with threadpool_limits(1):  # on so few rows, threads only slow k-means down
        peer = fastest(lambda: KMeans(3, n_init=10, random_state=0).fit(X), arguments.repeats)

    start_table(f"Wine ({len(X)} × {X.shape[1]}) from NumPy")
    for method in ("bsfs", "markov", "laplacian"):
        selector = make_selector(method, n_features_to_select=5, n_clusters=3)
        ours = fastest(partial(selector.fit, X), arguments.repeats)
        print_cost(ours, f"{method} against KMeans(3, n_init=10)", peer, Target("under", 10))


if __name__ == "__main__":
    main()
