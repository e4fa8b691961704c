"""Which array of several is the matrix, and which of its dimensions holds the samples."""

from collections.abc import Collection, Sequence
from numbers import Integral
from typing import Any

from dfs.errors import InputError
from dfs.parameters import listed


def choose_key(names: Collection[str], likely: Sequence[str], key: str | None, place: Any) -> str:
    """`key` if it is among the names; without one, the only `likely` name."""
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
    """The axis that `sample_dim` names or numbers. For a matrix the default is the first."""
    described = f"shape {shape}" + (f" and dimensions {listed(dims)}" if dims else "")
    if len(shape) < 2 or (sample_dim is None and len(shape) > 2):
        raise InputError(
            f"Expected a 2D array of samples by features, got {described}. Reshape your data so "
            "that each row is a sample"
            + (
                ", or give open_dataset the sample_dim= (--sample-dim) that holds the samples: "
                "the other dimensions then become features."
                if len(shape) > 2
                else "."
            )
        )
    if sample_dim is None:
        return 0
    if sample_dim in dims:
        return list(dims).index(sample_dim)
    if isinstance(sample_dim, Integral) and -len(shape) <= int(sample_dim) < len(shape):
        return int(sample_dim) % len(shape)
    raise InputError(f"sample_dim={sample_dim!r} is no dimension of an array with {described}.")
