"""The public calls that write a store."""

from collections.abc import Mapping
from typing import Any

from dfs.blocks.folder import Location
from dfs.source.dataset import Dataset
from dfs.source.files import File
from dfs.source.opening import open_dataset
from dfs.writing.store import check_output, write_store


def convert(
    data: Any,
    path: Location,
    *,
    overwrite: bool = False,
    storage_options: Mapping[str, Any] | None = None,
) -> Dataset:
    """Write any input as a checksummed Zarr store with good chunks, in bounded memory."""
    store = File.at(path, storage_options)
    check_output(store, overwrite)
    write_store(open_dataset(data), store, None)
    return open_dataset(path, storage_options=storage_options)
