"""Prepare X for a fit: choose the steps, measure X in a first pass, and repair what it finds."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, fields, is_dataclass, replace
from functools import cache, cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from dfs.blocks.checkpoint import Bundle, digest, digest_of_blocks, resumable
from dfs.blocks.resources import block_bounds, block_bytes
from dfs.blocks.rows import RowBlocks
from dfs.dataset.dataset import Dataset, check_two_rows
from dfs.dataset.target import Target
from dfs.errors import InputError, MissingValuesError
from dfs.kernels.bins import Bins, bin_counts
from dfs.kernels.block import as_dense, places_of, sample_rows, take_rows
from dfs.kernels.counts import (
    CountSums,
    count_sums,
    holds_amounts,
    holds_counts,
    holds_logarithms,
    share_of_counts,
)
from dfs.kernels.moments import ColumnStats, Moments, block_stats
from dfs.kernels.neighbors import Points
from dfs.kernels.ranks import Quantiles
from dfs.kernels.screening import RowSketch, Screen, screen_block
from dfs.kernels.tails import are_far, centres_and_spreads, marks_groups
from dfs.parameters import listed
from dfs.preprocessing.batches import Batches, Centring
from dfs.preprocessing.classes import check_table_fits
from dfs.preprocessing.data import WIDEST_HELD_GRAM, Findings, PreparedData, resolve_scale
from dfs.preprocessing.repairs import (
    NO_REPAIRS,
    CopySearch,
    DroppedRows,
    Repairs,
    nearly_constant,
    only_rounding,
)
from dfs.preprocessing.steps import (
    BlankConstant,
    BlankEmpty,
    CompressTails,
    Exclude,
    FillCodes,
    FillMissing,
    NormalizeCounts,
    Preparation,
    Rank,
    Step,
    UnitRows,
    dataset_fingerprint,
)
from dfs.types import Array, ArrayRecord, Block

SAMPLE_ROWS = 128
RANKED_ROWS = 4096
SAMPLE_VALUES = 2**22
SCREENED_VALUES = 2**19

RECORDS: dict[str, Any] = {
    "stats": ColumnStats,
    "stats.moments": Moments,
    "stats.first_half": Moments,
    "stats.second_half": Moments,
    "stats.sample": Points,
    "counts": CountSums,
    "screen": Screen,
    "screen.sketch": RowSketch,
}
"""The records inside `Measurements`, by their names in a checkpoint."""

NORMALIZATIONS = ("counts", "auto")
NAN_POLICIES = ("raise", "mean", "drop_empty")
USUAL_BATCH_VARIANCE = 0.1
NEARLY_ALL = 0.99
LARGEST_GENOTYPE = 2


def sample_row_count(n_features: int) -> int:
    return min(SAMPLE_ROWS, max(16, SAMPLE_VALUES // n_features))


def screened_row_count(n_features: int) -> int:
    """Return the size of the sample that gives the centres, the spreads and the near-copies."""
    return min(RANKED_ROWS, max(sample_row_count(n_features), SCREENED_VALUES // n_features))


def ranked_row_count(n_features: int) -> int:
    """Return the size of the sample in which values are ranked."""
    return min(RANKED_ROWS, max(SAMPLE_ROWS, SAMPLE_VALUES // n_features))


class Tally(NamedTuple):
    """The arguments with which a pass takes each block's `bin_counts`."""

    bins: Bins
    memberships: RowBlocks
    n_sums: int

    def key(self) -> list[Any]:
        return [self.bins, digest_of_blocks(self.memberships), self.n_sums]


@dataclass(frozen=True)
class Measurements(ArrayRecord):
    stats: ColumnStats
    """The statistics of the values after the steps."""
    counts: CountSums | None = None
    """The sums of the values as read, if they are taken as counts."""
    screen: Screen | None = None
    """The screen of the values as read, if it was requested."""
    tally: Array | None = None
    """The `bin_counts` of the values as read, if they were requested."""

    def __add__(self, other: Measurements) -> Measurements:
        return Measurements(
            self.stats + other.stats,
            self.counts and other.counts and self.counts + other.counts,
            self.screen and other.screen and self.screen + other.screen,
            None if self.tally is None else self.tally + other.tally,
        )


