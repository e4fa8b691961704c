"""Say whether new rows keep a run's promises. The status is 0 if so, and 3 if not."""

from __future__ import annotations

import json
import math
from argparse import ArgumentParser, Namespace
from typing import TYPE_CHECKING, Any

from dfs.cli.cluster import add_cluster_arguments, running_as_asked
from dfs.cli.files import check_destination
from dfs.cli.new_rows import add_new_rows_arguments, load_run, open_new_rows
from dfs.cli.terminal import print_table, tell
from dfs.errors import InputError
from dfs.parameters import check_number

if TYPE_CHECKING:
    from dfs.estimators.checking import Promise, Verdict

DRIFTED = 3
ROWS_SHOWN = 20
MEASURES = {
    "present": "a pick's share of rows with a value",
    "unit": "a pick's distance from its mean",
    "varies": "a pick's standard deviation",
    "explained": "the explained share",
    "r2": "R²",
    "recall": "a group's recall",
}


def add_arguments(parser: ArgumentParser) -> None:
    parser.usage = "%(prog)s RUN NEW_ROWS [--tolerance T] [options]"
    add_new_rows_arguments(parser)
    parser.add_argument(
        "--tolerance",
        type=float,
        default=0.05,
        metavar="T",
        help="how far a column's R² or a group's recall may fall, beyond chance (default: 0.05)",
    )
    parser.add_argument("--json", action="store_true", help="print one JSON object, not text")
    add_cluster_arguments(parser)


def run(arguments: Namespace) -> int:
    from dfs.estimators.checking import check, promises_of_groups
    from dfs.result.views import limits_of_figures

    check_number("--tolerance", arguments.tolerance, "[0, 1]")
    places = {"the input": arguments.input, "the result": [arguments.run]}
    check_destination("--work-dir", arguments.work_dir, outside=places)
    result = load_run(arguments)
    with running_as_asked(arguments):
        data, labels, batch = open_new_rows(arguments, result)
        verdict = check(result, data, batch, arguments.tolerance)
        verdict.promises.extend(promises_of_groups(result, data, labels, arguments.tolerance))
    if not verdict.promises:
        raise InputError("Nothing could be checked. Give all columns, or the labels of the run.")
    if arguments.json:
        print(json.dumps(_exported(verdict, arguments.tolerance)))
    else:
        _print(verdict)
        for line in limits_of_figures(result) if result.method != "separation" else ():
            tell(line)
    return DRIFTED if verdict.broken else 0


def _overall(verdict: Verdict) -> Promise | None:
    return next((it for it in verdict.promises if it.kind == "explained"), None)


def _exported(verdict: Verdict, tolerance: float) -> dict[str, Any]:
    overall = _overall(verdict)
    worse = [
        {"kind": it.kind, "name": it.name, "expected": it.expected}
        | {"found": it.found if math.isfinite(it.found) else None}
        for it in verdict.broken
    ]
    return {
        "format": "dfs-check",
        "version": 2,
        "holds": not worse,
        "tolerance": tolerance,
        "measure": overall and "explained share",
        "expected": overall and overall.expected,
        "achieved": overall and overall.found,
        "n_rows": verdict.n_rows,
        "n_promises": len(verdict.promises),
        "worse": worse,
    }


def _print(verdict: Verdict) -> None:
    broken, line = verdict.broken, f"on {verdict.n_rows:,} new row{'s' * (verdict.n_rows != 1)}"
    if overall := _overall(verdict):
        line += f": its explained share is {overall.found:.1%}, for {overall.expected:.1%} expected"
    elif recall := next((it for it in verdict.promises if it.kind == "recall"), None):
        line += f": it recalls {recall.found:.1%} of them, for {recall.expected:.1%} expected"
    elif not broken:
        line += ": its picks are there, in their usual units"
    print(f"The selection {'no longer holds' if broken else 'holds'} {line}.")
    if broken:
        shown = f", of which these are the first {ROWS_SHOWN}" * (len(broken) > ROWS_SHOWN)
        print(f"Broken promises: {len(broken):,}{shown}.")
        rows = (
            (MEASURES.get(it.kind, it.kind), f"{it.expected:.3g}", f"{it.found:.3g}", it.name)
            for it in broken[:ROWS_SHOWN]
        )
        print_table(("measure", "expected", "found", "name"), rows, align="<>><")
