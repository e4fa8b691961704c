"""`dfs inspect`: an input's facts and problems, and the plan of a selection from it."""

import json
import warnings
from argparse import Namespace
from dataclasses import asdict
from functools import partial

from dfs.cli.cluster import running_as_asked
from dfs.cli.inputs import open_input
from dfs.cli.terminal import show
from dfs.cli.values import given_parameters, make_selector
from dfs.dataset.dataset import Dataset, facts_of
from dfs.errors import InputError, SelectionWarning
from dfs.estimators.auto import choices
from dfs.inspection import Problem, storage_problems, value_problems
from dfs.io.opening import reading_notes
from dfs.plan.plan import Plan


def inspect(arguments: Namespace) -> None:
    method, batch, reads = arguments.method, arguments.batch, not arguments.quick
    labels = next(iter(arguments.labels or ()), None)
    with running_as_asked(arguments), warnings.catch_warnings():
        warnings.simplefilter("ignore", SelectionWarning)  # all that they say is printed below
        data = open_input(arguments, takes_categories=method in ("auto", "separation"))
        parameters = given_parameters(arguments, data)
        if method == "auto":
            choose = partial(choices, data, labels, batch, parameters)
            try:
                selector, data, reason = next(choose(reads=reads))
            except InputError:  # the pass over the values will tell what cannot be read
                selector, data, reason = next(choose(reads=False))
        else:
            selector, reason = make_selector(method, **parameters), ""
        data = selector._as_table(data, labels, batch, None)
        plan = selector.plan(data, labels, batch=batch)
        if not arguments.json:
            show(*(f"{name:<9} {it}" for name, it in facts_of(data).items()), *reading_notes(data))
        problems = storage_problems(data)
        if reads:
            problems += value_problems(data, selector, labels, batch, method == "auto")
    refusal = plan.refusal or next((it.message for it in problems if it.refused), None)
    if arguments.json:
        print(_as_json(data, problems, plan, refusal, reads))
    else:
        heading = "Problems:" if problems else "No problems found."
        unread = [] if reads else ["The values were not read."]
        show("", heading, *(f"- {problem.message}" for problem in problems), *unread, "")
        show(*filter(None, [reason]), *str(plan).splitlines())
    if arguments.strict and refusal is not None:
        raise InputError(f"dfs select would refuse this input. {refusal}")


def _as_json(
    data: Dataset, problems: list[Problem], plan: Plan, refusal: str | None, read: bool
) -> str:
    peaks = {"worker_peak": plan.worker_peak, "client_peak": plan.client_peak}
    stages = plan.to_frame().reset_index().to_dict("records")
    content = {
        "format": "dfs-inspection",
        "version": 1,
        "n_samples": int(data.shape[0]),
        "n_features": int(data.shape[1]),
        "dtype": str(data.X.dtype),
        "labels": list(data.label_names),
        "set_aside": dict(data.set_aside),
        "facts": facts_of(data),
        "notes": reading_notes(data),
        "values_read": read,
        "problems": [asdict(problem) for problem in problems],
        "plan": {"fits": plan.fits, **peaks, "stages": stages},
        "refusal": refusal,
    }
    return json.dumps(content)
