"""Small records, and the protocols through which solvers see data that may be anywhere."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol, Self, TypeAlias, TypeVar

from numpy.typing import NDArray

from dfs.errors import warn

Array: TypeAlias = NDArray[Any]
Block: TypeAlias = Any
"""Some rows of a matrix: a NumPy array or a SciPy `csr_array`."""
Entries: TypeAlias = tuple[Array, Array, Array]
"""A CSR block as a compiled kernel takes it."""


def size_of(value: Any) -> int:
    """Return the bytes in an array, a CSR matrix or an `ArrayRecord`."""
    if isinstance(value, type):
        return 0
    if hasattr(value, "indptr"):
        return int(value.data.nbytes + value.indices.nbytes + value.indptr.nbytes)
    return int(getattr(value, "nbytes", 0))


class ArrayRecord:
    """A record of arrays that tells its true size, by which workers decide what to spill."""

    @property
    def nbytes(self) -> int:
        return sum(map(size_of, vars(self).values()))

    def __sizeof__(self) -> int:
        return self.nbytes


@dataclass(frozen=True)
class Convergence:
    """How an iteration ended, and its residual or objective after each round."""

    converged: bool
    history: tuple[float, ...]

    @classmethod
    def among(cls, values: dict[str, Any]) -> Convergence:
        return cls(bool(values["converged"]), tuple(values["history"]))

    def warn_unless_converged(self, solver: str, remedy: str) -> None:
        if not self.converged:
            from sklearn.exceptions import ConvergenceWarning  # workers import this module

            message = f"{solver} did not converge in {len(self.history)} rounds. {remedy}"
            warn(message, ConvergenceWarning)


class RowPartitioned(Protocol):
    """A matrix or vector in row blocks.

    A function given to `map` or `reduce` gets one block, the matching block of each tall
    argument, and the other arguments whole.
    """

    def map(self, function: Callable[..., Any], *arguments: Any) -> Self:
        """Describe a new matrix, block by block."""

    def reduce(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """Add up the function's results over the blocks."""

    def persist(self) -> Self:
        """Compute the blocks now, and keep them where they are."""


T = TypeVar("T", bound=RowPartitioned)


Product: TypeAlias = Callable[[T], T]
"""A square matrix that is known only by its product with a persisted matrix or vector."""