@dataclass(frozen=True, eq=False)
class Reader:
    """The settings with which a matrix is measured in one pass."""

    dataset: Dataset
    batches: Batches | None
    unit: bool
    """Whether rows get unit length. The kernel does that, since it needs the ranges first."""
    with_gram: bool
    float64_gram: bool
    seed: int
    first_row: int = 0
    """The number of rows that an earlier fit has had."""
    tally: Tally | None = None
    """What a pass that screens also counts."""

    @property
    def settings(self) -> tuple[Any, ...]:
        return self.seed, self.unit, self.with_gram, self.float64_gram, self.first_row

    def measure(self, steps: Preparation, which: str, screened_rows: int = 0) -> Measurements:
        """Measure X after `steps`.

        With `screened_rows`, add a `Screen` with a sample of that size.
        """

        def read(stage: str) -> Measurements:
            flat = resumable(stage, key, lambda: _flattened(self._read(steps, screened_rows)))
            return _unflattened(flat)

        def key() -> list[Any]:
            return [steps.fingerprint, which, *(self.tally.key() if self.tally else ())]

        found = read("moments")
        if screened_rows and found.screen is None:  # the checkpoint's fit did not screen
            found = replace(found, screen=read("sketched screen").screen)
        return found

    def _read(self, steps: Preparation, screened_rows: int) -> Measurements:
        blocks, width = self.dataset.blocks, self.dataset.n_features
        n_batches = 0 if self.batches is None else self.batches.n_sums
        if n_batches:
            # The sums of sparse rows are sparse, and fill up only in the last few merges.
            check_table_fits(n_batches, (4 if self.dataset.is_sparse else 8) * width, "batches")
        n_rows, seed = blocks.n_rows, self.seed
        statistics = partial(
            block_stats,
            sample=sample_rows(n_rows, sample_row_count(width), seed),
            unit=self.unit,
            with_comoment=self.with_gram,
            in_float64=self.float64_gram,
            n_batches=n_batches,
            first_row=self.first_row,
        )
        codes, screened = (
            self.batches and self.batches.memberships,
            sample_rows(n_rows, screened_rows, seed),
        )
        arguments = blocks.row_numbers(), codes, steps, statistics, screened, n_rows, seed
        return blocks.reduce(_measure, *arguments, *(self.tally or ()))


def _measure(
    block: Block,
    rows: Array,
    codes: Array | None,
    steps: Preparation,
    statistics: Callable[..., ColumnStats],
    screened: Array,
    n_rows: int,
    seed: int,
    *tally: Any,
) -> Measurements:
    stats = statistics(steps(block), rows, batches=codes)
    counts = count_sums(block) if steps.has(NormalizeCounts) else None
    if not len(screened):
        return Measurements(stats, counts)
    sample = take_rows(block, places_of(screened, rows))
    block = steps.only_excluding(block)
    screen = screen_block(block, rows, sample, n_rows, seed, with_modes=counts is None)
    return Measurements(stats, counts, screen, bin_counts(block, *tally) if tally else None)


def _flattened(record: Any, prefix: str = "") -> Bundle:
    """Return a nested record's fields under names such as "stats.moments.mean"."""
    flat: Bundle = {}
    for name, value in vars(record).items():
        key = prefix + name
        flat |= _flattened(value, f"{key}.") if is_dataclass(value) else {key: value}
    return flat


def _unflattened(flat: Bundle, path: str = "") -> Any:
    def field(name: str) -> Any:
        key = f"{path}.{name}".lstrip(".")
        return _unflattened(flat, key) if key in RECORDS and key not in flat else flat.get(key)

    if path == "screen" and "screen.sketch.digest" not in flat:  # an earlier release's
        return None
    kind = RECORDS[path] if path else Measurements
    return kind(**{it.name: field(it.name) for it in fields(kind)})


def prepare_data(
    dataset: Dataset,
    scale: str,
    *,
    normalize: str | None = None,
    batch: Target | None = None,
    max_batch_variance: float = USUAL_BATCH_VARIANCE,
    repairs: Repairs = NO_REPAIRS,
    with_gram: bool = True,
    excluded: Array | None = None,
    nan_policy: str = "raise",
    seed: int = 0,
) -> PreparedData:
    """Return the prepared matrix, from one pass. Ranks, missing values and dirty data take more."""
    first = FirstPass.of(dataset, scale, normalize, batch, repairs, with_gram, excluded, seed)
    for kind, refusal in first.refusals(nan_policy).items():
        raise (MissingValuesError if kind == "missing_values" else InputError)(refusal)
    return first.finish(max_batch_variance)


