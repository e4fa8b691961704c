"""New rows against a summary: merging them into it, and measuring its picks on them."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from dfs.blocks.checkpoint import digest
from dfs.blocks.resources import work_dir
from dfs.dataset.dataset import Dataset
from dfs.dataset.target import Target
from dfs.errors import InputError
from dfs.kernels.block import reciprocal
from dfs.parameters import listed
from dfs.preprocessing.data import PreparedData
from dfs.preprocessing.prepare import prepare_like
from dfs.preprocessing.repairs import only_rounding
from dfs.preprocessing.steps import FillMissing, Rank, UnitRows
from dfs.selection.covariance import Covariance, measure_covariance
from dfs.selection.eligibility import Tier
from dfs.selection.regression import SavedRegression, decoded_picks
from dfs.selection.summary import Summary
from dfs.types import Array


def read_new_rows(
    summary: Summary, dataset: Dataset, batch: Target | None, nan_policy: str
) -> PreparedData:
    """Return new rows after the summary's steps, with statistics of their own."""
    steps, kinds = summary.steps, {type(step) for step in summary.steps}
    if nan_policy == "mean" and kinds.isdisjoint({FillMissing, Rank, UnitRows}):
        steps = (*steps, FillMissing(summary.mean))
    data = prepare_like(
        steps,
        dataset,
        summary.scale,
        batch=batch,
        nan_policy=nan_policy,
        seed=summary.seed,
        n_earlier=summary.moments.count,
    )
    if data.centring and summary.covariance.plain is None:  # version 2 knew only centred values
        data = replace(data, plain=None)
    if nan_policy != "mean" and data.empty.any():
        raise InputError(
            "The new rows have no value in these columns, which the fit did have values in: "
            f"{listed(dataset.feature_names[data.empty])}. nan_policy='mean' fills them."
        )
    return data


def merged(
    summary: Summary, new: PreparedData, max_batch_variance: float
) -> tuple[PreparedData, Covariance]:
    """Return the new rows' blocks with the statistics of all rows, and the G of all rows."""
    old = summary.covariance
    added = measure_covariance(new, old.candidates, old.anchors)
    data, covariance = _merged(summary, replace(new, plain=None), added, max_batch_variance)
    if old.plain is None and new.plain is None:
        return data, covariance
    plain, plain_covariance = _merged(
        summary.of_real_values, new.plain or new, added.of_real_values, max_batch_variance
    )
    data = replace(data, plain=plain)
    return data, replace(covariance, plain=plain_covariance, stretch=data.stretch)


def _merged(
    summary: Summary, new: PreparedData, added: Covariance, max_batch_variance: float
) -> tuple[PreparedData, Covariance]:
    old, own_factor = summary.covariance, new.scaling.factor
    before, tiers = summary.moments, summary.eligibility.data_tiers
    assert tiers is not None
    if new.centring is not None:
        new = _at_earlier_level(new, summary, max_batch_variance)
    moments = before + new.stats.moments
    low, high = np.minimum(summary.low, new.stats.low), np.maximum(summary.high, new.stats.high)
    stats = replace(new.stats, low=low, high=high, moments=moments)
    flat = ~(low < high) | (moments.scatter == 0) | only_rounding(stats, new.dataset.dtype)
    source = work_dir() and digest([new.preparation.source, before, old.among, tiers])
    data = replace(
        new,
        preparation=replace(new.preparation, source=source),
        stats=stats,
        constant=flat & ~new.excluded,
        batch_columns=new.batch_columns | (tiers == Tier.BATCH),
        nearly_constant=np.equal(tiers, Tier.NEARLY_CONSTANT),
        gram=None,
        halves=None,
    ).rescaled(summary.scale)
    factor = data.scaling.factor
    covariance = old.rescaled(factor * reciprocal(summary.factor)).merged(
        added.rescaled(factor * reciprocal(own_factor)),
        gap=(new.stats.moments.mean - before.mean) * factor,
        counts=(before.count, new.n_rows),
    )
    return replace(data, gram=covariance.among if covariance.is_complete else None), covariance


def _at_earlier_level(new: PreparedData, summary: Summary, most: float) -> PreparedData:
    """Shift the new rows, which are batches of their own, to the earlier means of any classes."""
    assert new.centring is not None
    moments, before = new.stats.moments, summary.moments
    gap = moments.mean - before.mean if new.centring.level is None else new.centring.level
    centring = replace(new.centring, shifts=new.centring.shifts + gap)
    between = gap**2 * before.count * moments.count / (before.count + moments.count)
    own = moments.scatter + new.centring.between
    # Against all rows, or a rare group's marker that these few lack would be all batch.
    explained = between + new.batch_variance * own > most * (between + before.scatter + own)
    mean = before.mean if new.centring.level is None else moments.mean - gap
    moments = replace(moments, mean=mean, low=moments.low - gap, high=moments.high - gap)
    return replace(
        new,
        centring=centring,
        unscaled=centring.apply(new.preparation.apply(new.dataset.blocks), new.dataset.is_sparse),
        stats=replace(new.stats, moments=moments),
        batch_columns=explained,
    )


def rebuilt_share(summary: Summary, picks: Array, new: PreparedData) -> float:
    """Return the share of the new rows' variance that the summary's least squares rebuilds."""
    saved, moments = SavedRegression.of(summary, decoded_picks(summary, picks)), new.stats.moments
    used, weights = saved.picks, saved.weights
    intercept = saved.mean - saved.mean[used] @ weights
    measured = measure_covariance(new, used, used)
    in_own_units = reciprocal(new.scaling.factor)
    products = measured.known_products(used).T * in_own_units * in_own_units[used, None]
    bias = (moments.mean - moments.mean[used] @ weights - intercept) * (new.centring is None)
    errors = moments.scatter + moments.count * bias**2
    errors += (weights * (products[:, used] @ weights - 2 * products)).sum(axis=0)
    errors[np.setdiff1d(picks, used)] = 0
    total = moments.scatter @ summary.factor**2
    return float(1 - np.maximum(errors, 0) @ summary.factor**2 / total) if total else float("nan")
