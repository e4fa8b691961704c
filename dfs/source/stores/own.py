"""Reading the stores that dfs writes, strictly."""

from dataclasses import replace
from typing import Any

import zarr

from dfs.errors import FormatError
from dfs.source.arrays.choice import choose_key
from dfs.source.dataset import Dataset, named
from dfs.source.files import explained
from dfs.source.labels import Labels
from dfs.source.options import Reading
from dfs.source.stores.annotated import is_anndata, zarr_anndata
from dfs.source.stores.chunks import StrictStore, with_chunks_checked
from dfs.source.stores.elements import arrays_of, element_dataset
from dfs.source.stores.mark import LABELS, MATRIX, NAMES, Mark


def own_dataset(group: zarr.Group, mark: Mark, reading: Reading, place: Any) -> Dataset:
    if not mark.finished:
        raise FormatError(f"{place} is unfinished: its writing was interrupted. Write it again.")
    store = StrictStore(group.store)
    group = zarr.open_group(store, path=group.path, mode="r", use_consolidated=False)
    try:
        if is_anndata(group):
            dataset = zarr_anndata(group, reading, place)
        else:
            dataset = _plain(group, mark, reading, place)
    except KeyError as error:
        raise FormatError(f"{place} is damaged: it lacks {error}.") from error
    found = [list(dataset.shape), str(dataset.X.dtype)]
    if reading.key in (None, MATRIX) and found != [mark.shape, mark.dtype]:
        raise FormatError(
            f"{place} is damaged: it was written as {mark.shape} {mark.dtype}, and now claims to "
            f"be {found[0]} {found[1]}."
        )
    return dataset


def _plain(group: zarr.Group, mark: Mark, reading: Reading, place: Any) -> Dataset:
    reading.allow("a store that dfs wrote", "key")
    matrix = group[choose_key([MATRIX], [MATRIX], reading.key, place)]
    dataset = element_dataset(matrix, arrays_of(matrix), None, place)
    dataset = with_chunks_checked(dataset, arrays_of(matrix), reading.missing_chunks, place)
    if NAMES in mark.members:
        names: Any = group[NAMES]
        with explained(f"read the feature names of {place}"):
            dataset = named(dataset, names[:])
    labels: dict[str, Any] = {name: group[f"{LABELS}/{i}"] for i, name in enumerate(mark.labels)}
    if any(array.shape != dataset.shape[:1] for array in labels.values()):
        raise FormatError(f"{place} is damaged: its labels and its rows differ in number.")
    return replace(dataset, _labels=Labels.of(labels, str(place)))
