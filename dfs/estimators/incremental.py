"""Adding rows to a fit, for the methods whose summaries merge."""

from __future__ import annotations

from copy import copy
from dataclasses import replace
from typing import Any, Self

from sklearn.utils.metaestimators import available_if

from dfs.blocks.job import job, stage, timed_stages
from dfs.errors import InputError, collecting_warnings, warn
from dfs.estimators.base import Selector
from dfs.methods.base import FitContext
from dfs.parameters import listed
from dfs.preprocessing.repairs import describe
from dfs.result.matching import UNSEEN
from dfs.result.record import summary_of
from dfs.result.reselection import without_unread
from dfs.result.result import Result
from dfs.selection.merging import merged, read_new_rows


class Incremental(Selector):
    @property
    def _takes_more_rows(self) -> bool:
        return True

    @available_if(lambda self: self._takes_more_rows)
    def partial_fit(self, X: Any, y: Any = None, *, batch: Any = None) -> Self:
        """Add rows, and select again. Only the new rows are read, and a first call is a `fit`.

        The result is that of one fit on all rows, except that the candidates of wide data, ranks
        and fill values stay those of the first call. The parameters are those of `fit`.
        """
        if not hasattr(self, "result_"):
            return self.fit(X, y, batch=batch)
        updated = copy(self)  # rows that are refused must leave the fit as it was
        updated._add_rows(self.result_, X, y, batch)
        self.__dict__.update(vars(updated))
        return self

    def _add_rows(self, result: Result, X: Any, y: Any, batch: Any) -> None:
        earlier = summary_of(result)
        for name in ("scale", "normalize"):
            if (fitted := result.parameters[name]) != getattr(self, name):
                raise InputError(
                    f"The earlier rows had {name}={fitted!r}, so the new ones must too. Fit again "
                    "to change it."
                )
        with job() as running, timed_stages() as seconds, collecting_warnings():
            context = _continued(self._context(X, self._labels_to_read(y), batch, result), result)
            algorithm = self._checked_algorithm(context)
            algorithm.check_update(earlier)
            with stage("moments"):
                outliers = algorithm.repairs(context).outliers
                new = read_new_rows(
                    earlier, context.dataset, context.batch, self.nan_policy, outliers
                )
                data, covariance = merged(earlier, new, self.max_batch_variance)
            for message in describe(new, context.numbers_in_input).values():
                warn(message)
            context = replace(context.on_rows_of(data), covariance=covariance)
            found = algorithm.update(data, context, earlier)
            self._select(data, context, found, y, batch, running.resumed, seconds)
        self.result_ = _after(result, self.result_)


def _continued(context: FitContext, result: Result) -> FitContext:
    if unseen := [name for name, why in context.dataset.set_aside.items() if why == UNSEEN]:
        raise InputError(
            f"The new rows have features that the earlier ones lack: {listed(unseen)}. Fit again "
            "to consider them, or set a table's columns aside with labels= (--labels)."
        )
    for name, given in (("batch", context.batch), ("labels", context.target)):
        if (name in result.diagnostics) != (given is not None):
            had, have = ("had no", "do") if given else ("had", "do not")
            raise InputError(
                f"The earlier rows {had} {name} (--{name}), and the new ones {have}. "
                "Give both alike, or fit again."
            )
    earlier, asked = summary_of(result), context.eligibility
    eligibility = without_unread(asked, earlier, result.feature_names)
    target = context.target and replace(context.target, is_partial=True)
    rule = replace(context.rule, eligibility=eligibility)
    return replace(context, rule=rule, target=target, seed=earlier.seed)


def _after(earlier: Result, result: Result) -> Result:
    """With the counts and the files of all rows."""
    before, found = earlier.diagnostics, dict(result.diagnostics)
    found["filled_values"] += before["filled_values"]
    found |= {name: before[name] for name in ("normalize",) if name in before}
    if (added := found.pop("input", None)) and (inputs := before.get("input")):
        paths = inputs["paths"] + added["paths"] * (len(inputs["paths"]) == inputs["files"])
        found["input"] = inputs | {"paths": paths, "files": inputs["files"] + added["files"]}
        found["added_files"] = [*before.get("added_files", ()), added["files"]]
    dropped_before = earlier.n_samples - summary_of(earlier).moments.count
    return replace(result, diagnostics=found, n_samples=result.n_samples + dropped_before)
