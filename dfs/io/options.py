"""The user's choices about how input is read: the options, which array, and which dimension."""

from collections.abc import Collection, Iterable, Mapping, Sequence, Set
from dataclasses import dataclass, field, fields
from functools import cached_property
from numbers import Integral
from typing import Any

from dask.utils import format_bytes

from dfs.blocks.resources import Resources, current_resources, free_memory
from dfs.dataset.dataset import Expansion
from dfs.errors import InputError, TooLargeError
from dfs.parameters import check_choice, check_count, listed

MISSING_CHUNKS = ("warn", "raise", "fill")
JOINS = ("inner", "outer")
OF_ARRAYS = ("key", "sample_dim")
OF_TABLES = ("as_features",)
OF_TEXT = (
    *("separator", "decimal", "thousands", "encoding"),
    *("skip_rows", "comment", "header", "missing_values"),
)

COPIES_WHILE_LOADING = 4


@dataclass(frozen=True)
class KnownColumns:
    """The roles that an earlier table's columns had. The user's options come before them."""

    features: Set[str] = frozenset()
    labels: Set[str] = frozenset()
    expanded: Mapping[str, Expansion] = field(default_factory=dict)
    needs_numbers: bool = True
    """Whether to refuse a table without numbers. A fit on categories can do without."""


@dataclass(frozen=True)
class ReadOptions:
    """The parameters of `open_dataset`. What was left out is None, or empty."""

    key: str | None = None
    names: str | None = None
    sample_dim: int | str | None = None
    labels: tuple[str, ...] = ()
    as_features: tuple[str, ...] = ()
    missing_chunks: str = "warn"
    join: str = "inner"
    separator: str | None = None
    decimal: str | None = None
    thousands: str | None = None
    encoding: str | None = None
    skip_rows: int | None = None
    comment: str | None = None
    header: bool | None = None
    missing_values: tuple[str, ...] = ()
    format: str | None = None
    storage_options: Mapping[str, Any] | None = field(default=None, compare=False, repr=False)
    known: KnownColumns = field(default=KnownColumns(), compare=False)
    resources: Resources | None = field(default=None, compare=False)
    """The workers to size the blocks for, if not the current ones."""

    def __post_init__(self) -> None:
        for name in ("labels", "as_features", "missing_values"):
            object.__setattr__(self, name, _texts(getattr(self, name)))
        check_choice("missing_chunks", self.missing_chunks, MISSING_CHUNKS)
        check_choice("join", self.join, JOINS)
        if self.comment is not None and not (isinstance(self.comment, str) and self.comment):
            raise InputError(f"comment must be the text that starts one; got {self.comment!r}.")
        if self.skip_rows is not None:
            check_count("skip_rows", self.skip_rows, least=0)
        if self.header is not None and not isinstance(self.header, bool):
            raise InputError(f"header must be True or False; got {self.header!r}.")
        for name in ("separator", "decimal", "thousands"):
            mark = getattr(self, name)
            if mark is not None and not (isinstance(mark, str) and len(mark) == 1):
                raise InputError(f"{name} must be one character; got {mark!r}.")
        if self.separator is not None and not self.separator.isascii():
            raise InputError(f"separator must be an ASCII character; got {self.separator!r}.")

    @cached_property
    def block_bytes(self) -> int:
        return (self.resources or current_resources()).block_bytes

    @property
    def is_transposed(self) -> bool:
        """Whether a table has a row for each feature."""
        return self.sample_dim in (1, -1)

    def given(self) -> dict[str, Any]:
        """Return the options that decide the values, as far as they differ from the defaults."""
        values = {option: getattr(self, option.name) for option in fields(self) if option.compare}
        return {option.name: value for option, value in values.items() if value != option.default}

    def allow(self, kind: str, *names: str) -> None:
        """Refuse an option that this kind of input would ignore."""
        for name in self.given().keys() - {"labels", "missing_chunks", "format", *names}:
            flag = name.replace("_", "-")
            raise InputError(f"{name}= (--{flag}) does not apply to {kind}. Leave it out.")


def _texts(names: str | Iterable[Any] | None) -> tuple[str, ...]:
    return (names,) if isinstance(names, str) else tuple(map(str, () if names is None else names))


def choose_key(names: Collection[str], likely: Sequence[str], key: str | None, place: Any) -> str:
    """Return `key` if it is among the names. Without a key, return the only `likely` name."""
    if key is None and len(likely) == 1:
        return likely[0]
    if key is not None and key.strip("/") in names:
        return key.strip("/")
    if not names:
        raise InputError(f"{place} has no arrays.")
    problem = "has several arrays" if key is None else f"has no array {key!r}"
    raise InputError(
        f"{place} {problem}. Choose one with key= (--key on the command line): "
        f"{listed(sorted(names), most=30)}."
    )


def sample_axis(
    shape: tuple[int, ...], sample_dim: int | str | None, dims: Sequence[Any] = ()
) -> int:
    """Return the axis that `sample_dim` names or numbers. For a matrix the default is the first."""
    described = f"shape {shape}" + (f" and dimensions {listed(dims)}" if dims else "")
    if len(shape) < 2 or (sample_dim is None and len(shape) > 2):
        remedy = (
            ", or give open_dataset the sample_dim= (--sample-dim) that holds the samples: the "
            "other dimensions then become features"
        )
        raise InputError(
            f"Expected a 2D array of samples by features, got {described}. Reshape your data so "
            f"that each row is a sample{remedy if len(shape) > 2 else ''}."
        )
    if sample_dim is None:
        return 0
    if sample_dim in dims:
        return list(dims).index(sample_dim)
    if isinstance(sample_dim, Integral) and -len(shape) <= int(sample_dim) < len(shape):
        return int(sample_dim) % len(shape)
    raise InputError(f"sample_dim={sample_dim!r} is no dimension of an array with {described}.")


def check_fits_in_memory(size: int, place: Any, remedy: str) -> None:
    if size * COPIES_WHILE_LOADING > free_memory():
        raise TooLargeError(
            f"{place} can only be loaded whole, which takes up to "
            f"{format_bytes(size * COPIES_WHILE_LOADING)}, and {format_bytes(free_memory())} are "
            f"free. {remedy}"
        )
