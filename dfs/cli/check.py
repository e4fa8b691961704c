"""`dfs check`: whether new rows keep a run's promises."""

import json
import math
from argparse import Namespace

from dfs.cli.cluster import running_as_asked
from dfs.cli.inputs import load_run, open_new_rows
from dfs.cli.terminal import show, table, tell
from dfs.errors import InputError
from dfs.estimators import checking
from dfs.parameters import check_number
from dfs.result.views import limits_of_figures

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


def check(arguments: Namespace) -> int:
    tolerance = arguments.tolerance
    check_number("--tolerance", tolerance, "[0, 1]")
    result = load_run(arguments)
    with running_as_asked(arguments):
        data, labels, batch = open_new_rows(arguments, result)
        verdict = checking.check(result, data, batch, tolerance)
        verdict.promises.extend(checking.promises_of_groups(result, data, labels, tolerance))
    if not verdict.promises:
        raise InputError("Nothing could be checked. Give all columns, or the labels of the run.")
    if arguments.json:
        _print_json(verdict, tolerance)
    else:
        _print(verdict)
        for line in limits_of_figures(result) if result.method != "separation" else ():
            tell(line)
    return DRIFTED if verdict.broken else 0


def _first(verdict: checking.Verdict, kind: str) -> checking.Promise | None:
    return next((it for it in verdict.promises if it.kind == kind), None)


def _print_json(verdict: checking.Verdict, tolerance: float) -> None:
    overall = _first(verdict, "explained")
    worse = [
        {"kind": it.kind, "name": it.name, "expected": it.expected}
        | {"found": it.found if math.isfinite(it.found) else None}
        for it in verdict.broken
    ]
    content = {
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
    print(json.dumps(content))


def _print(verdict: checking.Verdict) -> None:
    broken, line = verdict.broken, f"on {verdict.n_rows:,} new row{'s' * (verdict.n_rows != 1)}"
    if overall := _first(verdict, "explained"):
        line += f": its explained share is {overall.found:.1%}, for {overall.expected:.1%} expected"
    elif recall := _first(verdict, "recall"):
        line += f": it recalls {recall.found:.1%} of them, for {recall.expected:.1%} expected"
    elif not broken:
        line += ": its picks are there, in their usual units"
    print(f"The selection {'no longer holds' if broken else 'holds'} {line}.")
    if broken:
        shown = f", of which these are the first {ROWS_SHOWN}" * (len(broken) > ROWS_SHOWN)
        print(f"Broken promises: {len(broken):,}{shown}.")
        rows = [
            {"measure": MEASURES[it.kind], "expected": f"{it.expected:.3g}"}
            | {"found": f"{it.found:.3g}", "name": it.name}
            for it in broken[:ROWS_SHOWN]
        ]
        show(*table(rows, "<>><"))
