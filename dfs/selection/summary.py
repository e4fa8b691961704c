"""What a fit keeps of X, and the passes that gather it. It is small, and it merges."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.special import bdtrc, gammaln

from dfs.blocks.checkpoint import Bundle, digest, resumable
from dfs.blocks.job import stage
from dfs.dataset.dataset import Origin
from dfs.errors import InputError, warn
from dfs.kernels.block import as_dense, take_columns
from dfs.kernels.moments import Moments
from dfs.kernels.screening import RowSketch
from dfs.parameters import listed
from dfs.preprocessing.batches import ClassMeans
from dfs.preprocessing.data import WIDEST_HELD_GRAM, PreparedData
from dfs.preprocessing.gram import gram_among
from dfs.preprocessing.steps import CompressTails, Step
from dfs.selection.covariance import (
    MOST_PRODUCTS,
    NO_COLUMNS,
    Covariance,
    anchored,
    measure_covariance,
)
from dfs.selection.eligibility import Eligibility, Tier
from dfs.selection.greedy import NO_PICKS, Objective, Picks, filled, greedy_picks
from dfs.selection.scores import ByScore, FeatureScores
from dfs.types import Array

MOST_CANDIDATES = WIDEST_HELD_GRAM
FEWEST_CANDIDATES = 2000
POOL = 8192
"""So many of the best columns are compared by a rule, whatever the summary keeps."""
LARGEST_FLOAT64_POOL = 5000

LARGEST_DECODER = 2**26
"""In values. The picks past it are not compared with the columns that are no candidates."""

FEW_DENSE_SHARE = 0.02
FEW_SPARSE_ROWS = 5

MOST_ANCHORS = 256
MOST_SAVED_VALUES = 8_600_000
"""Of G. With the halves' difference, a saved result stays under about 100 MB."""

FALSE_ALARM = 1e-6
FEWEST_SHARED, LEAST_SHARE = 5, 0.1
ODDS_MARGIN = 2
"""Real rows are not drawn independently, so two parts may share more of them than chance gives."""
NO_CHOICE_OF_ROWS = ("labels", "columns", "as_features", "names")


@dataclass(frozen=True, eq=False)
class Summary:
    """The statistics of Z = (X after the `steps` − mean) · factor, and how to select from them."""

    steps: tuple[Step, ...]
    scale: str
    moments: Moments
    """Of X after the steps."""
    low: Array
    high: Array
    """Each column's range, before any scaling of the rows or centring within batches."""
    factor: Array
    excluded: Array
    """The mask of the columns that the fit did not read."""
    flat: Array
    """The columns that vary only in a few rows, or by rounding."""
    covariance: Covariance
    criterion: Objective
    """The objective, under the name that the stored format gives it."""
    scores: Array
    by_score: Array
    """All columns, from the highest score down."""
    eligibility: Eligibility
    seed: int
    method_state: Any = None
    """What else the method needs in order to take more rows."""
    class_means: ClassMeans | None = None
    """With labels and batches: what the batches of more rows are compared with."""
    seen: SeenRows | None = None
    """What tells these rows from new ones. It lacks those of format version 2."""
    plain_moments: Moments | None = None
    plain_factor: Array | None = None
    """Those that go with `covariance.plain`."""
    usual: UsualValues | None = None

    @property
    def of_real_values(self) -> Summary:
        """Return the summary of the values before tails were compressed or batches centred."""
        steps = tuple(step for step in self.steps if not isinstance(step, CompressTails))
        if self.covariance.plain is None:
            return replace(self, steps=steps)
        assert self.plain_moments is not None
        assert self.plain_factor is not None
        moments, factor, plain = self.plain_moments, self.plain_factor, self.covariance.plain
        return replace(self, steps=steps, moments=moments, factor=factor, covariance=plain)

    @property
    def is_held_out(self) -> bool:
        """Return whether it has halves, which no summary of format version 2 has."""
        return self.covariance.of_real_values.halves is not None

    @property
    def mean(self) -> Array:
        return self.moments.mean


