"""Input that has been opened and not yet read: its matrix, its feature names and its labels."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from html import escape
from itertools import pairwise
from operator import getitem
from typing import TYPE_CHECKING, Any, Literal

import dask.array as da
import numpy as np
from dask.array.utils import meta_from_array
from dask.utils import format_bytes
from numpy.typing import ArrayLike
from scipy import sparse

from dfs.blocks.resources import block_bytes, even_bounds
from dfs.blocks.rows import RowBlocks
from dfs.blocks.tasks import Recipe, call, lazy
from dfs.errors import InputError, TooLargeError, redacted
from dfs.io.conditions import matching_rows
from dfs.io.files import Origin, explained
from dfs.io.grid import Grid
from dfs.kernels.block import take_columns
from dfs.parameters import listed
from dfs.types import Array

if TYPE_CHECKING:  # a worker can do without pandas
    from dfs.io.typed import Table

LABELS_A_BLOCK = 2**18
TEXT = np.dtype(object)

Columns = tuple[RowBlocks, list[np.dtype[Any]]]
"""Blocks that are tuples with one array for each column, and the types of those arrays."""

Naming = Literal["named", "numbered", "unnamed"]
"""A frame's columns 0, 1, 2, … are numbered: names only beside the same in another order."""

Expansion = int | list[str]
"""The length of a column's lists, or its categories."""

MOST_ROWS = 2**31 - 1
MOST_FEATURES = 10_000_000
MOST_BLOCKS = 1_000_000


@dataclass(frozen=True)
class Labels:
    names: tuple[str, ...]
    read: Callable[[Sequence[str]], Columns]
    """Several columns at a time, since a text file takes as long to parse for one as for all."""

    @classmethod
    def of(cls, arrays: Mapping[str, Any], place: str = "the input") -> Labels:
        """From one-dimensional arrays: pandas' or NumPy's, or any that is read by slicing."""
        return cls(tuple(arrays), partial(_of_arrays, arrays, place))


def label_dtype(dtype: Any) -> np.dtype[Any]:
    """Numbers stay numbers, as floats where they may be missing. Anything else is text."""
    if isinstance(dtype, np.dtype):
        return dtype.newbyteorder("=") if dtype.kind in "biuf" else TEXT
    if (categories := getattr(dtype, "categories", None)) is not None:
        dtype = categories.dtype
    return np.dtype(float) if dtype.kind in "biuf" else TEXT


def label_values(values: Any, dtype: np.dtype[Any]) -> Array:
    """A column as `label_dtype` says. A missing value is NaN, or the empty text."""
    if hasattr(values, "isna"):
        if dtype == TEXT:
            return as_texts(values)
        return values.to_numpy(dtype, **({"na_value": np.nan} if dtype.kind == "f" else {}))
    values = np.asarray(values)
    if values.dtype.kind == "S":
        values = np.strings.decode(values, "utf-8")
    elif values.dtype.kind in "OMm":  # such as dates, or the tuples of a stacked dimension
        values = as_texts(values)
    elif dtype == TEXT and values.dtype.kind != "T":
        values = values.astype(str)
    return values.astype(dtype)


def as_texts(labels: Any) -> Array:
    """One text for each class, and the empty one for None, NaN, NaT and pandas' NA."""
    import pandas as pd

    if pd.api.types.infer_dtype(labels) in ("string", "categorical"):
        codes, classes = pd.factorize(labels)  # so that the rows of a class share one string
        return np.array([*map(_as_text, classes), ""], TEXT)[codes]
    return np.where(pd.isna(labels), "", np.array([_as_text(label) for label in labels], TEXT))


def _as_text(label: Any) -> str:
    if isinstance(label, float | np.floating):  # beside a missing value, 1 has become 1.0
        return str(label).removesuffix(".0")
    if isinstance(label, bytes):
        return label.decode(errors="backslashreplace")
    return str(_in_full(label))


def _in_full(value: Any) -> Any:
    """NumPy prints only the ends of a long array."""
    if isinstance(value, dict):
        return {key: _in_full(item) for key, item in value.items()}
    if isinstance(value, np.ndarray) and value.dtype.kind != "O":
        return (value.astype(str) if value.dtype.kind in "Mm" else value).tolist()
    return list(map(_in_full, value)) if isinstance(value, list | np.ndarray) else value