def prepare_like(
    steps: tuple[Step, ...],
    dataset: Dataset,
    scale: str,
    *,
    batch: Target | None = None,
    with_gram: bool = True,
    nan_policy: str = "raise",
    seed: int = 0,
    n_earlier: int = 0,
    tally: Tally | None = None,
) -> PreparedData:
    """Prepare new rows by an earlier fit's `steps`, with statistics and batches of their own."""
    scale, no_columns = resolve_scale(scale, dataset.is_sparse), np.zeros(dataset.n_features, bool)
    excluded = next((step.mask for step in steps if type(step) is Exclude), no_columns)
    reader = _reader(dataset, batch, scale, with_gram, False, seed)
    reader = replace(reader, first_row=n_earlier, tally=tally)
    saved = _preparation(reader, steps).without(UnitRows)
    as_read = saved.without(FillCodes, FillMissing, CompressTails)
    found = reader.measure(as_read, "as read", screened_row_count(dataset.n_features))
    first = FirstPass(reader, as_read, found, scale, batch, NO_REPAIRS, excluded)
    for refusal in first.refusals(nan_policy).values():
        raise InputError(refusal)
    stats, missing = found.stats, found.stats.missing
    known = {type(step): step for step in steps}
    plain = first._with_codes_filled(as_read, known.get(FillCodes))
    if FillMissing in known or missing.any():
        plain = plain.then(known.get(FillMissing) or _filling_means(stats))
    if missing.any() or len(plain.changed_by(FillCodes)):
        stats = reader.measure(plain, "mended").stats
    constant = ~(stats.low < stats.high)
    if isinstance(tails := known.get(CompressTails), CompressTails):
        share = dataset.n_rows / (dataset.n_rows + n_earlier)
        tails = tails.for_new_rows(first._sample, stats.low, stats.high, share)
    data = first._with_tails(plain, stats, constant, tails)
    findings = Findings(sketch=first._screen.sketch, tally=found.tally)
    return replace(data, findings=first._with_kind_of_values(findings))


def with_unit_rows(data: PreparedData, with_gram: bool, seed: int) -> PreparedData:
    """Return the active columns in their own units, with rows of length 1. This takes a pass."""
    batches = data.centring.batches if data.centring else None
    with_gram = with_gram and data.n_features <= WIDEST_HELD_GRAM
    reader = Reader(data.dataset, batches, True, with_gram, data.float64_gram, seed)
    steps = data.preparation.then(BlankConstant(~data.active))
    steps = replace(steps, settings=reader.settings)
    stats = reader.measure(steps, "unit rows").stats
    real = _assemble(reader, steps, stats, "l2", ~data.active, data.excluded, data.missing)
    return replace(_within_batches(real, batches), plain=None, halves=None)


