"""The attribute by which a store tells that dfs wrote it, and whether the writing finished."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Any

from dfs.errors import FormatError

ATTRIBUTE = "dfs"
FORMAT = "dfs-store"
FORMAT_VERSION = 1

MATRIX, NAMES, LABELS = "X", "feature_names", "labels"


@dataclass(frozen=True)
class Mark:
    finished: bool = False
    members: list[str] = field(default_factory=list)
    """What dfs put at the top of the store, and so may remove."""
    shape: list[int] = field(default_factory=list)
    dtype: str = ""
    labels: list[str] = field(default_factory=list)
    """The names of the arrays labels/0, labels/1, …: a name need not be a valid path."""

    @classmethod
    def read(cls, attributes: Mapping[str, Any], place: Any) -> Mark | None:
        """None for a store that dfs did not write."""
        found = attributes.get(ATTRIBUTE)
        if not isinstance(found, dict) or found.get("format") != FORMAT:
            return None
        if found.get("version") not in range(1, FORMAT_VERSION + 1):
            raise FormatError(
                f"{place} has format version {found.get('version')!r}, and this release reads up "
                f"to {FORMAT_VERSION}. Upgrade dfs."
            )
        if found.get("sha256") != _digest(found.get("content")):
            raise FormatError(f"{place}/zarr.json is damaged: its checksum does not match.")
        return cls(**found["content"])

    def attributes(self) -> dict[str, Any]:
        content = asdict(self)
        mark = {"format": FORMAT, "version": FORMAT_VERSION, "content": content}
        return {ATTRIBUTE: {**mark, "sha256": _digest(content)}}


def _digest(content: Any) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()
