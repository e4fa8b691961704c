"""Where the classes are today that the pickles of earlier releases name by their module."""

import sys
from functools import partial
from pkgutil import resolve_name
from types import ModuleType
from typing import Any

# Modules that are gone. One that still exists must itself import the classes that left it.
MOVED = {
    "dfs.blocks.layout": {"Layout": "dfs.blocks.exchange:Layout"},
    "dfs.blocks.routes": {"Routes": "dfs.blocks.exchange:Routes"},
    "dfs.blocks.sparse": {
        "LocalRows": "dfs.blocks.exchange:LocalRows",
        "SparseRows": "dfs.blocks.exchange:SparseRows",
    },
    "dfs.io.grid": {"Grid": "dfs.dataset.grid:Grid", "Coordinate": "dfs.dataset.grid:Coordinate"},
    "dfs.graph.adjacency": {"Adjacency": "dfs.graph.graph:Adjacency"},
}


def register_moved_modules() -> None:
    """Let `pickle.load` find them. Nothing is imported until a pickle asks for a class."""
    for old in MOVED:
        module = sys.modules[old] = ModuleType(old)
        vars(module)["__getattr__"] = partial(_moved_class, old)


def _moved_class(module: str, name: str) -> Any:
    if name not in MOVED[module]:
        raise AttributeError(f"module {module!r} has no attribute {name!r}")
    return resolve_name(MOVED[module][name])
