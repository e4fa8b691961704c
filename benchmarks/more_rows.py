"""Each method on ten times the rows, from Zarr on two workers."""

from functools import partial
from pathlib import Path

from benchmarks.data import GROUPS, generated_store
from benchmarks.tables import Target
from benchmarks.timing import fastest, print_cost, speed_parser, start_table
from dfs.cli.cluster import local_cluster
from dfs.cli.methods import make_selector
from dfs.cli.terminal import format_stage_times

METHODS = ("bsfs", "markov", "laplacian")
COLUMNS = 256


def fit(method: str, store: Path) -> str:
    """Where the time went, and the recall of an approximate search."""
    result = make_selector(method, n_features_to_select=50, n_clusters=GROUPS).fit(store).result_
    stages = format_stage_times(result.stage_seconds)
    recall = result.diagnostics["graph"].get("recall", 1)
    return f"{stages}; {len(result.history)} rounds; recall {recall:.2f}"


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
            print_cost(ours, f"{method} on {few:,} rows", base, Target("at most", 13))
            details += [f"{method}, {few:,}: {base.value}", f"{method}, {many:,}: {ours.value}"]
    print("", *details, sep="\n")


if __name__ == "__main__":
    main()