def _of_arrays(arrays: Mapping[str, Any], place: str, names: Sequence[str]) -> Columns:
    chosen = tuple(arrays[name] for name in names)
    bounds = even_bounds(chosen[0].shape[0], LABELS_A_BLOCK)
    spans = pairwise(bounds.tolist())
    if all(isinstance(array, np.ndarray) or hasattr(array, "isna") for array in chosen):
        parts: list[Any] = [lazy(_read(chosen, place, *span)) for span in spans]
    else:
        parts = [Recipe(_read, (chosen, place, *span)) for span in spans]
    return RowBlocks(parts, bounds), [label_dtype(array.dtype) for array in chosen]


def _read(arrays: tuple[Any, ...], place: str, start: int, stop: int) -> tuple[Array, ...]:
    with explained(f"read the labels of rows {start} to {stop - 1} of {place}"):
        return tuple(label_values(array[start:stop], label_dtype(array.dtype)) for array in arrays)


NO_LABELS = Labels.of({})


@dataclass(frozen=True, eq=False, repr=False)
class Dataset:
    """A matrix that has been opened and not yet read. `open_dataset` makes one.

    Give a selector the dataset itself, not its `X`: it then knows the names, and its tasks read
    the store directly.

    Attributes
    ----------
    X : dask.array.Array of shape (n_samples, n_features)
        Its chunks are NumPy arrays, or SciPy's `csr_array` if the input is sparse.
    set_aside : dict
        The columns of a table that were not taken as features, each with the reason. Those that
        ``labels=`` named are not listed. `labels` reads any of them.
    """

    X: da.Array
    _blocks: RowBlocks
    _names: Array | None = None
    """None stands for the default names."""
    _named: bool = False
    _origin: Origin | None = None
    _nnz: int | None = None
    set_aside: Mapping[str, str] = field(default_factory=dict)
    _labels: Labels = NO_LABELS
    _annotations: Callable[[], dict[str, Any]] | None = None
    """Reads `obs`, `var` and the like, where the input is AnnData."""
    _sequential_bytes: int = 0
    """The bytes of the largest piece that each of its blocks must decode from the start."""
    _chunks: tuple[int, ...] | None = None
    """The shape of the stored chunks of a dense array."""
    _linked: tuple[str, ...] = ()
    """The paths of further files that hold values, as those behind an HDF5 link do."""
    _packing: Mapping[str, Any] = field(default_factory=dict)
    """The attributes, such as `_FillValue`, by which a bare array's values are decoded."""
    _notes: tuple[str, ...] = ()
    """What was assumed in reading, which the user should hear of."""
    _problems: tuple[str, ...] = ()
    """What is wrong with the way the input is stored, each with its remedy."""
    _is_nnz_exact: bool = True
    """Of a part of the input, `_nnz` is only good enough for a plan."""
    _grid: Grid | None = None
    _numbered: bool = False
    _table: Table | None = None
    _expanded: Mapping[str, Expansion] = field(default_factory=dict)
    """The columns of a table of which each gave several features."""
    _layers: Callable[[], dict[str, Dataset]] = dict
    """Opens AnnData's other matrices of the same shape."""
    _reopen: Callable[[], Dataset] | None = field(default=None, init=False)
    """`replace` leaves it out, since the new dataset may be only a part of the files."""

    @property
    def feature_names(self) -> Array:
        """They are "x0", "x1", … where the input names no columns. A second "a" is "a.1"."""
        return self._default_names if self._names is None else self._names

    @cached_property
    def _default_names(self) -> Array:
        """Made on first use, since millions take seconds."""
        return default_names(self.shape[1])

    @property
    def shape(self) -> tuple[int, int]:
        return self.X.shape

    @property
    def _naming(self) -> Naming:
        return "named" if self._named else "numbered" if self._numbered else "unnamed"

    @property
    def label_names(self) -> tuple[str, ...]:
        """The columns that `labels` can read."""
        return self._labels.names

    def labels(self, name: str) -> da.Array:
        """A column that is not a feature, as a lazy array of shape (n_samples,).

        It holds numbers, with NaN for a missing one; or `str`, with "" for a missing one.
        """
        self._check_label(name)
        blocks, (dtype,) = self._labels.read([name])
        return blocks.map(getitem, 0).to_dask((), dtype)

    def where(self, /, **conditions: Any) -> Dataset:
        """The rows whose labels have these values, with their names and labels.

        Each keyword is a label, and gives a value or a list of values; None is a missing one. A row
        must meet every condition. Those labels are read now, and the matrix is not.
        """
        if not conditions:
            return self
        for name in conditions:
            self._check_label(name)
        labels, dtypes = self._labels.read(list(conditions))
        mask, values = matching_rows(conditions, labels, dtypes, bool(self._sequential_bytes))
        origin = self._origin and self._origin.narrowed(mask, values)
        return replace(with_rows(self, mask.take, mask), _origin=origin)

    def _check_label(self, name: str) -> None:
        if name not in self.label_names:
            known = listed(self.label_names, most=30) or "none"
            hint = f" {name!r} is a feature: set it aside with labels= (--labels)."
            raise InputError(
                f"The input has no label column {name!r}. It has: {known}."
                + (hint if name in self.feature_names else "")
            )

    def __repr__(self) -> str:
        kind = "sparse" if sparse.issparse(meta_from_array(self.X)) else "dense"
        labels = f"; labels: {listed(self.label_names)}" if self.label_names else ""
        return f"<dfs.Dataset: {self.shape[0]:,} × {self.shape[1]:,} {kind} {self.X.dtype}{labels}>"

    def _repr_html_(self) -> str:
        return _as_html(self)


