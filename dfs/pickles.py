"""What a pickle names, and the one migration of the pickles that releases 1 and 2 wrote.

A pickle names its object by the public name, and holds a versioned stored form. Those two releases
pickled their internal objects. These are read here by their attributes, and put into that form.
"""

import sys
from functools import cache
from pkgutil import resolve_name
from types import ModuleType
from typing import Any

from dfs.errors import FormatError

REMOVED_MODULES = (
    "dfs.blocks.layout",
    "dfs.blocks.routes",
    "dfs.blocks.sparse",
    *(f"dfs.estimators.{it}" for it in ("bsfs", "laplacian", "mcfs", "ndfs", "spec", "udfs")),
    "dfs.graph.adjacency",
    "dfs.io.grid",
    "dfs.selection.rules",
)
"""Those pickles name classes in these modules. An empty class stands in for all but selectors."""
CACHED = {"barred", "leaders", "tiers"}
"""These attributes of an `Eligibility` were pickled, but follow from its fields."""


def new_instance(public_name: str) -> Any:
    """Return an object for `pickle` to fill. Pickles name this function, so it must stay here."""
    return object.__new__(resolve_name(f"dfs:{public_name}"))


def register_removed_modules() -> None:
    for name in REMOVED_MODULES:
        vars(sys.modules.setdefault(name, ModuleType(name)))["__getattr__"] = _stand_in


@cache
def _stand_in(name: str) -> type:
    if not name[0].isupper():
        raise AttributeError(name)
    return resolve_name(f"dfs:{name}") if name.endswith("Selector") else type(name, (), {})


def stored_result(state: dict[str, Any], newest: int) -> dict[str, Any]:
    """Return the state of a pickled `Result` as its version, content and arrays."""
    if "version" in state:
        return _readable(state, newest)
    # The content and the arrays are looked up by different names, so one dict can be both.
    values = {
        name.lstrip("_"): _outline(it) if name[0] == "_" else it for name, it in state.items()
    }
    return {"version": 2, "content": values, "arrays": [values]}


def stored_graph(state: dict[str, Any], newest: int) -> dict[str, Any]:
    """Return the state of a pickled `Graph` as its version, content and arrays."""
    import numpy as np
    from scipy import sparse

    if "version" in state:
        return _readable(state, newest)
    old = vars(state["_adjacency"])
    if "links" in old:
        matrix = sparse.vstack(_blocks(old["links"]), format="csr")
        content, rows = {"landmarks": matrix.shape[1]}, np.arange(matrix.shape[0])
    else:
        layout, n, blocks = old["layout"], old["weights"].blocks.bounds[-1], []
        for block in _blocks(old["weights"].blocks):  # each numbers its own rows, then its halo
            local = block.matrix
            columns = np.append(block.start + np.arange(local.shape[0]), block.halo)
            entries = local.data, columns[local.indices], local.indptr
            blocks.append(sparse.csr_array(entries, shape=(local.shape[0], n)))
        matrix = sparse.vstack(blocks, format="csr").sorted_indices()
        content = {"shuffled": layout.shuffled, "symmetric": old["symmetric"]}
        rows = layout.rows.gather() if layout.shuffled else np.arange(n)
    arrays = {"data": matrix.data, "indices": matrix.indices, "indptr": matrix.indptr, "rows": rows}
    return {"version": 2, "content": content | {"diagnostics": old["facts"]}, "arrays": arrays}


def _readable(state: dict[str, Any], newest: int) -> dict[str, Any]:
    if state["version"] > newest:
        raise FormatError(
            f"This pickle holds format version {state['version']}, and this release reads up to "
            f"version {newest}. Upgrade dfs."
        )
    return state


def _outline(value: Any) -> Any:
    if isinstance(value, tuple | list):
        return list(map(_outline, value))
    if not type(value).__module__.startswith("dfs."):
        return value
    fields = {name: _outline(item) for name, item in vars(value).items() if name not in CACHED}
    return {"record": type(value).__name__, "fields": fields}


def _blocks(blocks: Any) -> list[Any]:
    return [part.spec.value if hasattr(part, "spec") else part for part in blocks.parts]
