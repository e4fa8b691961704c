"""An input that has been opened and not yet read: its matrix, its columns and its rows."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from html import escape
from typing import TYPE_CHECKING, Any, Literal

import dask.array as da
import numpy as np
from dask.utils import format_bytes
from scipy import sparse

from dfs.blocks.checkpoint import digest
from dfs.blocks.mask import RowMask
from dfs.blocks.rows import RowBlocks
from dfs.blocks.tasks import call
from dfs.dataset.grid import Grid
from dfs.dataset.table import NO_COLUMNS, Table, TakeRows
from dfs.dataset.where import matching_rows
from dfs.errors import InputError, TooLargeError, redacted
from dfs.kernels.block import sample_rows, take_columns
from dfs.parameters import listed
from dfs.types import Array, Block

if TYPE_CHECKING:  # a worker can do without pandas
    import pandas as pd

Naming = Literal["named", "numbered", "unnamed"]
"""A frame's columns 0, 1, 2, … are numbered. They are matched by name only if all are there."""

Expansion = int | list[str]
"""The length of a column's lists, or its categories."""

Parts = dict[str, Any]
"""AnnData's further elements by their paths, such as "layers/counts". A matrix with a row for each
sample is a `Dataset`, such a frame is a `Table`, and None stands for one that cannot be kept."""

MOST_ROWS = 2**31 - 1
MOST_FEATURES = 10_000_000


@dataclass(frozen=True)
class Origin:
    """The files that hold a dataset's values, and how they were read."""

    urls: tuple[str, ...]
    reading: Mapping[str, Any] = field(default_factory=dict)
    """The choices that decide which values the files give, as plain values."""
    storage_options: Mapping[str, Any] = field(default_factory=dict, repr=False)
    stamps: list[tuple[Any, ...]] | None = field(default=None, repr=False)
    """The state of each file when it was opened, where the file system tells it."""
    reopen: Callable[[], Dataset] | None = field(default=None, repr=False)
    """Opens the files again. It is None once only some rows or columns have been taken."""

    @property
    def fingerprint(self) -> list[Any] | None:
        return [self.urls, self.reading, self.stamps] if self.stamps else None

    def narrowed(self, name: str, taken: Array, **reading: Any) -> Origin:
        """Return the origin of some rows or columns, with a digest of which they are."""
        reading[name] = digest([self.reading.get(name), taken])
        return replace(self, reading={**self.reading, **reading}, reopen=None)


@dataclass(frozen=True)
class Storage:
    """What a reader found out about the way in which the values are stored."""

    chunks: tuple[int, ...] | None = None
    linked: tuple[str, ...] = ()
    """Further files that hold values, as those behind an HDF5 link do."""
    problems: tuple[str, ...] = ()
    """What makes reading slow, each with its remedy."""
    missing_chunks: tuple[str, ...] = ()
    """The messages about absent chunks, unless the user said to fill them."""
    is_staged: bool = False
    """Whether tasks read a temporary copy, so that the workers need not reach the input."""


