"""Libraries that only some formats, or the pictures, need."""

from importlib import import_module
from typing import Any

from dfs.errors import InputError


class MissingExtraError(InputError, ImportError):
    """An optional library is not installed."""


def require(module: str, extra: str, user: str = "This input") -> Any:
    try:
        return import_module(module)
    except ImportError as error:
        raise MissingExtraError(
            f"{user} needs {module.partition('.')[0]}, which could not be imported ({error}). "
            f"Install it from your clone of dfs with: pip install '.[{extra}]'"
        ) from error