def anchor_count(n_features: int, n_picks: int, most: int = MOST_ANCHORS) -> int:
    """Return how many of the picks are compared with every column."""
    return min(n_picks, most, max(1, MOST_PRODUCTS // n_features))


def room_for_anchors(n_features: int, n_candidates: int) -> int:
    return max(1, (MOST_SAVED_VALUES - n_candidates**2 // 2) // n_features)


def among_candidates(
    asked: Eligibility, covariance: Covariance, names: Array, base: Array = NO_COLUMNS
) -> Eligibility:
    """Return the constraints with every column barred that is not a candidate, or in the `base`."""
    if covariance.is_complete:
        return asked
    is_known = covariance.is_candidate
    is_known[base] = True
    allowed = replace(asked, excluded=asked.excluded | ~is_known)
    available, remedy = allowed.n_picks(~allowed.barred), "Fit again to choose among all columns."
    if len(outside := asked.keep[allowed.barred[asked.keep]]):
        raise InputError(
            f"keep has columns that are not among the summary's candidates: "
            f"{listed(names[outside])}. {remedy}"
        )
    if (count := asked.exact_count or 1) > available:
        raise InputError(
            f"{count:,} picks are more than the summary has candidates: {available:,} "
            f"can be picked. {remedy}"
        )
    barred = allowed.barred & ~asked.barred
    if split := [name for name, members in asked.groups.items() if barred[members].any()]:
        warn(f"These groups are not among the summary's candidates: {listed(split)}. {remedy}")
    if asked.min_r2 is not None:
        warn(f"min_r2 is met only for the summary's {available:,} candidates. {remedy}")
    return allowed


def with_tiers(eligibility: Eligibility, data: PreparedData) -> Eligibility:
    tiers = np.zeros(data.n_features, np.int8)
    tiers[data.batch_columns] = Tier.BATCH
    tiers[data.nearly_constant] = Tier.NEARLY_CONSTANT
    tiers[data.constant] = Tier.CONSTANT
    return replace(eligibility, data_tiers=tiers)


def score_order(data: PreparedData, features: FeatureScores) -> Array:
    """Return all columns from the highest score down, with the inactive ones last."""
    active = features.order(np.flatnonzero(data.active), data.tolerance)
    return np.concatenate([active, np.flatnonzero(~data.active)])


def select_in_fit(
    data: PreparedData,
    objective: Objective,
    eligibility: Eligibility,
    by_score: Array,
    known: Covariance | None = None,
) -> Picks:
    """Select on the `known` covariance, or else on that of the best columns."""
    asked, columns = with_tiers(eligibility, data), np.arange(data.n_features)
    without_products = Covariance(columns, np.empty((0, 0)), data.squared_lengths, data.tolerance)
    if isinstance(objective, ByScore) and objective.selection == "top":
        known = without_products
    if known is not None:
        objective.check(asked, known, data.dataset.feature_names)
        return objective.select(asked, by_score, known)
    if data.gram is None and asked.count == asked.n_picks(asked.keep):
        return filled(objective, NO_PICKS, asked, by_score)  # a pass would give only the gains

    def greedy() -> Bundle:
        if data.gram is not None:
            return vars(greedy_picks(objective, asked, measure_covariance(data, columns)))
        best = asked.ranked(NO_COLUMNS, by_score)[: min(POOL, int(data.active.sum()))]
        pool = _whole_groups(np.concatenate([asked.keep, best]), asked)
        dtype = np.float64 if len(pool) <= LARGEST_FLOAT64_POOL else np.float32
        covariance = replace(without_products, candidates=pool, among=gram_among(data, pool, dtype))
        return vars(greedy_picks(objective, asked, covariance))

    picks = Picks(**resumable("selection", lambda: [data.fingerprint, objective, asked], greedy))
    return filled(objective, picks, asked, by_score)


def candidate_count(n_features: int, n_picks: int) -> int:
    if n_features <= MOST_CANDIDATES:
        return n_features
    return min(max(FEWEST_CANDIDATES, 2 * n_picks), MOST_CANDIDATES)


def choose_candidates(
    data: PreparedData,
    eligibility: Eligibility,
    priority: Array | None = None,
    first: Array = NO_COLUMNS,
    count: int | None = None,
) -> Array:
    """Return all columns if they are few, or else `keep`, `first` and the highest `priority`."""
    if data.n_features <= MOST_CANDIDATES:
        return np.arange(data.n_features)
    if priority is None:
        priority = data.stats.moments.scatter if data.deviance is None else data.deviance
    eligibility = with_tiers(eligibility, data)
    musts = np.concatenate([eligibility.keep, first])
    by_priority = np.argsort(-priority, kind="stable")
    order = eligibility.ranked(musts, by_priority)
    order = order[(eligibility.tiers[order] <= Tier.BATCH) | np.isin(order, musts)]
    count = count or candidate_count(data.n_features, eligibility.most_picks)
    count += len(np.setdiff1d(eligibility.keep, by_priority[:count]))
    return _whole_groups(order[: max(count, len(np.unique(musts)))], eligibility, MOST_CANDIDATES)


def _whole_groups(columns: Array, eligibility: Eligibility, most: int | None = None) -> Array:
    """Return these columns and the rest of their groups, ascending, up to `most` of them."""
    whole = eligibility.first_picks(columns, len(columns))
    cut_off = eligibility.leaders[whole[len(whole) if most is None else most :]]
    return np.sort(whole[~np.isin(eligibility.leaders[whole], cut_off)])


def final_covariance(
    data: PreparedData,
    measured: Covariance | None,
    eligibility: Eligibility,
    by_score: Array,
    picks: Array,
) -> Covariance:
    """Return what the summary keeps. This takes a pass, unless all of it is known already."""
    if data.gram is not None:
        return measure_covariance(data, np.arange(data.n_features))
    room = room_for_anchors(data.n_features, candidate_count(data.n_features, len(picks)))
    most = anchor_count(data.n_features, room)
    anchors = np.sort(picks[:most])
    with stage("diagnostics"):
        if measured is not None:
            return anchored(data, measured, anchors[measured.is_candidate[anchors]], "diagnostics")
        candidates = choose_candidates(data, eligibility, -np.argsort(by_score), picks)
        return measure_covariance(
            data, candidates, np.intersect1d(anchors, candidates), "diagnostics"
        )


def check_candidates_hold(eligibility: Eligibility, with_keep: bool) -> None:
    """Refuse a group, or a group and `keep`, that is too wide to be compared."""
    width = len(eligibility.excluded)
    if width <= MOST_CANDIDATES or not (eligibility.group_names or len(eligibility.keep)):
        return
    kept = eligibility.is_kept & with_keep
    needed = kept.sum() + np.bincount(eligibility.leaders[~kept], minlength=1).max()
    if needed > MOST_CANDIDATES:
        raise InputError(
            f"At most {MOST_CANDIDATES:,} columns can be compared with each other, and "
            f"{'keep and ' * bool(kept.any())}the largest column or group have {needed:,}. "
            "Make them fewer."
        )


def flat_columns(data: PreparedData, picks: Array) -> Array:
    """Return the columns in which only a few rows differ, or all differ only by rounding."""
    picks, stats = picks[data.active[picks]], data.stats
    span = np.subtract(stats.moments.high, stats.moments.low, dtype=np.float64)[picks]
    few = FEW_DENSE_SHARE * stats.moments.count
    if data.dataset.is_sparse:  # where most columns are zero in most rows
        few = min(few, FEW_SPARSE_ROWS)
    # scatter / span² counts the ones of a rare flag. A long tail makes it small as well, so the
    # rows that the first pass kept must agree.
    suspects = picks[stats.moments.scatter[picks] < few * span**2]
    values = as_dense(take_columns(stats.sample.rows, suspects))
    flags = suspects[(values == np.median(values, axis=0)).mean(axis=0) >= 0.9]
    return np.union1d(flags, picks[span <= data.tolerance * np.abs(stats.moments.mean[picks])])


@dataclass(frozen=True, eq=False)
class SeenRows:
    sketch: RowSketch
    parts: Array
    """The digest of the fit's rows, and then that of each update's."""
    files: Array
    """A hash of each file's path, state and reading options."""

    @classmethod
    def of(cls, sketch: RowSketch | None, origin: Origin | None) -> SeenRows | None:
        return cls(sketch, sketch.digest[None], _file_hashes(origin)) if sketch else None

    def __add__(self, later: SeenRows) -> SeenRows:
        parts, files = np.vstack([self.parts, later.parts]), np.union1d(self.files, later.files)
        return SeenRows(self.sketch + later.sketch, parts, files)

    def has_files(self, origin: Origin | None) -> bool:
        """Return whether all these files were read, in the same way, and have not changed."""
        files = set(_file_hashes(origin).tolist())
        return bool(files) and files <= set(self.files.tolist())

    def has_exactly(self, new: RowSketch) -> bool:
        """Return whether these are the rows of one part, or of all parts up to some point."""
        known = np.vstack([self.parts, self.parts.cumsum(axis=0)[1:]])
        # A second draw gives the same counts most easily if the rows have just these shares.
        log_chance = _log_poisson_peak(new.counts).sum() - _log_poisson_peak(new.counts.sum())
        is_telling = log_chance + math.log(len(known)) < math.log(FALSE_ALARM)
        return bool(is_telling and (known == new.digest).all(axis=1).any())

    def share_of(self, new: RowSketch) -> float:
        """Return about what share of the new rows it has, or 0 if chance could explain them.

        Take the rows that occur twice in all. If the new rows are a fresh sample, then one copy is
        old and one is new with a probability that depends only on the two numbers of rows.
        """
        old, added = self.sketch.beside(new)[1]
        n_shared, n_twice = ((old == 1) & (added == 1)).sum(), (old + added == 2).sum()
        if n_shared < max(FEWEST_SHARED, LEAST_SHARE * min((old == 1).sum(), (added == 1).sum())):
            return 0.0
        n, m = self.sketch.n_rows, new.n_rows
        across, within = ODDS_MARGIN * n * m, math.comb(n, 2) + math.comb(m, 2)
        if bdtrc(n_shared - 1, n_twice, across / (across + within)) > FALSE_ALARM:
            return 0.0
        return float(n_shared / (added == 1).sum())


def _log_poisson_peak(counts: Array) -> Array:
    return counts * (np.log(counts) - 1) - gammaln(counts + 1)


def _file_hashes(origin: Origin | None) -> Array:
    if origin is None or not origin.stamps:
        return np.empty(0, np.uint64)
    reading = digest({k: it for k, it in origin.reading.items() if k not in NO_CHOICE_OF_ROWS})
    return np.array([int(digest([it, reading])[:16], 16) for it in origin.stamps], np.uint64)


def log_distances(distances: Array) -> Array:
    """Return the logarithms, and 0 for a distance that is 0 or NaN."""
    return np.log(distances, out=np.zeros(distances.shape), where=distances > 0)


@dataclass(frozen=True, eq=False)
class UsualValues:
    """A few figures from the first pass's sample of rows. They are NaN but for the candidates."""

    n_rows: int
    """Of the sample."""
    centres: Array
    n_off_centre: Array
    """The number of its rows that do not have the centre's value."""
    distances: Array
    """The median distance of those rows from the centre."""
    log_mean: Array
    log_spread: Array
    """Of the logarithms of those distances, which a change of unit shifts."""
    missing: Array
    """The number of missing values in all rows."""

    @classmethod
    def of(cls, data: PreparedData, columns: Array) -> UsualValues:
        rows, screened = (data.plain or data).stats.sample.rows, data.findings.sample
        if screened is not None:
            rows = data.preparation.without(CompressTails)(screened)
        sample = as_dense(take_columns(rows, columns)).astype(np.float64)
        centres = np.sort(sample, axis=0)[len(sample) // 2]
        distances = np.sort(np.abs(sample - centres), axis=0)
        n_off, logs = (distances > 0).sum(axis=0), log_distances(distances)
        mean = logs.sum(axis=0) / np.maximum(n_off, 1)
        scatter = np.square(logs - mean).sum(axis=0, where=distances > 0)
        spread = np.sqrt(scatter / np.maximum(n_off - 1, 1))
        median = distances[len(sample) - 1 - n_off // 2, np.arange(len(columns))]
        figures = np.full((5, data.n_features), np.nan)
        figures[:, columns] = centres, n_off, median, mean, spread
        centres, n_off, median, mean, spread = figures
        return cls(len(sample), centres, n_off, median, mean, spread, data.missing)

    def with_gaps(self, missing: Array) -> UsualValues:
        return replace(self, missing=self.missing + missing)