def dataset_of(blocks: RowBlocks, width: int, dtype: Any, is_csr: bool = False) -> Dataset:
    """The dataset of these blocks, with nothing else known of it."""
    dtype = np.dtype(dtype)
    check_matrix((blocks.n_rows, width), dtype)
    array = blocks.to_dask((width,), dtype)
    if is_csr:
        meta = sparse.csr_array((0, 0), dtype=dtype)
        array = da.Array(array.dask, array.name, array.chunks, meta=meta)
    return Dataset(array, blocks)


def named(dataset: Dataset, names: Iterable[Any] | None) -> Dataset:
    if names is None:
        return dataset
    texts = distinct_names(names)
    if len(texts) != dataset.shape[1]:
        raise InputError(
            f"The input has {len(texts)} feature_names, and must list one name for each of its "
            f"{dataset.shape[1]} columns."
        )
    return replace(dataset, _names=texts, _named=True)


def with_rows(dataset: Dataset, take: Callable[[RowBlocks], RowBlocks], rows: ArrayLike) -> Dataset:
    """`take` gives those rows of the matrix or of the labels. `rows` is a mask, or numbers."""
    blocks = take(dataset._blocks)
    is_csr = sparse.issparse(meta_from_array(dataset.X))
    annotations = dataset._annotations
    return replace(
        dataset,
        X=dataset_of(blocks, dataset.shape[1], dataset.X.dtype, is_csr).X,
        _blocks=blocks,
        _nnz=dataset._nnz and dataset._nnz * blocks.n_rows // dataset.shape[0],
        _is_nnz_exact=False,
        _labels=Labels(dataset.label_names, partial(_labels_of_rows, dataset._labels, take)),
        _annotations=annotations and partial(_annotations_of_rows, annotations, rows),
        _table=dataset._table and dataset._table.with_rows(take),
        _layers=partial(_layers_of_rows, dataset._layers, take, rows),
    )


def _layers_of_rows(
    layers: Callable[[], dict[str, Dataset]],
    take: Callable[[RowBlocks], RowBlocks],
    rows: ArrayLike,
) -> dict[str, Dataset]:
    return {name: with_rows(layer, take, rows) for name, layer in layers().items()}


def _labels_of_rows(
    labels: Labels, take: Callable[[RowBlocks], RowBlocks], names: Sequence[str]
) -> Columns:
    blocks, dtypes = labels.read(names)
    return take(blocks), dtypes


def _annotations_of_rows(read: Callable[[], dict[str, Any]], rows: ArrayLike) -> dict[str, Any]:
    def taken(element: Any) -> Any:
        return getattr(element, "iloc", element)[np.asarray(rows)]

    whole = read()
    obsm = {name: taken(element) for name, element in whole.get("obsm", {}).items()}
    return {**whole, "obs": taken(whole["obs"]), "obsm": obsm}