@dataclass(frozen=True, eq=False)
class FirstPass:
    """The measurements of X as it was read, before anything is refused or repaired."""

    reader: Reader
    steps: Preparation
    found: Measurements
    scale: str
    batch: Target | None
    repairs: Repairs
    excluded: Array
    spoilt_counts: str | None = None

    @classmethod
    def of(
        cls,
        dataset: Dataset,
        scale: str,
        normalize: str | None,
        batch: Target | None,
        repairs: Repairs,
        with_gram: bool,
        excluded: Array | None,
        seed: int,
    ) -> FirstPass:
        check_two_rows(dataset.n_rows)
        scale = resolve_scale(scale, dataset.is_sparse)
        excluded = np.zeros(dataset.n_features, bool) if excluded is None else excluded
        reader = _reader(dataset, batch, scale, with_gram, repairs.float64_gram, seed)
        steps = _preparation(reader, (Exclude(excluded),))
        as_given, spoilt = cache(partial(_read, reader, steps, scale, repairs)), None
        if normalize == "counts" or (normalize == "auto" and _seems_counts(dataset, as_given)):
            as_counts = replace(steps, steps=(NormalizeCounts(), *steps.steps))
            found = _read(reader, as_counts, scale, repairs)
            assert found.counts is not None
            if normalize == "counts" or found.counts.whole:
                return cls(reader, as_counts, found, scale, batch, repairs, excluded)
            spoilt = "some of its values are not whole"
            if len(negative := dataset.feature_names[found.counts.negative > 0]):
                spoilt = f"it has negative values in these columns: {listed(negative)}"
        return cls(reader, steps, as_given(), scale, batch, repairs, excluded, spoilt)

    def refusals(self, nan_policy: str) -> dict[str, str]:
        """Return an error message for each kind of value that stops a fit."""
        found, dataset = self.found, self.reader.dataset
        stats, names, refusals = found.stats, dataset.feature_names, {}
        if stats.infinite.any():
            refusals["infinite_values"] = (
                f"X has infinity in these columns: {listed(names[stats.infinite > 0])}. "
                "No nan_policy fills infinity: replace it, or exclude the columns."
            )
        if (refused := refused_missing(stats, nan_policy)).any():
            remedy = "nan_policy='mean' (--nan-policy mean) fills each with its column's mean."
            if (stats.missing[refused] == dataset.n_rows).all():
                remedy = (
                    "nan_policy='drop_empty' (--nan-policy drop_empty) leaves such empty ones out."
                )
            refusals["missing_values"] = (
                f"X has NaN in these columns: {listed(names[refused])}. A selector's {remedy}"
            )
        if found.counts is not None and found.counts.negative.any():
            refusals["negative_counts"] = (
                "normalize='counts' needs raw counts, and X has negative values in these columns: "
                f"{listed(names[found.counts.negative > 0])}. Give the counts themselves, such as "
                "AnnData's layer of them, or leave out normalize if X is already scaled."
            )
        return refusals

    def finish(self, max_batch_variance: float) -> PreparedData:
        if not self.repairs:
            return self._prepared(max_batch_variance)
        dropped = self._copy_search.find() if self.repairs.duplicates else None
        clean = self._without(dropped) if dropped else self
        data = clean._prepared(max_batch_variance)
        findings = replace(data.findings, dropped=dropped, spoilt_counts=self.spoilt_counts)
        findings = replace(findings, sketch=self._screen.sketch)
        # Among genes, rare ones are the rule.
        if self.repairs.nearly_constant and not (data.dataset.is_annotated or data.normalize):
            data = data.without_nearly_constant(nearly_constant(data, clean._screen))
        return replace(data, findings=clean._with_kind_of_values(findings))

    def _with_kind_of_values(self, findings: Findings) -> Findings:
        """Note whether genes are raw counts left as they are, or logarithms taken for counts."""
        dataset, screen = self.reader.dataset, self.found.screen
        findings = replace(findings, sample=None if screen is None else screen.sample)
        if screen is None or not dataset.is_annotated or (self.found.stats.low < 0).any():
            return findings
        if self.steps.has(NormalizeCounts):
            return replace(findings, logged_twice=holds_logarithms(screen.sample))
        if holds_counts(screen.sample):
            return replace(findings, raw_counts=True)
        return replace(
            findings, fractional_counts=dataset.is_sparse and holds_amounts(screen.sample)
        )

    @property
    def _screen(self) -> Screen:
        assert self.found.screen is not None
        return self.found.screen

    @property
    def _copy_search(self) -> CopySearch:
        dataset = self.reader.dataset
        size = sample_row_count(dataset.n_features)
        return CopySearch(dataset.blocks, self.steps, self._screen, size, self.reader.unit)

    @cached_property
    def _sample(self) -> Array:
        return as_dense(self.steps(self._screen.sample))

    def _without(self, dropped: DroppedRows) -> FirstPass:
        """Repeat the first pass without the dropped rows."""
        dataset = replace(self.reader.dataset, blocks=dropped.kept.take(self.reader.dataset.blocks))
        check_two_rows(dataset.n_rows)
        batch = self.batch and self.batch.masked(dropped.kept)
        reader = replace(self.reader, dataset=dataset, batches=Batches.of(batch) if batch else None)
        steps = replace(self.steps, source=digest([self.steps.source, dropped.kept.bits]))
        found = _read(reader, steps, self.scale, self.repairs)
        return replace(self, reader=reader, steps=steps, found=found, batch=batch)

    def _prepared(self, max_batch_variance: float) -> PreparedData:
        reader, steps, stats = self.reader, self.steps, self.found.stats
        missing, empty = stats.missing, stats.missing == reader.dataset.n_rows
        rounding = only_rounding(stats, reader.dataset.dtype) & self.repairs.rounding
        constant = ~(stats.low < stats.high) | rounding
        if rounding.any():
            steps = replace(steps, source=digest([steps.source, rounding]))
        codes, tails = self._steps_on_far_values(constant)
        steps, filling = self._with_codes_filled(steps, codes), _filling_means(stats)
        n_steps = len(steps.steps)
        if codes is not None:  # far values have moved the mean
            far = are_far(np.stack([stats.low, stats.high]), codes.centres, codes.spreads).any(
                axis=0
            )
            filling = FillMissing(np.where(far, codes.centres, filling.means))
        if self.scale == "rank":
            quantiles = Quantiles.of(steps(self._screen.sample))
            steps, filling = steps.then(Rank(quantiles)), FillMissing(-quantiles.zero_scores)
        if (missing + stats.infinite)[~empty].any():
            steps = steps.then(filling)
        if reader.unit and stats.high[constant & ~empty].any():
            steps = steps.then(BlankConstant(constant))
        if len(steps.steps) > n_steps or len(steps.changed_by(FillCodes)):
            stats = reader.measure(steps, "mended").stats
            constant |= ~(stats.low < stats.high)
        if empty.any():  # the pass has read them as zeros
            steps = steps.then(BlankEmpty(empty))
        data = self._with_tails(steps, stats, constant, tails)
        explained = data.batch_variance > max_batch_variance
        totals = self.found.counts.total if self.found.counts else None
        findings = Findings(rounding=rounding, count_totals=totals)
        deviance = self.found.counts.deviance if self.found.counts else None
        return replace(data, deviance=deviance, batch_columns=explained, findings=findings)

    def _steps_on_far_values(
        self, constant: Array
    ) -> tuple[FillCodes | None, CompressTails | None]:
        """Return those that suit the values, on no column yet. Unit rows need no compression."""
        is_counts = self.found.counts or self._with_kind_of_values(Findings()).raw_counts
        if not self.repairs.tails or self.scale == "rank" or is_counts:
            return None, None
        (centres, spreads), nowhere = centres_and_spreads(self._sample), np.zeros_like(constant)
        is_group = marks_groups(self._sample, centres, spreads)
        reach = np.where(is_group, self.repairs.group_reach, self.repairs.reach)
        tails = CompressTails(centres, np.where(constant, np.inf, spreads), nowhere, reach)
        tails = replace(tails, group_reach=self.repairs.group_reach)
        return FillCodes(centres, spreads, nowhere), None if self.reader.unit else tails

    def _with_codes_filled(self, steps: Preparation, codes: Any) -> Preparation:
        """Add the step, also on the columns whose range or sample shows a code."""
        if codes is None:
            return steps
        stats = self.found.stats
        return steps.then(codes.after_seeing(self._sample, stats.low, stats.high))

    def _with_tails(
        self, steps: Preparation, stats: ColumnStats, constant: Array, tails: Any
    ) -> PreparedData:
        """Return the data with the columns compressed that go far out. That takes a pass."""

        def assembled(steps: Preparation, stats: ColumnStats) -> PreparedData:
            missing = self.found.stats.missing
            return _assemble(
                self.reader, steps, stats, self.scale, constant, self.excluded, missing
            )

        if tails is not None:
            tails = tails.after_seeing(stats.low, stats.high)
        whole = steps if tails is None else steps.then(tails)
        if not len(whole.changed_by(CompressTails)):
            return _within_batches(assembled(whole, stats), self.reader.batches)
        plain = assembled(steps, stats)
        data = assembled(whole, self.reader.measure(whole, "compressed").stats)
        return replace(_within_batches(data, self.reader.batches), plain=plain, halves=None)


