"""The place of a new store: what may be replaced there, and how a store comes to be finished.

Everything is first written to a draft folder inside the store. It is then moved into place, and the
mark goes last. So an interrupted write never looks finished, and one that fails before the move
leaves an earlier store whole.
"""

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any
from uuid import uuid4

from dfs.errors import InputError
from dfs.parameters import listed
from dfs.source.files import File
from dfs.source.stores.mark import Mark

ROOT = "zarr.json"
DRAFT = re.compile(r"dfs-draft-[0-9a-f]{32}")
ZARR_FILE = re.compile(r"(.*/)?(zarr\.json|c(/\d+)*)")
REQUESTS_AT_ONCE = 16


def check_writable(store: File, overwrite: bool) -> None:
    """Refuse a place that holds anything but a store of dfs, or a finished one unless told."""
    store.check_bucket()
    if store.kind() == "file":
        raise InputError(f"{store} is a file. Name a new or empty folder.")
    mark = _mark_of(store)
    if foreign := [name for name in _top(store) if not _is_ours(name, mark)] or [
        path for path in store.contents() if not (DRAFT.match(path) or ZARR_FILE.fullmatch(path))
    ]:
        raise InputError(
            f"{store} holds files that are no part of a store that dfs wrote: {listed(foreign)}. "
            "Name a new or empty folder."
        )
    if mark is not None and mark.finished and not overwrite:
        raise InputError(
            f"{store} already holds a store. Name another folder, or replace it with "
            "overwrite=True (--overwrite on the command line)."
        )


@contextmanager
def drafting(store: File) -> Iterator[File]:
    """A fresh folder to write in, which is removed in the end."""
    is_new, was_absent = _mark_of(store) is None, store.kind() is None
    if is_new:
        _write_root(store, Mark().attributes())
    draft = store / f"dfs-draft-{uuid4().hex}"
    try:
        yield draft
    except BaseException:
        with suppress(OSError):  # the first error is the one to report
            _remove(draft)
            if is_new and _top(store) == [ROOT]:
                _remove(store if was_absent else store / ROOT)
        raise
    _remove(draft)


def publish(store: File, draft: File, mark: Mark, attributes: Mapping[str, Any]) -> None:
    """Put what the draft holds in place of what the store held."""
    earlier, members = _mark_of(store) or Mark(), [name for name in _top(draft) if name != ROOT]
    _write_root(store, Mark(members=sorted({*earlier.members, *members})).attributes())
    for name in _top(store):
        if name not in (ROOT, draft.name) and _is_ours(name, earlier):
            _remove(store / name)
    for name in members:
        _move(draft / name, store / name)
    _write_root(store, {**attributes, **replace(mark, finished=True, members=members).attributes()})


def _is_ours(name: str, mark: Mark | None) -> bool:
    return mark is not None and (name in (ROOT, *mark.members) or bool(DRAFT.fullmatch(name)))


def _top(folder: File) -> list[str]:
    files, root = folder.system()
    paths = files.ls(root, detail=False) if folder.kind() == "directory" else []
    return sorted({path.removeprefix(root).strip("/") for path in paths} - {""})


def _mark_of(store: File) -> Mark | None:
    if (store / ROOT).kind() != "file":
        return None
    files, root = store.system()
    try:
        attributes = dict(json.loads(files.cat_file(f"{root}/{ROOT}"))["attributes"])
    except (ValueError, LookupError, TypeError):
        return None
    return Mark.read(attributes, store)


def _write_root(store: File, attributes: Mapping[str, Any]) -> None:
    document = {"zarr_format": 3, "node_type": "group", "attributes": attributes}
    (store / ROOT).write(json.dumps(document, indent=1).encode())


# In a bucket these two go file by file: fsspec's own `rm` and `mv` expand any * or [ in a name.
def _remove(place: File) -> None:
    files, root = place.system()
    if not place.is_local:
        _for_each(files.rm_file, (f"{root}/{path}".rstrip("/") for path in place.contents()))
    elif place.kind() is not None:
        files.rm(root, recursive=True)


def _move(folder: File, target: File) -> None:
    (files, old), (_, new) = folder.system(), target.system()
    if folder.is_local:
        files.mv(old, new)
        return
    paths = folder.contents()
    # Without its metadata, a half-copied array is no array to any reader.
    for is_metadata in (False, True):
        some = (path for path in paths if path.endswith(ROOT) == is_metadata)
        _for_each(lambda path: files.cp_file(f"{old}/{path}", f"{new}/{path}"), some)


def _for_each(action: Any, paths: Iterable[str]) -> None:
    with ThreadPoolExecutor(REQUESTS_AT_ONCE) as pool:
        list(pool.map(action, paths))
