"""The columns from which least squares best rebuilds all the others.

Where G is held, the first pass is all it takes. On wider data the columns of highest variance make
poor candidates, since on a grid they lie together. A sketch of G finds better ones.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from dfs.blocks.checkpoint import Bundle, resumable
from dfs.blocks.job import stage
from dfs.errors import InputError, warn
from dfs.kernels.block import reciprocal
from dfs.kernels.tails import ABSURDLY_FAR, FAR
from dfs.methods.base import Algorithm, FitContext, Solution
from dfs.parameters import check_number
from dfs.plan.costs import Cost, Shape, covariance_cost, halved_pass, holds_gram, summing_pass
from dfs.preprocessing.data import PreparedData
from dfs.preprocessing.gram import SKETCH_PASSES, SKETCH_SPARE, principal_components
from dfs.preprocessing.repairs import Repairs
from dfs.preprocessing.steps import NormalizeCounts, Rank, UnitRows
from dfs.selection.covariance import (
    MOST_PRODUCTS,
    Covariance,
    anchored,
    anchoring_passes,
    measure_covariance,
)
from dfs.selection.eligibility import ALONE, Choices, Eligibility
from dfs.selection.greedy import Objective, Picks, pick_greedily
from dfs.selection.held_out import figures_of
from dfs.selection.lossless import falls_short, warn_of_shortfall
from dfs.selection.reconstruction import Rebuild, Reconstruction
from dfs.selection.scores import FeatureScores
from dfs.selection.summary import (
    LARGEST_DECODER,
    MOST_ANCHORS,
    MOST_CANDIDATES,
    Summary,
    candidate_count,
    choose_candidates,
    room_for_anchors,
    score_order,
    select_in_fit,
    with_tiers,
)
from dfs.types import Array

LEAST_RANK = 64
RESCALING = NormalizeCounts, Rank, UnitRows


@dataclass(frozen=True)
class Reconstruct(Algorithm):
    noise: float = 0.0

    auto_scale = "zscore"

    def check(self, context: FitContext) -> None:
        check_number("noise", self.noise, "[0, inf)")

    def _noisy(self, covariance: Covariance, data: PreparedData) -> Covariance:
        """Return the covariance with the noise of a reading, in the units of Z."""
        if self.noise and any(isinstance(it, RESCALING) for it in data.preparation.steps):
            raise InputError(
                "noise is in the columns' own unit, which ranks and scaled rows do not keep. Fit "
                "with scale='center' or 'zscore', and normalize=None."
            )
        plain = covariance.plain and self._noisy(covariance.plain, data.plain or data)
        return replace(covariance, plain=plain, noise=self._noise(data) if self.noise else None)

    def _noise(self, data: PreparedData) -> Array:
        return data.stats.moments.count * (self.noise * data.scaling.factor) ** 2

    def repairs(self, context: FitContext) -> Repairs:
        """Keep copies of a row, which are weights in least squares, and all columns that vary.

        A count is best spent on the real values, unless a few of them would decide it alone.
        """
        reach = ABSURDLY_FAR if context.eligibility.min_r2 is None else FAR
        return Repairs(reach=reach, group_reach=reach, duplicates=False, nearly_constant=False)

    def fit(self, data: PreparedData, context: FitContext) -> Solution:
        eligibility, rank = with_tiers(context.eligibility, data), _rank(data.n_features, context)
        if data.gram is not None:
            covariance = self._noisy(measure_covariance(data, np.arange(data.n_features)), data)
            return _solution(Reconstruction(), covariance, eligibility, np.zeros(data.n_features))
        with stage("sketch"):
            sketch = _Sketch(
                *_low_rank_factor(data, rank, context.seed), data, eligibility, self._noise(data)
            )
            scores, shortlist = sketch.gains(), sketch.shortlist(rank)
        with stage("covariance"):
            nominal = replace(
                eligibility, count=eligibility.count or rank, budget=None, min_r2=None
            )
            candidates = choose_candidates(data, nominal, sketch.promise, shortlist)
            objective = Reconstruction(np.intersect1d(shortlist, candidates))
            covariance = self._noisy(measure_covariance(data, candidates, objective.anchors), data)
            found = _solution(objective, covariance, eligibility, scores)
            by_score = score_order(data, found.features)
            covariance, picks = _pick(data, objective, eligibility, by_score, covariance)
            if eligibility.min_r2 is not None:
                covariance, picks = _until_rebuilt(
                    data, objective, eligibility, by_score, covariance, picks
                )
                found = _solution(objective, covariance, eligibility, scores)
        if len(covariance.anchors) > room_for_anchors(data.n_features, len(covariance.candidates)):
            covariance = covariance.anchored_only_at(picks.columns)  # which the decoder needs
            objective = Reconstruction(covariance.anchors)
        return replace(found, objective=objective, covariance=covariance, picks=picks)

    def update(self, data: PreparedData, context: FitContext, earlier: Summary) -> Solution:
        assert context.covariance is not None
        covariance = self._noisy(context.covariance, data)
        return _solution(earlier.criterion, covariance, context.eligibility, earlier.scores)

    def costs(self, shape: Shape, context: FitContext, selection: Cost) -> list[Cost]:
        count, rank = context.n_picks, _rank(shape.d, context)
        if not holds_gram(shape) and context.eligibility.min_r2 is not None:
            count = MOST_CANDIDATES
        width = candidate_count(shape.d, count)
        picking = Cost("selection", client=8 * 8 * width * min(count, width))
        if context.eligibility.min_r2 is not None:  # each half has a regression of its own
            picking = picking.plus(client=picking.client / 2)
        picking = picking.plus(client=8 * width**2 * bool(self.noise))
        if holds_gram(shape):
            return [picking]
        factor = 8 * shape.d * (rank + SKETCH_SPARE)
        sketching = summing_pass(shape, "sketch", factor, SKETCH_PASSES).plus(client=6 * factor)
        decoded = min(count, LARGEST_DECODER // shape.d)
        passes, decoder = anchoring_passes(shape.d, decoded), 8 * shape.d * decoded
        measuring = covariance_cost(shape, "covariance", width, rank).plus(client=picking.client)
        each = decoder * shape.itemsize / 8 / passes
        anchoring = replace(halved_pass(shape, "covariance", each, each), passes=passes)
        anchoring = anchoring.plus(client=12 * width**2 + 4 * decoder)
        return [sketching, measuring.then(anchoring).plus(client=8 * factor)]

    def explains_all_columns(self, context: FitContext) -> bool:
        """Return False, since the method's own passes have done so."""
        return False


