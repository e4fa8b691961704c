"""Many columns: the time of 2,000 picks, and the weight that the Markov graph finds.

The weight is that of the edges found for 256 sampled columns, over that of their true strongest
edges, which NumPy computes. It is measured on modules of correlated columns, and on a store that is
99% noise.
"""

import warnings
from pathlib import Path

import numpy as np
import scanpy as sc

import dfs
from benchmarks.panels import seurat_v3
from benchmarks.shapes import Planted
from benchmarks.tables import print_header, print_row
from benchmarks.timing import fastest, speed_parser
from dfs.types import Array

PICKS = 2000
NEIGHBORS = 32
SAMPLED_COLUMNS = 256


def print_cover(path: Path, repeats: int) -> None:
    data = dfs.open_dataset(path)
    selector = dfs.BalancedSpectralSelector(PICKS, normalize="counts")
    with warnings.catch_warnings(action="ignore"):
        fit = fastest(lambda: selector.fit(data).result_, repeats)
    cover = fit.value.stage_seconds["selection"]
    rest = fit.seconds - cover
    shape = f"{data.shape[0]:,} × {data.shape[1]:,}"
    print_row(path.stem, shape, f"{cover:.1f} s", f"{rest:.1f} s", f"{cover / rest:.2f}")


def print_separation(path: Path, repeats: int) -> None:
    cells = sc.read_h5ad(path)
    with warnings.catch_warnings(action="ignore"):
        peer = fastest(lambda: seurat_v3(cells, PICKS), repeats)
        fit = fastest(lambda: dfs.SeparationSelector(PICKS).fit(cells).result_, repeats)
    stages = ", ".join(f"{name} {took:.2f}" for name, took in fit.value.stage_seconds.items())
    print_row(path.stem, str(fit), stages, str(peer), f"{fit.seconds / peer.seconds:.1f}")


def modules(n_rows: int, n_columns: int, size: int) -> Array:
    """The columns of a module correlate at ±0.5."""
    random = np.random.default_rng(0)
    factors = random.standard_normal((n_rows, n_columns // size + 1), np.float32)
    X = random.standard_normal((n_rows, n_columns), np.float32)
    X += factors[:, random.permutation(n_columns) // size]
    return X * random.choice(np.float32([-1, 1]), n_columns)


def print_weight(name: str, X: Array, marked: Array | None = None) -> None:
    with warnings.catch_warnings(record=True) as heard:
        warnings.simplefilter("always")
        graph = dfs.feature_graph(X, NEIGHBORS, neighbors="approximate")
    X -= X.mean(axis=0)
    X /= np.linalg.norm(X, axis=0)

    def share(columns: Array) -> str:
        columns = np.random.default_rng(1).permutation(columns)[:SAMPLED_COLUMNS]
        true = np.sort(np.abs(X[:, columns].T @ X))[:, -NEIGHBORS - 1 : -1]
        found = np.sort(graph.to_scipy()[columns].toarray())[:, -NEIGHBORS:]
        return f"{found.sum() / true.sum():.2f}"

    shares = share(np.arange(X.shape[1])), "" if marked is None else share(marked)
    warned = any("strongest" in str(warning.message) for warning in heard)
    print_row(name, *shares, f"{graph.diagnostics['recall_by_weight']:.2f}", str(warned))


def main() -> None:
    parser = speed_parser(__doc__, rows=2000, repeats=2)
    parser.add_argument("counts", nargs="*", type=Path, help=".h5ad files of raw counts")
    parser.add_argument("--columns", type=int, default=100_000, help="of the graph; 0 skips it")
    arguments = parser.parse_args()
    print_header(f"BSFS with {PICKS:,} picks", ("set", "shape", "cover", "the rest", "ratio"))
    for path in arguments.counts:
        print_cover(path, arguments.repeats)
    titles = "set", "separation", "stages, seconds", "`seurat_v3`", "ratio"
    print_header(f"{PICKS:,} genes by separation", titles)
    for path in arguments.counts:
        print_separation(path, arguments.repeats)
    if not arguments.columns:
        return
    shape = arguments.rows, arguments.columns
    titles = "columns", "weight found", "of planted columns", "own estimate", "warned"
    print_header(f"The graph between the columns of {shape[0]:,} × {shape[1]:,}", titles)
    for size in (50, 1000):
        print_weight(f"modules of {size:,}", modules(*shape, size))
    planted = Planted(*shape)
    print_weight("noise", planted.array().compute(), planted.columns)


if __name__ == "__main__":
    main()
