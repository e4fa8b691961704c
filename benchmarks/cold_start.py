"""What the warm benchmarks leave out: imports, the first compilation, and starting a cluster."""

import os
import subprocess
import sys
from functools import partial
from tempfile import TemporaryDirectory

from benchmarks.tables import print_header, print_row
from benchmarks.timing import fastest, speed_parser

WINE = "from sklearn.datasets import load_wine; X = load_wine().data\n"
FIT = WINE + "import dfs; dfs.BalancedSpectralSelector(5, n_clusters=3).fit(X)"
PROGRAMS = {
    "Python alone": "pass",
    "dfs --help": "from dfs.cli import main; main(['--help'])",
    "import dfs": "import dfs",
    "import a selector": "from dfs import BalancedSpectralSelector",
    "import Dask, Numba, scikit-learn and Zarr, without dfs": (
        "import dask.array, distributed, numba, sklearn.feature_selection, zarr"
    ),
    "start and stop two workers": (
        "from dfs.cli.cluster import local_cluster\nwith local_cluster(workers=2): pass"
    ),
    "KMeans on wine": WINE + "from sklearn.cluster import KMeans; KMeans(3, n_init=10).fit(X)",
    "BSFS on wine, kernels cached": FIT,
}


def run(program: str, kernel_cache: str) -> None:
    environment = {**os.environ, "NUMBA_CACHE_DIR": kernel_cache}
    command = [sys.executable, "-c", program]
    subprocess.run(command, env=environment, stdout=subprocess.DEVNULL, check=True)


def main() -> None:
    arguments = speed_parser(__doc__, rows=None).parse_args()
    with TemporaryDirectory(prefix="dfs-benchmark-") as cache:
        compiling = fastest(partial(run, FIT, cache), repeats=1)
        print_header("From the start of a new process to its end", ("job", "time"))
        for name, program in PROGRAMS.items():
            print_row(name, str(fastest(partial(run, program, cache), arguments.repeats)))
        print_row("BSFS on wine, compiling its kernels", str(compiling))


if __name__ == "__main__":
    main()