def _reader(
    dataset: Dataset,
    batch: Target | None,
    scale: str,
    with_gram: bool,
    float64_gram: bool,
    seed: int,
) -> Reader:
    dense_row = 8 * dataset.n_features
    if batch and not dataset.blocks.is_lazy and dataset.n_rows * dense_row > block_bytes():
        # Centred rows are dense, and one plain block would be centred at once.
        bounds = block_bounds(dataset.n_rows, 0)
        dataset = replace(dataset, blocks=RowBlocks.spread(dataset.blocks.gather(), bounds))
    with_gram = with_gram and dataset.n_features <= WIDEST_HELD_GRAM
    batches = Batches.of(batch) if batch else None
    return Reader(dataset, batches, scale == "l2", with_gram, float64_gram, seed)


def _preparation(reader: Reader, steps: tuple[Step, ...]) -> Preparation:
    source = dataset_fingerprint(reader.dataset)
    if source and reader.batches:
        source = digest([source, reader.batches.fingerprint])
    return Preparation(source, reader.settings, steps)


def _seems_counts(dataset: Dataset, as_given: Callable[[], Measurements]) -> bool:
    """Return whether the first rows hold counts, and not genotypes. A pass checks the others."""
    if not dataset.is_annotated:
        return False
    first = dataset.blocks.take(np.arange(min(SAMPLE_ROWS, dataset.blocks.bounds[1])))
    if share_of_counts(first) < NEARLY_ALL:
        return False
    return bool(first.max() > LARGEST_GENOTYPE or as_given().stats.high.max() > LARGEST_GENOTYPE)