def _solution(
    objective: Objective, covariance: Covariance, eligibility: Eligibility, estimates: Array
) -> Solution:
    """Score each column by its gain as the first pick."""
    scores = estimates.copy()
    scores[covariance.candidates] = objective.start(covariance, eligibility).gains()
    return Solution(
        FeatureScores(scores), objective=objective, covariance=covariance, is_final=True
    )


def _rank(n_features: int, context: FitContext) -> int:
    count = context.eligibility.count or LEAST_RANK
    return min(max(LEAST_RANK, 2 * count), MOST_ANCHORS, max(count, MOST_PRODUCTS // n_features))


def _low_rank_factor(data: PreparedData, rank: int, seed: int) -> tuple[Array, Array]:
    def sketched() -> Bundle:
        vectors, values = principal_components(data, rank, seed)
        return {"vectors": vectors, "values": values}

    found = resumable("sketch", lambda: [data.fingerprint, rank, seed], sketched)
    return found["vectors"].astype(np.float64), found["values"].astype(np.float64)


class _LowRankPlusDiagonal:
    """FFᵀ + D, as far as `Rebuild` asks of G."""

    def __init__(self, factor: Array, diagonal: Array, noise: Array) -> None:
        self._factor, self._own = factor, np.einsum("ij,ij->i", factor, factor)
        self.rest, self._noise = np.maximum(diagonal - self._own, 0), noise

    def diagonal(self) -> Array:
        return self._own + self.rest + self._noise

    def __getitem__(self, column: int) -> Array:
        row = self._factor @ self._factor[column]
        row[column] += self.rest[column] + self._noise[column]
        return row


class _Sketch(Rebuild):
    """The objective among all columns, on G's leading eigenvectors and its diagonal."""

    def __init__(
        self,
        vectors: Array,
        values: Array,
        data: PreparedData,
        eligibility: Eligibility,
        noise: Array,
    ) -> None:
        diagonal, columns = data.squared_lengths, np.arange(data.n_features)
        gram: Any = _LowRankPlusDiagonal(vectors * np.sqrt(values), diagonal, noise)
        tolerance = max(data.tolerance, 1e-5)
        super().__init__(columns, gram, vectors * values, diagonal.sum(), tolerance)
        self._singly = replace(
            eligibility, group_of=np.full(len(diagonal), ALONE), group_names=(), budget=None
        )
        self._rest, self._prices = gram.rest, Choices(columns, self._singly).prices
        self.promise = np.zeros(data.n_features)
        """How near each column came to being picked."""

    def shortlist(self, count: int) -> Array:
        asked = replace(self._singly, count=count, keep=self._singly.keep[:count])
        return pick_greedily(self, asked, self._tolerance).columns

    def gains(self) -> Array:
        return self._gains(self._lengths + self._rest**2, self._pivots)

    def add(self, place: int) -> None:
        ratios = self.gains() / self._prices
        np.maximum(self.promise, ratios * reciprocal(ratios.max(keepdims=True)), out=self.promise)
        super().add(place)


def _pick(
    data: PreparedData,
    objective: Objective,
    eligibility: Eligibility,
    by_score: Array,
    covariance: Covariance,
) -> tuple[Covariance, Picks]:
    """Select among the candidates, and then compare the picks with all columns in one pass."""
    picks = select_in_fit(data, objective, eligibility, by_score, covariance)
    measured = picks.columns[covariance.is_candidate[picks.columns]]
    decoding = measured[: LARGEST_DECODER // data.n_features]
    return anchored(data, covariance, decoding, "covariance"), picks


def _until_rebuilt(
    data: PreparedData,
    objective: Objective,
    eligibility: Eligibility,
    by_score: Array,
    covariance: Covariance,
    picks: Picks,
) -> tuple[Covariance, Picks]:
    """Go on among the columns that are rebuilt worst. Past the candidates' limit, keep them all."""
    assert eligibility.min_r2 is not None
    while True:
        r2 = np.nan_to_num(figures_of(covariance, picks.columns).assured_r2)
        short = np.flatnonzero(falls_short(r2, covariance, eligibility) & ~covariance.is_candidate)
        room = (eligibility.count or data.n_features) - eligibility.n_picks(picks.columns)
        if not len(short) or not room:
            warn_of_shortfall(len(short), eligibility)
            return covariance, picks
        further = replace(eligibility, keep=picks.columns)
        candidates = choose_candidates(data, replace(further, count=1), -r2, covariance.anchors)
        has_room = (
            np.isin(covariance.anchors, candidates).all() and np.isin(short, candidates).any()
        )
        if not (has_room and covariance.knows_all_about(picks.columns)):
            break
        covariance = covariance.extended_by(measure_covariance(data, candidates))
        covariance, picks = _pick(data, objective, further, by_score, covariance)
    short = eligibility.first_picks(short, room)
    warn(
        f"min_r2 needs more picks than can be compared. After {len(picks.columns):,}, "
        f"{len(short):,} columns that were not known to meet it were kept, so some may be needless."
    )
    gains = np.append(picks.gains, np.full(len(short), np.nan))
    return covariance, Picks(np.append(picks.columns, short), gains)
