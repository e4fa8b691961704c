"""The store that dfs writes: its manifest, and the labels and the grid that lie next to X."""

from __future__ import annotations

from base64 import b64decode
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from dfs.blocks.folder import check_manifest, checksum
from dfs.blocks.rows import RowBlocks
from dfs.blocks.tasks import Recipe
from dfs.dataset.columns import as_arrow
from dfs.dataset.dataset import Dataset, Naming, named, with_labels
from dfs.dataset.grid import Coordinate, Grid
from dfs.dataset.table import LazyColumn, Table
from dfs.errors import FormatError, explained

ATTRIBUTE = "dfs"
FORMAT = "dfs-store"
FORMAT_VERSION = 2

MATRIX, NAMES, LABELS, GRID = "X", "feature_names", "labels", "grid"
ARROW = f"{LABELS}/arrow"


@dataclass(frozen=True)
class Manifest:
    """The attribute by which a store tells that dfs wrote it, and whether it is finished."""

    finished: bool = False
    members: list[str] = field(default_factory=list)
    """What dfs put at the top of the store, and so may remove."""
    shape: list[int] = field(default_factory=list)
    dtype: str = ""
    labels: list[str] = field(default_factory=list)
    """The names of the arrays labels/0, labels/1, …: a name need not be a valid path."""
    schema: str | None = None
    """Arrow's schema of the labels, in Base64."""
    bounds: list[int] = field(default_factory=list)
    """The rows at which the blocks of labels/arrow start and end."""
    gaps: list[str] = field(default_factory=list)
    """The labels that have missing values."""
    set_aside: dict[str, str] | None = None
    """If the input was a table: the labels that its reader set aside, each with the reason."""
    naming: Naming | None = None
    grid: dict[str, Any] | None = None

    @classmethod
    def read(cls, attributes: Mapping[str, Any], place: Any) -> Manifest | None:
        """Return the manifest, or None for a store that dfs did not write."""
        found = attributes.get(ATTRIBUTE)
        if not isinstance(found, dict) or found.get("format") != FORMAT:
            return None
        check_manifest(found, found.get("content"), FORMAT_VERSION, f"{place}/zarr.json")
        return cls(**found["content"])

    def attributes(self) -> dict[str, Any]:
        content = asdict(self)
        manifest = {"format": FORMAT, "version": FORMAT_VERSION, "content": content}
        return {ATTRIBUTE: {**manifest, "sha256": checksum(content)}}


def described(matrix: Dataset, group: Any, manifest: Manifest, place: Any) -> Dataset:
    """Return the matrix of a store that is not AnnData, with its names, labels and grid."""
    with explained(f"read the feature names of {place}"):
        dataset = named(matrix, group[NAMES][:] if NAMES in manifest.members else None)
        grid = None if manifest.grid is None else _grid(group, manifest.grid)
    dataset = replace(dataset, naming=manifest.naming or dataset.naming, grid=grid)
    if manifest.schema is None and not manifest.labels:
        return dataset
    if manifest.schema is None:
        table = _labels_of_version_1(group, manifest, place)
    else:
        table = _labels(group[ARROW], manifest, place)
    if table.names and table.read(table.names[:1]).n_rows != dataset.n_rows:
        raise FormatError(f"{place} is damaged: its labels and its rows differ in number.")
    return with_labels(dataset, table)


def _labels(cells: Any, manifest: Manifest, place: Any) -> Table:
    schema = pa.ipc.read_schema(pa.py_buffer(b64decode(manifest.schema or "")))

    def read(names: list[str]) -> RowBlocks:
        columns = {name: schema.get_field_index(name) for name in names}
        blocks = range(len(manifest.bounds) - 1)
        parts = [Recipe(_read_block, (cells, block, columns, place)) for block in blocks]
        return RowBlocks(list(parts), np.array(manifest.bounds))

    return Table(schema, read, {name: name in manifest.gaps for name in schema.names})


def _read_block(cells: Any, block: int, columns: Mapping[str, int], place: Any) -> pa.Table:
    with explained(f"read the labels of {place}"):
        streams = (cells[block, column : column + 1][0] for column in columns.values())
        return pa.table([pa.ipc.open_stream(it).read_all().column(0) for it in streams], [*columns])


def _grid(group: Any, outline: Mapping[str, Any]) -> Grid:
    def tuples(value: Any) -> Any:
        return tuple(map(tuples, value)) if isinstance(value, list) else value

    def coordinate(index: int, name: str, dims: Any, attributes: Any) -> Coordinate:
        values = np.asarray(group[f"{GRID}/{index}"][...])
        is_text = values.dtype.kind in "OT"
        return Coordinate(
            name, dims, np.array(values.tolist(), "U") if is_text else values, attributes
        )

    fields = {name: tuples(value) for name, value in outline.items()}
    coordinates = (coordinate(index, *it) for index, it in enumerate(fields["coordinates"]))
    return replace(Grid(**fields), coordinates=tuple(coordinates))


def _labels_of_version_1(group: Any, manifest: Manifest, place: Any) -> Table:
    """Return the plain arrays in labels/, or for a label that is also in typed/, that one."""
    arrays = {name: group[f"{LABELS}/{index}"] for index, name in enumerate(manifest.labels)}
    columns = {
        name: it if it.dtype.kind in "biuf" else _old_column(it) for name, it in arrays.items()
    }
    typed = group["typed"].attrs["names"] if "typed" in manifest.members else ()
    for index, name in enumerate(typed):
        columns[name] = _old_column(group[f"typed/{index}/values"], group[f"typed/{index}/missing"])
    return Table.of_arrays(columns, place)


def _old_column(values: Any, missing: Any = None) -> LazyColumn:
    """Return text in which "" is missing, or else times, lists or whole numbers with their mask."""
    kind = pa.string() if missing is None else pa.from_numpy_dtype(values.dtype)
    if values.ndim > 1:
        kind = pa.list_(kind)
    elif zone := values.attrs.get("timezone"):
        kind = pa.timestamp(kind.unit, zone)
    return LazyColumn(partial(_read_old_rows, values, missing, kind), values.shape, kind, True)


def _read_old_rows(stored: Any, missing: Any, kind: pa.DataType, rows: slice) -> pa.Array:
    values = stored[rows]
    mask = values == "" if missing is None else missing[rows]
    column = pa.array(list(values)) if values.ndim > 1 else as_arrow(values)
    return column.cast(kind).take(pa.array(np.arange(len(values)), mask=mask))
