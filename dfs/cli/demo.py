"""`dfs demo`: three rare groups, which a fit on all rows finds and a sample misses."""

from argparse import Namespace
from tempfile import TemporaryDirectory

from dfs.cli.cluster import local_cluster
from dfs.cli.terminal import show, table, tell
from dfs.cli.values import make_selector
from dfs.planted import RareGroups, rare_groups
from dfs.result.result import Result

ROWS, SHARE, PICKS = 100_000, 0.002, 30
ALL_ROWS = "separation, all rows"
RUNS = {
    ALL_ROWS: ("separation", None),
    "separation, a sample of 20,000": ("separation", 20_000),
    "separation, a sample of 2,000": ("separation", 2_000),
    "highest variance, all rows": ("variance", None),
}


def demo(arguments: Namespace) -> None:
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
    rows = [
        {"": name, "rare groups found": f"{planted.n_found(result.selected)} of {n_rare}"}
        | {"noise picks": planted.n_noise(result.selected)}
        for name, result in results.items()
    ]
    show(*table(rows, "<>>"))
    _print_rare_groups(planted, results[ALL_ROWS])


def _select_on_cluster(planted: RareGroups) -> dict[str, Result]:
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


def _print_rare_groups(planted: RareGroups, result: Result) -> None:
    """Print what the fit says of the picks that are planted markers."""
    groups = result.diagnostics["groups"]
    sizes = dict(zip(groups["names"], groups["sizes"], strict=True))
    markers = result.explain().iloc[sorted(set(result.selected) & set(planted.markers.flat))]
    rows = [
        {"group": group, "rows": f"{sizes[group]:,}", "marked by": ", ".join(picks.index)}
        for group, picks in markers.groupby("marks")
    ]
    print("\nWhat the fit on all rows says of the rare groups' columns that it picked:\n")
    show(*table(rows, ">><"))