@dataclass(frozen=True, eq=False, repr=False)
class Dataset:
    """A matrix that has been opened and not yet read. `open_dataset` returns one.

    Give a selector the dataset itself, not its `X`. The selector then knows the names, and its
    tasks read the store directly.

    Attributes
    ----------
    var : pandas.DataFrame
        A row for each feature, indexed by the names as the input gives them.
    set_aside : dict
        The columns of a table that were not taken as features, each with the reason. Those that
        ``labels=`` named are not listed. `labels` reads any of them.
    label_names : tuple of str
        The columns of `obs`.
    """

    blocks: RowBlocks
    dtype: np.dtype[Any]
    var: pd.DataFrame
    is_sparse: bool = False
    nnz: int | None = None
    """The stored values of a sparse matrix. It is an estimate unless `is_nnz_exact`."""
    is_nnz_exact: bool = True
    naming: Naming = "unnamed"
    table: Table = NO_COLUMNS
    """The labels and, if the input is a table, its features too in their own types."""
    label_names: tuple[str, ...] = ()
    set_aside: Mapping[str, str] = field(default_factory=dict)
    named_labels: tuple[str, ...] = ()
    """The columns of a table that are labels only because the user said so."""
    named_features: tuple[str, ...] = ()
    """Those that are features because the user said so."""
    categories: tuple[str, ...] = ()
    """The features that are categories of a table. X holds a hash of each level."""
    expanded: Mapping[str, Expansion] = field(default_factory=dict)
    """The columns of a table that gave several features each."""
    grid: Grid | None = None
    parts: Callable[[], Parts] | None = None
    """Opens what else came with AnnData or 10x input. For any other input it is None."""
    origin: Origin | None = None
    storage: Storage = Storage()
    notes: tuple[str, ...] = ()
    """What the reader assumed, which the user should be told."""
    given_names: Array | None = None
    """Distinct names from a column of `var`. Its index then holds the features' ids."""
    layer: str | None = None
    """The path of AnnData's matrix, unless it is X."""

    @cached_property
    def X(self) -> da.Array:
        """The matrix as a Dask array, with chunks of NumPy arrays or of SciPy's `csr_array`."""
        blocks = self.blocks.map(cast_exactly, self.dtype)
        array = blocks.to_dask((self.n_features,), self.dtype)
        meta = sparse.csr_array((0, 0), dtype=self.dtype)
        return (
            da.Array(array.dask, array.name, array.chunks, meta=meta) if self.is_sparse else array
        )

    @property
    def obs(self) -> Table:
        """The labels, as a lazy table with an Arrow `schema`. Its `compute()` returns a frame."""
        return self.table.select(self.label_names)

    @cached_property
    def feature_names(self) -> Array:
        """The names, made distinct: a second "a" is "a.1". Unnamed columns are "x0", "x1", …."""
        if self.given_names is not None:
            return self.given_names
        return distinct_names(self.var.index) if has_names(self) else default_names(self.n_features)

    @property
    def ids(self) -> list[str]:
        return [] if self.given_names is None else list(self.var.index)

    @property
    def shape(self) -> tuple[int, int]:
        """The number of samples, and the number of features."""
        return self.n_rows, self.n_features

    @property
    def n_rows(self) -> int:
        return self.blocks.n_rows

    @property
    def n_features(self) -> int:
        return len(self.var)

    @property
    def is_annotated(self) -> bool:
        return self.parts is not None

    def labels(self, name: str) -> da.Array:
        """Return a column of `obs` as a lazy array of shape (n_samples,).

        It holds numbers, with NaN for a missing one, or `str`, with "" for a missing one. A column
        of 64-bit integers with missing values is read once now, to find a type that is exact.
        """
        check_label(self, name)
        blocks, dtype = self.table.labels(name)
        return blocks.to_dask((), dtype)

    def where(self, /, **conditions: Any) -> Dataset:
        """Return the rows whose labels have the given values.

        Each keyword names a label, and gives a value or a list of values. None is a missing value.
        A row must meet every condition. Those labels are read now, and the matrix is not.
        """
        if not conditions:
            return self
        for name in conditions:
            check_label(self, name)
        mask, values = matching_rows(conditions, self.table)
        where = dict(self.origin.reading.get("where", ()) if self.origin else ()) | values
        return self.masked(mask, where=list(where.items()))

    def masked(self, mask: RowMask, **reading: Any) -> Dataset:
        origin = self.origin and self.origin.narrowed("rows", mask.bits, **reading)
        return replace(self.take_rows(mask.take, mask), origin=origin)

    def sampled(self, size: int, seed: int) -> Dataset:
        if size >= self.n_rows:
            return self
        rows = sample_rows(self.n_rows, size, seed)
        return self.take_rows(partial(RowBlocks.subset, rows=rows), rows)

    def take_rows(self, take: TakeRows, rows: Any) -> Dataset:
        # `take` cuts any blocks down to the `rows`, which are a mask or numbers.
        blocks, parts = take(self.blocks), self.parts
        return replace(
            self,
            blocks=blocks,
            nnz=self.nnz and self.nnz * blocks.n_rows // self.n_rows,
            is_nnz_exact=False,
            table=self.table.take_rows(take),
            parts=parts and (lambda: _rows_of_parts(parts(), take, rows)),
        )

    def take_columns(self, columns: Array) -> Dataset:
        # The columns keep their names, even default ones. `map` would make a task of so long an
        # argument, and the blocks would then no longer read themselves.
        blocks = [call(_columns_of_block, part, columns) for part in self.blocks.parts]
        names, parts = self.feature_names[columns], self.parts
        var, has_ids = self.var.iloc[columns], self.given_names is not None
        return replace(
            self,
            blocks=self.blocks.with_parts(blocks),
            var=var if has_ids else var.set_axis(names).rename_axis(var.index.name),
            given_names=names if has_ids else None,
            is_nnz_exact=False,
            grid=self.grid and self.grid.narrowed(columns, names),
            parts=parts and (lambda: _columns_of_parts(parts(), columns)),
            origin=self.origin and self.origin.narrowed("columns", columns),
        )

    def __repr__(self) -> str:
        kind = "sparse" if self.is_sparse else "dense"
        labels = f"; labels: {listed(self.label_names)}" if self.label_names else ""
        return f"<dfs.Dataset: {self.n_rows:,} × {self.n_features:,} {kind} {self.dtype}{labels}>"

    def _repr_html_(self) -> str:
        aside = listed([f"{name} ({reason})" for name, reason in self.set_aside.items()])
        facts = [
            *facts_of(self).items(),
            *([("Set aside", aside)] if aside else []),
            *(("Note", note) for note in self.notes),
            *(("Problem", it) for it in (*self.storage.missing_chunks, *self.storage.problems)),
        ]
        left = 'style="text-align: left"'
        rows = (
            f"<tr><th {left}>{name}</th><td {left}>{escape(fact)}</td></tr>" for name, fact in facts
        )
        # These classes keep MathJax from typesetting a name with dollar signs.
        return (
            '<table class="tex2jax_ignore mathjax_ignore">'
            f"<caption {left}><b>dfs.Dataset</b></caption>{''.join(rows)}</table>"
        )


