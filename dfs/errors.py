"""What `dfs` raises and warns of, and keeping credentials out of those messages."""

import re
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from importlib import import_module
from typing import Any

current_job: ContextVar[Any] = ContextVar("dfs.job", default=None)
"""The running `dfs.blocks.job.Job`. It is defined here so that `warn` can tell it."""

# A secret may hold a slash, as those of AWS do. Digits before one are a port.
SECRETS_IN_URL = re.compile(
    r"(?<=://)([^/\s]*|\w+:(?!\d+/|/)\S*)@|\?[^\s'\"=]*=[^\s'\"]*[^\s'\".,:]"
)

# What stands between the user's line and a warning: dfs, and the wrappers that call its estimators.
INNER_PACKAGES = {"dfs", "sklearn", "joblib", "contextlib"}


class InputError(ValueError):
    """The data or a parameter is wrong. The message names the cause and the remedy."""


class TooLargeError(InputError):
    """The job cannot fit in the memory at hand, and was refused before it ran."""


class MissingValuesError(InputError):
    """X has NaN, which this method does not take."""


class InputChangedError(InputError):
    """Two readings of the input differ, so nothing that was computed from it can be kept."""


class FormatError(InputError):
    """A saved result or graph is damaged, unfinished, or from a newer release."""


class ClusterError(RuntimeError):
    """The cluster cannot do the work: it is gone, or a worker lacks something."""


class DiskFullError(OSError):
    """A disk has no room for a job's files. The message names the folder and the remedy."""

    def __str__(self) -> str:
        return str(self.strerror)


class SelectionWarning(UserWarning):
    """The job finished, but its answer deserves a second look."""


def warn(message: str, category: type[Warning] = SelectionWarning) -> None:
    """Warn at the line of the user's code that made the call, and note it for the fit's result."""
    if (job := current_job.get()) is not None:  # whatever the filters then do to it
        job.log.warnings.append(message)
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_globals.get("__name__", "").split(".")[0] in INNER_PACKAGES:
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)  # noqa: TID251


class MissingExtraError(InputError, ImportError):
    """An optional library is not installed."""


def require(module: str, extra: str, user: str = "This input") -> Any:
    """Import an optional library, or say how to install it."""
    try:
        return import_module(module)
    except ImportError as error:
        raise MissingExtraError(
            f"{user} needs {module.partition('.')[0]}, which could not be imported ({error}). "
            f"Install it from your clone of dfs with: pip install '.[{extra}]'"
        ) from error


@contextmanager
def explained(action: str) -> Iterator[None]:
    """Turn any error inside into an `InputError` that says what was being done."""
    try:
        yield
    except (InputError, MemoryError, Warning):
        raise
    except Exception as error:
        cause = str(error) or type(error).__name__
        if isinstance(error, PermissionError):
            cause = f"access was denied ({cause}). Check the credentials and the permissions."
        message = f"Could not {action}: {cause}"
        safe = redacted(message)
        raise InputError(safe) from (error if safe == message else None)


def redacted(text: str) -> str:
    """Return the text without the passwords and signed queries of its URLs."""
    return SECRETS_IN_URL.sub("", text) if "://" in text else text
