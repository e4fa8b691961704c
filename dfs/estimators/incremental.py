"""Adding rows to a fit, for the methods whose summaries merge."""

from copy import copy
from dataclasses import replace
from typing import Any, Self

from sklearn.utils.metaestimators import available_if

from dfs.blocks.job import logged_job, stage
from dfs.dataset.dataset import Origin
from dfs.errors import InputError, redacted, warn
from dfs.estimators.base import Selector
from dfs.kernels.screening import RowSketch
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
from dfs.selection.summary import SeenRows

FEW_ROWS = 30
REMEDY = (
    "They would count twice. Give only the rows that it lacks, as where (--where) can choose "
    "them, or fit again on all rows."
)


class SameFewRowsError(InputError):
    """A fit on a few rows was given all of them again."""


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
                as_before = replace(earlier.eligibility, data_tiers=None)
                context = replace(context, eligibility=as_before)
            _check_files_are_new(result, context.dataset.origin)
            algorithm = self._checked_algorithm(context)
            algorithm.check_update(earlier)
            with stage("moments"):
                batches = within_labels(context.batch, context.target, earlier.class_means)
                new = read_new_rows(earlier, context.dataset, batches, self.nan_policy)
                _check_rows_are_new(earlier.seen, new.findings.sketch)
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


def _check_files_are_new(result: Result, origin: Origin | None) -> None:
    """Refuse files before they are read. For rows without a sketch, only their paths can tell."""
    if origin is None:
        return
    seen, paths = summary_of(result).seen, list(map(redacted, origin.urls))
    known = paths if seen and seen.has_files(origin) else _paths_without_sketch(result, origin)
    if again := [path for path in paths if path in known]:
        raise InputError(f"The run already has the rows of {listed(again)}. {REMEDY}")


def _paths_without_sketch(result: Result, origin: Origin) -> list[str]:
    """Return the paths that format version 2 recorded, unless other rows of them are now chosen."""
    seen, earlier = summary_of(result).seen, result._record.input
    if earlier is None or (seen and seen.sketch.n_rows >= result.n_samples):
        return []
    if any(earlier.reading.get(it) != origin.reading.get(it) for it in ("rows", "view")):
        return []
    n_sketched = sum(result._record.added_files[-len(seen.parts) :]) if seen else 0
    return earlier.paths[: earlier.files - n_sketched]


def _check_rows_are_new(seen: SeenRows | None, new: RowSketch | None) -> None:
    if seen is None or new is None:
        return
    if seen.has_exactly(new):
        kind = SameFewRowsError if seen.sketch.n_rows == new.n_rows <= FEW_ROWS else InputError
        raise kind(f"The run already has these same {new.n_rows:,} rows. {REMEDY}")
    if share := seen.share_of(new):
        raise InputError(
            f"The run already has about {max(share, 0.01):.0%} of these {new.n_rows:,} rows, "
            f"which is far more than repeat by chance. {REMEDY}"
        )