def _read(reader: Reader, steps: Preparation, scale: str, repairs: Repairs) -> Measurements:
    width = reader.dataset.n_features
    if scale == "rank":
        sampling = replace(reader, batches=None, with_gram=False)
        return sampling.measure(steps, "for ranks", ranked_row_count(width))
    return reader.measure(steps, "as read", screened_row_count(width) if repairs else 0)


def _filling_means(stats: ColumnStats) -> FillMissing:
    return FillMissing(stats.total / np.maximum(stats.moments.count - stats.missing, 1))


def refused_missing(stats: ColumnStats, nan_policy: str) -> Array:
    """Return the mask of the columns whose missing values the policy does not accept."""
    dropped = (stats.missing == stats.moments.count) & (nan_policy == "drop_empty")
    return (stats.missing > 0) & ~dropped & (nan_policy != "mean")


def _assemble(
    reader: Reader,
    steps: Preparation,
    stats: ColumnStats,
    scale: str,
    constant: Array,
    excluded: Array,
    missing: Array,
) -> PreparedData:
    """Return the data as it is, with any batches' shifts still in it."""
    if not np.isfinite(stats.moments.scatter).all():
        raise InputError("X has values too large to square in float64. Rescale those columns.")
    if reader.unit:
        steps = steps.then(UnitRows())
    (gram, halves), no_columns = stats.joined(), np.zeros_like(constant)
    data = PreparedData(
        reader.dataset,
        steps,
        steps.apply(reader.dataset.blocks),
        replace(stats, first_half=None, second_half=None),
        constant & ~excluded,
        excluded,
        missing,
        scale,
        factor=np.ones(len(constant)),
        gain=1.0,
        gram=None,
        centring=None,
        batch_columns=no_columns,
        nearly_constant=no_columns,
        float64_gram=reader.float64_gram,
        halves=halves,
        first_row=reader.first_row,
    ).rescaled(scale)
    if gram is not None:  # in place, since it may be most of this process's memory
        gram *= data.scaling.factor[:, None]
        gram *= data.scaling.factor
    return replace(data, gram=gram)


def _within_batches(real: PreparedData, batches: Batches | None) -> PreparedData:
    """Return the data without the batches' shifts, and with the `real` values as its `plain`."""
    if batches is None:
        return real
    centring = Centring.of(batches, real.stats.batch_sums)
    stats = centring.apply_to_stats(real.stats)
    data = replace(
        real,
        unscaled=centring.apply(real.unscaled, real.dataset.is_sparse),
        stats=stats,
        constant=(real.constant | (stats.moments.scatter == 0)) & ~real.excluded,
        gram=None,
        centring=centring,
        halves=None,
        plain=replace(real, stats=replace(real.stats, batch_sums=None)),
    ).rescaled(real.scale)
    if real.gram is None or data.centring_loses_digits:
        return data
    return replace(data, gram=data.centred_products(real.gram, slice(None), slice(None)))
