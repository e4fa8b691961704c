"""The public data sets, which lie beside the clone and are never committed."""

import os
from pathlib import Path

import pytest

FOLDER = Path(__file__).parents[2] / "shared" / "data"


def published(name):
    if not (FOLDER / name).exists():
        missing = pytest.fail if os.environ.get("DFS_REQUIRE_SERVERS") else pytest.skip
        missing(f"This test needs {name} in ../shared/data.")
    return FOLDER / name