def with_columns(dataset: Dataset, columns: Array) -> Dataset:
    """Only these columns. The caller gives it names and annotations afterwards."""
    # `map` would make a task of so long an argument, and the blocks would not read themselves.
    parts = [call(take_columns, part, columns) for part in dataset._blocks.parts]
    is_csr = sparse.issparse(meta_from_array(dataset.X))
    narrow = dataset_of(dataset._blocks.with_parts(parts), len(columns), dataset.X.dtype, is_csr)
    return replace(
        dataset,
        X=narrow.X,
        _names=None,
        _blocks=narrow._blocks,
        _grid=None,
        _layers=partial(_layers_of_columns, dataset._layers, columns),
        _is_nnz_exact=False,
    )


def _layers_of_columns(
    layers: Callable[[], dict[str, Dataset]], columns: Array
) -> dict[str, Dataset]:
    return {name: with_columns(layer, columns) for name, layer in layers().items()}


def facts_of(data: Dataset) -> dict[str, str]:
    n_rows, width = data.shape
    facts = {
        "Source": listed([redacted(url) for url in data._origin.urls], 3) if data._origin else "",
        "Shape": f"{n_rows:,} rows × {width:,} columns",
        "Values": f"{data.X.dtype}, {_density(data)}",
        "Chunks": " × ".join(f"{side:,}" for side in data._chunks or ()),
        "Features": listed(data.feature_names) if data._named else "unnamed",
        "Labels": listed(data.label_names, most=30),
    }
    return {name: fact for name, fact in facts.items() if fact}


def _as_html(data: Dataset) -> str:
    aside = listed([f"{name} ({reason})" for name, reason in data.set_aside.items()])
    facts = [
        *facts_of(data).items(),
        *([("Set aside", aside)] if aside else []),
        *(("Note", note) for note in data._notes),
        *(("Problem", problem) for problem in data._problems),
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


def _density(data: Dataset) -> str:
    if not sparse.issparse(meta_from_array(data.X)):
        return f"dense, {format_bytes(int(data.X.nbytes))}"
    if data._nnz is None or not data._is_nnz_exact:
        return "sparse"
    return f"sparse with {data._nnz:,} stored values ({100 * data._nnz / data.X.size:.2g}%)"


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
            f"{MOST_ROWS:,} and {MOST_FEATURES:,}. Take a part of it; or, if its features come "
            "first, say where the samples are with sample_dim= (--sample-dim)."
        )


def check_size(size: int, place: Any) -> None:
    """Every block is a task, and merely listing too many would exhaust this process."""
    if size > MOST_BLOCKS * block_bytes():
        raise TooLargeError(
            f"{place} has {format_bytes(size)} of values, and the limit is {MOST_BLOCKS:,} blocks "
            f"of {format_bytes(block_bytes())}. Take a part of it, or raise dfs.block-size."
        )


def check_two_rows(n_rows: int) -> None:
    if n_rows < 2:
        raise InputError(f"Comparing columns takes at least 2 rows, got n_samples={n_rows}.")


def default_names(n_features: int) -> Array:
    """The names that scikit-learn gives to unnamed columns."""
    return np.array([f"x{column}" for column in range(n_features)], dtype=object)


def distinct_names(names: Iterable[Any]) -> Array:
    """The names as text. A second "a" becomes "a.1", as it does in pandas."""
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


def match_by_position(names: Array, fitted: Array) -> bool:
    """Default names stand for any others, unless those are the same in another order."""
    if len(names) != len(fitted):
        return False
    unnamed = default_names(len(names))
    is_unnamed = (names == unnamed).all() or (fitted == unnamed).all()
    return bool((names == fitted).all() or (is_unnamed and set(names) != set(fitted)))


def check_same_features(names: Array, fitted: Array) -> None:
    """Require the columns that a fit had. Where either side names none, only their number."""
    if len(names) != len(fitted):
        raise InputError(
            f"The input has {len(names)} features, but the selection was made among {len(fitted)}. "
            "Give it the columns that the fit had, read with the same options."
        )
    if not match_by_position(names, fitted):
        column = int((names != fitted).argmax())
        raise InputError(
            "The feature names should match those that were passed during fit. Column "
            f"{column} is {names[column]!r}, and was {fitted[column]!r}."
        )
