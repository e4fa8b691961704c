"""Say whether a selection still holds on new rows. The status is 0 if so, and 3 if not."""

import json
from argparse import ArgumentParser, Namespace

from dfs.cli.cluster import add_cluster_arguments, running_as_asked
from dfs.cli.files import check_destination
from dfs.cli.new_rows import add_new_rows_arguments, load_run, open_new_rows
from dfs.cli.terminal import print_table
from dfs.parameters import check_number

DRIFTED = 3
ROWS_SHOWN = 20


def add_arguments(parser: ArgumentParser) -> None:
    parser.usage = "%(prog)s RUN NEW_ROWS [--tolerance T] [options]"
    add_new_rows_arguments(parser)
    parser.add_argument(
        "--tolerance",
        type=float,
        default=0.05,
        metavar="T",
        help="how far the picks may trail a fresh selection's (default: 0.05)",
    )
    parser.add_argument("--json", action="store_true", help="print one JSON object, not text")
    add_cluster_arguments(parser)


def run(arguments: Namespace) -> int:
    from dfs.estimators.saved import drift

    check_number("--tolerance", arguments.tolerance, "[0, 1]")
    places = {"the input": arguments.input, "the result": [arguments.run]}
    check_destination("--work-dir", arguments.work_dir, outside=places)
    result = load_run(arguments)
    with running_as_asked(arguments):
        found = drift(result, *open_new_rows(arguments, result))
    holds = found.fresh - found.achieved <= arguments.tolerance + 1e-9  # beyond rounding
    if arguments.json:
        worse = [dict(zip(("name", "expected", "found"), it, strict=True)) for it in found.worse]
        verdict = {"holds": holds, "tolerance": arguments.tolerance}
        print(
            json.dumps(
                {"format": "dfs-check", "version": 1, **verdict, **vars(found), "worse": worse}
            )
        )
    else:
        print(
            f"The selection {'holds' if holds else 'no longer holds'}: on {found.n_rows:,} new "
            f"rows its {found.measure} is {found.achieved:.1%}, against {found.fresh:.1%} afresh."
        )
        if found.worse:
            print(f"{len(found.worse):,} got worse:")
            rows = (
                (f"{then:.2f}", f"{now:.2f}", name) for name, then, now in found.worse[:ROWS_SHOWN]
            )
            print_table(("expected", "found", "name"), rows, align=">><")
    return 0 if holds else DRIFTED
