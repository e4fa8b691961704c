"""Whether groups of a few rows in a thousand earn columns: from all rows, and from a sample."""

import warnings
from argparse import ArgumentDefaultsHelpFormatter, ArgumentParser
from collections.abc import Callable
from functools import partial
from tempfile import TemporaryDirectory

import dfs
from benchmarks.tables import print_header, print_row
from benchmarks.timing import worked
from dfs.cli.cluster import local_cluster
from dfs.planted import rare_groups

PICKS = 30

SELECTORS: dict[str, Callable[..., dfs.Selector]] = {
    "separation, all rows": dfs.SeparationSelector,
    "separation, a sample of 20,000": partial(dfs.SeparationSelector, max_samples=20_000),
    "separation, a sample of 2,000": partial(dfs.SeparationSelector, max_samples=2_000),
}
OTHER_SELECTORS: dict[str, Callable[..., dfs.Selector]] = {
    "BSFS, all rows": dfs.BalancedSpectralSelector,
    "Laplacian, all rows": dfs.LaplacianSelector,
    "Markov, all rows": dfs.MarkovSelector,
}


def main() -> None:
    parser = ArgumentParser(description=__doc__, formatter_class=ArgumentDefaultsHelpFormatter)
    parser.add_argument("--rows", type=int, default=100_000, help="each takes 2 kB of disk")
    parser.add_argument("--percent", type=float, default=0.2, help="of the rows in a rare group")
    parser.add_argument("--seeds", type=int, default=5, help="each makes other data")
    parser.add_argument("--others", action="store_true", help="add BSFS, Laplacian and Markov")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", dfs.SelectionWarning)
    selectors = SELECTORS | (OTHER_SELECTORS if arguments.others else {})
    title = f"{PICKS} picks from {arguments.rows:,} rows, with three groups of {arguments.percent}%"
    print_header(title, ("seed", "", "rare groups found", "noise picks", "CPU seconds"))
    with local_cluster(2, 1, "1.5GB") as client:
        for seed in range(arguments.seeds):
            planted = rare_groups(arguments.rows, arguments.percent / 100, seed)
            with TemporaryDirectory(prefix="dfs-benchmark-") as store:
                planted.X.to_zarr(store, compressors=None)
                for name, make in selectors.items():
                    fit, cpu = worked(client, partial(make(PICKS).fit, store), repeats=1)
                    picks = fit.value.selected_
                    counts = planted.n_found(picks), planted.n_noise(picks)
                    print_row(str(seed), name, *map(str, counts), f"{cpu:.1f}")


if __name__ == "__main__":
    main()
