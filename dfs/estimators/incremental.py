"""Adding rows to a fit, for the methods whose summaries merge."""

from __future__ import annotations

from copy import copy
from dataclasses import replace
from typing import Any, Self

from sklearn.utils.metaestimators import available_if

from dfs.blocks.job import logged_job, stage
from dfs.errors import InputError, warn
from dfs.estimators.base import Selector
from dfs.estimators.repeats import SameFewRowsError, check_files_are_new, check_rows_are_new
from dfs.methods.base import FitContext, Solution
from dfs.parameters import listed
from dfs.preprocessing.batches import within_labels
from dfs.preprocessing.data import PreparedData
from dfs.preprocessing.repairs import describe
from dfs.result.matching import UNSEEN
from dfs.result.record import summary_of
from dfs.result.reselection import without_unread
from dfs.result.result import Result
from dfs.selection.base_panel import has_base, with_whole_base
from dfs.selection.greedy import Picks
from dfs.selection.merging import merged, read_new_rows
from dfs.selection.separation import Separation


class Incremental(Selector):
    @property
    def _takes_more_rows(self) -> bool:
        return True

    @available_if(lambda self: self._takes_more_rows)
    def partial_fit(self, X: Any, y: Any = None, *, batch: Any = None) -> Self:
        """Add rows, and select again. Only the new rows are read, and a first call is a `fit`.

        The result is that of one fit on all rows, except that the candidates of wide data, ranks,
        spreads and fill values stay those of the first call. Rows that the fit already has are
        refused, where that can be told. The parameters are those of `fit`.
        """
        if not hasattr(self, "result_"):
            return self.fit(X, y, batch=batch)
        updated = copy(self)  # rows that are refused must leave the fit as it was
        try:
            updated._add_rows(self.result_, X, y, batch)
        except SameFewRowsError:  # scikit-learn's checks do this, and allow no error
            warn("These are the very rows that the fit has, so they are not added again.")
        else:
            self.__dict__.update(vars(updated))
        return self

    def _add_rows(
        self, result: Result, X: Any, y: Any, batch: Any, keeps_picks: bool = False
    ) -> Picks:
        """Fit on all rows, and return the picks with their gains there."""
        earlier = summary_of(result)
        for name in ("scale", "normalize"):
            if (fitted := result.parameters[name]) != getattr(self, name):
                raise InputError(
                    f"The earlier rows had {name}={fitted!r}, so the new ones must too. Fit again "
                    "to change it."
                )
        with logged_job() as log:
            context = _continued(self._context(X, self._labels_to_read(y), batch, result), result)
            if keeps_picks:
                context = replace(
                    context, eligibility=replace(earlier.eligibility, data_tiers=None)
                )
            check_files_are_new(result, context.dataset.origin)
            algorithm = self._checked_algorithm(context)
            algorithm.check_update(earlier)
            with stage("moments"):
                batches = within_labels(context.batch, context.target, earlier.class_means)
                new = read_new_rows(earlier, context.dataset, batches, self.nan_policy)
                check_rows_are_new(earlier.seen, new.findings.sketch)
                data, covariance = merged(earlier, new, self.max_batch_variance)
            for message in describe(new, context.numbers_in_input).values():
                warn(message)
            context = replace(context, covariance=covariance)
            found = algorithm.update(data, context, earlier)
            with stage("selection"):
                if keeps_picks:
                    picks = _same_picks(result, replace(found, picks=None), data, context)
                else:
                    picks = found.select(data, context)
            self._set_fitted(data, context, found, picks, log, earlier=result)
        if keeps_picks:
            record = self.result_._record.keeping_picks_of(result._record)
            shown = self.result_.diagnostics | record.as_plain()
            self.result_ = replace(
                self.result_, parameters=result.parameters, diagnostics=shown, _record=record
            )
        return picks


def _same_picks(result: Result, found: Solution, data: PreparedData, context: FitContext) -> Picks:
    """Return the result's picks in their order, with the gains that they now have."""
    asked, picks = context.eligibility, result.selected
    held = replace(asked, keep=picks, count=asked.n_picks(picks), budget=None, min_r2=None)
    if not (isinstance(found.objective, Separation) and has_base(asked)):
        return found.select(data, replace(context, eligibility=held))
    # The new picks must not compete with the base to be its stand-ins.
    only = replace(held, keep=asked.keep, excluded=~held.is_kept)
    only = replace(only, min_expression=None, max_expression=None)
    return with_whole_base(found.select(data, replace(context, eligibility=only)), held)


def _continued(context: FitContext, result: Result) -> FitContext:
    if unseen := [name for name, why in context.dataset.set_aside.items() if why == UNSEEN]:
        raise InputError(
            f"The new rows have features that the earlier ones lack: {listed(unseen)}. Fit again "
            "to consider them, or set a table's columns aside with labels= (--labels)."
        )
    for name, given in (("batch", context.batch), ("labels", context.target)):
        if (getattr(result._record, name) is None) != (given is None):
            had, have = ("had no", "do") if given else ("had", "do not")
            raise InputError(
                f"The earlier rows {had} {name} (--{name}), and the new ones {have}. "
                "Give both alike, or fit again."
            )
    earlier, asked = summary_of(result), context.eligibility
    eligibility = without_unread(asked, earlier, result.feature_names)
    target = context.target and replace(context.target, is_partial=True)
    return replace(context, eligibility=eligibility, target=target, seed=earlier.seed)
