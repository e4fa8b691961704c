"""Landmarks against the graph of nearest neighbours, on Fashion-MNIST: NMI and CPU time."""

import time
from argparse import ArgumentParser

import dask
import numpy as np
from sklearn.preprocessing import scale

import dfs
from benchmarks.data import FASHION_ROWS, add_fashion_argument, load_fashion
from benchmarks.scoring import median_nmi
from benchmarks.tables import print_header, print_row

PICKS = 50
SELECTORS = {
    "bsfs": "BalancedSpectralSelector",
    "laplacian": "LaplacianSelector",
    "spec": "SPECSelector",
    "mcfs": "MCFSSelector",
    "ndfs": "NDFSSelector",
}


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    add_fashion_argument(parser)
    parser.add_argument("--methods", nargs="+", choices=SELECTORS, default=["bsfs", "laplacian"])
    parser.add_argument("--seeds", type=int, default=3, help="the figures are means over them")
    options = parser.parse_args()
    X, labels = load_fashion(options.fashion, FASHION_ROWS)
    X = X.astype(np.float32)

    def measure(method: str, neighbors: str, seed: int) -> tuple[float, float]:
        selector = getattr(dfs, SELECTORS[method])(PICKS, neighbors=neighbors, random_state=seed)
        started = time.process_time()
        picks = selector.fit(X).selected_
        return time.process_time() - started, median_nmi(scale(X[:, picks].astype(float)), labels)

    columns = ("method", "graph", "NMI", "of each seed", "least CPU seconds")
    print_header(f"{PICKS} of the pixels of {len(X):,} Fashion-MNIST images", columns)
    with dask.config.set({"dfs.progress": False}):
        for method in options.methods:
            for neighbors in ("approximate", "landmarks"):
                runs = [measure(method, neighbors, seed) for seed in range(options.seeds)]
                seconds, nmi = np.transpose(runs)
                each = ", ".join(f"{value:.1f}" for value in nmi)
                print_row(method, neighbors, f"{nmi.mean():.1f}", each, f"{seconds.min():.1f}")


if __name__ == "__main__":
    main()
