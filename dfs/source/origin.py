"""Where a data set's bytes lie, so that a job can tell whether they are there and unchanged."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Origin:
    urls: tuple[str, ...]
    """Absolute paths or URLs of the files, or of the folders, that hold every value."""
    reading: Mapping[str, Any] = field(default_factory=dict)
    """The choices that decide which values those bytes give, as plain values."""
    storage_options: Mapping[str, Any] = field(default_factory=dict, repr=False)
