"""Each cell's predicted group in `obs`, from whichever of AnnData's matrices suits the fit."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import pandas as pd

from dfs.blocks.job import job
from dfs.errors import InputError, warn
from dfs.io.opening import open_input
from dfs.kernels.counts import holds_counts
from dfs.result.groups import verdict_of
from dfs.result.matching import reading_like
from dfs.result.prediction import picked_blocks, predictions
from dfs.types import Array, Block

if TYPE_CHECKING:
    from dfs.result.result import Result


def annotate_groups(result: Result, adata: Any, column: str) -> None:
    verdict = verdict_of(result)
    of_counts, fitted = verdict.classifier.features.of_counts, result._record.layer
    keys = [fitted or "X", *(["X", "counts", "raw"] if of_counts else [])]
    reasons = []
    for key in dict.fromkeys(keys):
        try:
            codes = _groups(result, adata, key)
        except InputError as error:
            reasons.append(str(error))
        else:  # scanpy wants text, and no category without cells
            groups = pd.Categorical.from_codes(codes, list(map(str, verdict.labels)))
            adata.obs[column] = groups.remove_unused_categories()
            return
    reason = (
        "The fit had raw counts, and neither X, layers['counts'] nor raw has those of the picks."
    )
    earlier = " The one that is there is from an earlier call." * (column in adata.obs)
    warn(f"obs[{column!r}] was not written. {reason if of_counts else reasons[0]}{earlier}")


@job()
def _groups(result: Result, adata: Any, key: str) -> Array:
    dataset = open_input(adata, replace(reading_like(result), key=key))
    # Counts that were only scaled to one total would pass the check of `predictions`.
    is_whole = verdict_of(result).classifier.features.of_counts
    if is_whole and picked_blocks(result, dataset).reduce(_has_other_values):
        raise InputError(f"{key} does not hold raw counts.")
    return predictions(result, dataset).gather()["group"]


def _has_other_values(block: Block) -> int:
    return int(not holds_counts(block))