def dataset_of(blocks: RowBlocks, width: int, dtype: Any, **fields: Any) -> Dataset:
    """Return a dataset of these blocks, whose features have no names. A table may lack any."""
    import pandas as pd

    check_matrix((blocks.n_rows, width or int("table" in fields)), dtype)
    return Dataset(blocks, np.dtype(dtype), pd.DataFrame(index=pd.RangeIndex(width)), **fields)


def has_names(dataset: Dataset) -> bool:
    """Return whether the features have names other than the default ones."""
    return dataset.var.index.dtype.kind != "i"


def named(dataset: Dataset, names: Iterable[Any] | None) -> Dataset:
    """Return the dataset with these names for its features, or with this `var` frame."""
    if names is None:
        return dataset
    import pandas as pd

    var = names if isinstance(names, pd.DataFrame) else pd.DataFrame(index=pd.Index(list(names)))
    if len(var) != dataset.n_features:
        raise InputError(
            f"The input has {len(var)} feature_names, and must list one name for each of its "
            f"{dataset.n_features} columns."
        )
    index = pd.Index(list(map(str, var.index)), object, name=var.index.name)
    return replace(dataset, var=var.set_axis(index), naming="named", given_names=None)


def with_labels(dataset: Dataset, table: Table) -> Dataset:
    return replace(dataset, table=table, label_names=tuple(table.names))


def with_storage(dataset: Dataset, **facts: Any) -> Dataset:
    return replace(dataset, storage=replace(dataset.storage, **facts))


def check_label(dataset: Dataset, name: str) -> None:
    if name not in dataset.label_names:
        known = listed(dataset.label_names, most=30) or "none"
        hint = f" {name!r} is a feature: set it aside with labels= (--labels)."
        raise InputError(
            f"The input has no label column {name!r}. It has: {known}."
            + (hint if name in dataset.feature_names else "")
        )


def typed_features(dataset: Dataset) -> list[str]:
    """Return the features that are columns of the input's table, and so have their own types."""
    own = set(dataset.table.schema.names).difference(dataset.label_names)
    return [name for name in dataset.feature_names if name in own] if own else []


def _columns_of_block(block: Block, columns: Array) -> Block:
    taken = take_columns(block, columns)
    if sparse.issparse(taken):
        taken.sort_indices()
    return taken


def _rows_of_parts(parts: Parts, take: TakeRows, rows: Any) -> Parts:
    def taken(path: str, part: Any) -> Any:
        if isinstance(part, Dataset | Table):
            part = part.take_rows(take, rows)
        elif part is not None and path.startswith("obsm/"):
            part = part[np.asarray(rows)]
        if part is not None and path.startswith("obsp/"):
            part = part.take_columns(np.arange(part.n_features)[np.asarray(rows)])
        return part

    return {path: taken(path, part) for path, part in parts.items()}


def _columns_of_parts(parts: Parts, columns: Array) -> Parts:
    def taken(kind: str, part: Any) -> Any:
        if part is None or kind not in ("layers", "varm", "varp"):
            return part
        if kind == "layers":
            return part.take_columns(columns)
        return part[columns][:, columns] if kind == "varp" else getattr(part, "iloc", part)[columns]

    return {path: taken(path.partition("/")[0], part) for path, part in parts.items()}


