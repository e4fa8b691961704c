"""Each method on ten times the rows, from Zarr on two workers."""

from functools import partial
from pathlib import Path

import dfs
from benchmarks.data import GROUPS, generated_store
from benchmarks.tables import Target
from benchmarks.timing import fastest, print_cost, speed_parser, start_table
from dfs.cli.cluster import local_cluster
from dfs.cli.values import make_selector

METHODS = ("bsfs", "markov", "laplacian")
COLUMNS = 256


def fit(method: str, store: Path) -> dfs.Result:
    options = {"n_clusters": GROUPS} if method == "bsfs" else {}
    return make_selector(method, n_features_to_select=50, **options).fit(store).result_


def describe(few: dfs.Result, many: dfs.Result) -> str:
    """The growth of each stage that takes a second, and the recall of an approximate search."""
    stages = [
        f"{stage} {few.stage_seconds[stage]:.1f} to {seconds:.1f} s "
        f"({seconds / few.stage_seconds[stage]:.1f}×)"
        for stage, seconds in many.stage_seconds.items()
        if seconds >= 1
    ]
    recalls = [result.diagnostics["graph"].get("recall", 1) for result in (few, many)]
    return f"{', '.join(stages)}; recall {recalls[0]:.2f} and {recalls[1]:.2f}"


def main() -> None:
    parser = speed_parser(__doc__, rows=2_000_000, repeats=1)
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=METHODS)
    arguments = parser.parse_args()
    many, few, details = arguments.rows, arguments.rows // 10, []

    with (
        generated_store(few, COLUMNS) as short,
        generated_store(many, COLUMNS) as long,
        local_cluster(workers=2),
    ):
        start_table(f"{many:,} × {COLUMNS} float32 from Zarr, two workers already up")
        for method in arguments.methods:
            fit(method, short)  # a cold first run would flatter the ratio
            base = fastest(partial(fit, method, short), arguments.repeats)
            ours = fastest(partial(fit, method, long), arguments.repeats)
            print_cost(ours, f"{method} on {few:,} rows", base, Target("at most", 11.5))
            details.append(f"{method}: {describe(base.value, ours.value)}")
    print("", *details, sep="\n")


if __name__ == "__main__":
    main()
