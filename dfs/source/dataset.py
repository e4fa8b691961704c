"""An opened store."""

from dataclasses import dataclass, field

import dask.array as da

from dfs.blocks.rows import RowBlocks
from dfs.records import Array
from dfs.source.origin import Origin


@dataclass(frozen=True, eq=False)
class Dataset:
    """A matrix that has been opened and not yet read. `open_dataset` makes one.

    Give a selector the dataset itself, not its `X`: it then knows the names, and its tasks read
    the store directly.

    Attributes
    ----------
    X : dask.array.Array of shape (n_samples, n_features)
    feature_names : ndarray of str of shape (n_features,)
        "x0", "x1", … where the store names no columns.
    """

    X: da.Array
    feature_names: Array = field(repr=False)
    _blocks: RowBlocks = field(repr=False)
    _named: bool = field(repr=False)
    _origin: Origin | None = field(default=None, repr=False)
    _nnz: int | None = field(default=None, repr=False)

    @property
    def shape(self) -> tuple[int, int]:
        return self.X.shape