def cast_exactly(block: Block, dtype: np.dtype[Any]) -> Block:
    """Return the block in another type. Floats may be rounded, but no value may become another."""
    if block.dtype == dtype:
        return block
    values = block.data if sparse.issparse(block) else block
    with np.errstate(all="ignore"):
        cast = values.astype(dtype)
    if dtype.kind != "f" and not np.array_equal(cast, values):
        raise InputError(
            f"This input is declared as {dtype}, but has values of type {block.dtype} that do not "
            "fit in it. Declare the true dtype= where it is made, or convert with dtype='float64'."
        )
    if (np.isinf(cast) != np.isinf(values)).any():
        raise InputError(f"Some values do not fit in {dtype}. Choose dtype='float64'.")
    return block.astype(dtype) if sparse.issparse(block) else cast


def facts_of(data: Dataset) -> dict[str, str]:
    """Return what a notebook and `dfs inspect` show of a dataset."""
    size, density = data.n_rows * data.n_features, "sparse"
    if not data.is_sparse:
        density = f"dense, {format_bytes(size * data.dtype.itemsize)}"
    elif data.nnz is not None and data.is_nnz_exact:
        density += f" with {data.nnz:,} stored values ({100 * data.nnz / size:.2g}%)"
    facts = {
        "Source": listed([redacted(url) for url in data.origin.urls], 3) if data.origin else "",
        "Shape": f"{data.n_rows:,} rows × {data.n_features:,} columns",
        "Values": f"{data.dtype}, {density}",
        "Chunks": " × ".join(f"{side:,}" for side in data.storage.chunks or ()),
        "Features": listed(data.feature_names) if data.naming == "named" else "unnamed",
        "Labels": listed(data.label_names, most=30),
    }
    return {name: fact for name, fact in facts.items() if fact}


def check_matrix(shape: tuple[Any, ...], dtype: Any, may_be_empty: bool = False) -> None:
    if len(shape) != 2:
        raise InputError(
            f"Expected a 2D array of samples by features, got shape {shape}. Reshape your data so "
            "that each row is a sample."
        )
    if np.dtype(dtype).kind not in "biuf":
        raise InputError(f"Expected real numbers, got values of type {dtype}. Convert them first.")
    if 0 in shape and not may_be_empty:
        raise InputError(f"The input is empty: its shape is {shape}.")
    if shape[0] > MOST_ROWS or shape[1] > MOST_FEATURES:
        raise TooLargeError(
            f"The input has {shape[0]:,} rows and {shape[1]:,} columns, and the limits are "
            f"{MOST_ROWS:,} and {MOST_FEATURES:,}. Take a part of it. If its features come first, "
            "say where the samples are with sample_dim= (--sample-dim)."
        )


def check_two_rows(n_rows: int) -> None:
    if n_rows < 2:
        raise InputError(f"Comparing columns takes at least 2 rows, got n_samples={n_rows}.")


def default_names(n_features: int) -> Array:
    """Return the names that scikit-learn gives to unnamed columns."""
    return np.array([f"x{column}" for column in range(n_features)], dtype=object)


def distinct_names(names: Iterable[Any]) -> Array:
    """Return the names as text. A second "a" becomes "a.1", as it does in pandas."""
    texts = [str(name) for name in names]
    taken, repeats = set(texts), dict.fromkeys(texts, -1)
    for place, name in enumerate(texts):
        repeats[name] += 1
        if repeats[name]:
            while f"{name}.{repeats[name]}" in taken:
                repeats[name] += 1
            texts[place] = f"{name}.{repeats[name]}"
            taken.add(texts[place])
    return np.array(texts, dtype=object)


def repeated_names(dataset: Dataset) -> dict[str, str]:
    """Return the input's own name for each feature that had to be given a distinct one."""
    if dataset.var.index.is_unique:
        return {}
    pairs = zip(dataset.feature_names, dataset.var.index, strict=True)
    return {name: own for name, own in pairs if name != own}


def ambiguous_names(one: Sequence[str], other: Sequence[str]) -> set[str]:
    """Return the repeated names for which order cannot tell which column is which in both lists."""
    counts, other_counts = Counter(one), Counter(other)
    shared = counts.keys() & other_counts.keys()
    repeated = {name for name in shared if max(counts[name], other_counts[name]) > 1}
    alike = {name for name in shared if counts[name] == other_counts[name]}
    in_order = [name for name in one if name in alike] == [name for name in other if name in alike]
    return repeated - alike if in_order else repeated


def one_hot_groups(expanded: Mapping[str, Expansion]) -> dict[str, list[str]]:
    categories = {name: it for name, it in expanded.items() if not isinstance(it, int)}
    return {name: expanded_names(name, it) for name, it in categories.items()}


def expanded_names(name: str, expansion: Expansion | None) -> list[str]:
    if expansion is None:
        return [name]
    if isinstance(expansion, int):
        return [f"{name}[{place}]" for place in range(expansion)]
    return [f"{name}={category}" for category in expansion]
