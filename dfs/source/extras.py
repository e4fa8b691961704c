"""Libraries that only some formats need."""

from importlib import import_module
from typing import Any

from dfs.errors import InputError


class MissingExtraError(InputError, ImportError):
    """The input is in a format whose library is not installed."""


def require(module: str, extra: str) -> Any:
    try:
        return import_module(module)
    except ImportError as error:
        raise MissingExtraError(
            f"This input needs {module.partition('.')[0]}, which could not be imported ({error}). "
            f"Install it from your clone of dfs with: pip install '.[{extra}]'"
        ) from error
