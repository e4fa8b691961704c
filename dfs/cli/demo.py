"""Find three rare groups in 100,000 rows on a local cluster, and see a sample miss them."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

from dfs.cli.methods import make_selector
from dfs.cli.terminal import print_table, tell

if TYPE_CHECKING:
    from dfs.planted import RareGroups
    from dfs.result.result import Result

ROWS, SHARE, PICKS = 100_000, 0.002, 30
ALL_ROWS = "separation, all rows"
RUNS = {
    ALL_ROWS: ("separation", None),
    "separation, a sample of 20,000": ("separation", 20_000),
    "separation, a sample of 2,000": ("separation", 2_000),
    "highest variance, all rows": ("variance", None),
}


def add_arguments(parser: ArgumentParser) -> None:
    parser.epilog = "It downloads nothing, writes 200 MB to a temporary folder, and removes that."


def run(arguments: Namespace) -> None:
    from dfs.planted import rare_groups

    planted = rare_groups(ROWS, SHARE)
    n_rare, n_markers = planted.markers.shape
    print(
        f"{ROWS:,} rows of noise in {planted.X.shape[1]} columns. Common groups differ in "
        f"{len(planted.common)} of them. {n_rare} rare groups,\nof {ROWS * SHARE:.0f} rows each, "
        f"are higher in {n_markers} columns each. Each run picks {PICKS} columns, and sees no "
        "labels.\nA group is found when two of its columns are picked.\n",
        flush=True,
    )
    results = _select_on_cluster(planted)
    _print_comparison(planted, results)
    _print_rare_groups(planted, results[ALL_ROWS])


def _select_on_cluster(planted: RareGroups) -> dict[str, Result]:
    from dfs.cli.cluster import local_cluster

    results = {}
    tell("Starting two workers. The first run also compiles the kernels, which takes a while.")
    with TemporaryDirectory(prefix="dfs-demo-") as store, local_cluster(workers=2):
        planted.X.to_zarr(store, compressors=None)
        for name, (method, max_samples) in RUNS.items():
            selector = make_selector(method, n_features_to_select=PICKS, max_samples=max_samples)
            results[name] = selector.fit(store).result_
            tell(f"{name}: {sum(results[name].stage_seconds.values()):.1f} s")
    tell("")
    return results


def _print_comparison(planted: RareGroups, results: dict[str, Result]) -> None:
    picks = {name: result.selected for name, result in results.items()}
    rows = [
        (name, f"{planted.n_found(columns)} of {len(planted.markers)}", planted.n_noise(columns))
        for name, columns in picks.items()
    ]
    print_table(("", "rare groups found", "noise picks"), rows, align="<>>")


def _print_rare_groups(planted: RareGroups, result: Result) -> None:
    """Print what the fit says of the picks that are planted markers."""
    groups = result.diagnostics["groups"]
    sizes = dict(zip(groups["names"], groups["sizes"], strict=True))
    markers = result.explain().iloc[sorted(set(result.selected) & set(planted.markers.flat))]
    rows = [
        (group, f"{sizes[group]:,}", ", ".join(picks.index))
        for group, picks in markers.groupby("marks")
    ]
    print("\nWhat the fit on all rows says of the rare groups' columns that it picked:\n")
    print_table(("group", "rows", "marked by"), rows, align=">><")
