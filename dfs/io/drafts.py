"""Putting a new store in place, without harming anything else.

A store is first written to a draft folder inside its own. It is then moved into place, and the
manifest goes last. So an interrupted write never looks finished, and one that fails before the move
leaves an earlier store whole.
"""

import json
import re
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any
from uuid import uuid4

from dfs.blocks.job import job
from dfs.errors import InputError
from dfs.files import File
from dfs.io.store import Manifest
from dfs.parameters import listed

ROOT = "zarr.json"
CLAIM = f"dfs-draft-{'0' * 32}"
"""A file that only one run at a time can create, and that it holds while it moves its draft."""
DRAFT = re.compile(r"dfs-draft-[0-9a-f]{32}")
ZARR_FILE = re.compile(r"(.*/)?(zarr\.json|c(/\d+)*)")
REQUESTS_AT_ONCE = 16


def check_writable(store: File, overwrite: bool) -> None:
    """Refuse a place that holds anything but a store of dfs, or a finished one unless told."""
    store.check_bucket()
    if store.kind() == "file":
        raise InputError(f"{store} is a file. Name a new or empty folder.")
    if (manifest := _manifest_of(store)) is None:
        foreign = store.listing()
    else:  # only files count, since a bucket may go on listing a folder that was emptied
        foreign = [path for path in store.contents() if not _is_ours(path, manifest)]
    if foreign:
        raise InputError(
            f"{store} holds files that are no part of a store that dfs wrote: {listed(foreign)}. "
            "Name a new or empty folder."
        )
    _check_free(store, overwrite)


def _check_free(store: File, overwrite: bool) -> None:
    if not overwrite and (manifest := _manifest_of(store)) and manifest.finished:
        raise InputError(
            f"{store} already holds a store. Name another folder, or replace it with "
            "overwrite=True (--overwrite on the command line)."
        )


@contextmanager
def drafting(store: File, overwrite: bool) -> Iterator[File]:
    """Yield a fresh folder to write in, which is removed in the end."""
    is_new, was_absent = _manifest_of(store) is None, store.kind() is None
    if is_new:
        _write_root(store, Manifest().attributes(), overwrite=False)
    elif overwrite:
        (store / CLAIM).remove()  # which a killed run may have left
    draft = store / f"dfs-draft-{uuid4().hex}"
    try:
        yield draft
    except BaseException as error:
        with suppress(OSError):  # the first error is the one to report
            draft.remove()
            if is_new and store.contents() == [ROOT]:
                (store if was_absent else store / ROOT).remove()
        if isinstance(error, Exception):  # another run that finished first has removed this draft
            _check_free(store, overwrite)
        raise
    draft.remove()


def publish(
    store: File, draft: File, manifest: Manifest, root: Mapping[str, Any], overwrite: bool
) -> None:
    """Put what the draft holds in place of what the store held. `root` has further metadata."""
    with job() as running:
        running.check_inputs()
    busy = f"Another run is writing {store}. If none is, say overwrite=True (--overwrite)."
    try:
        (store / CLAIM).write(b"", overwrite=False)
    except InputError:
        raise InputError(busy) from None
    try:
        _check_free(store, overwrite)
        if ROOT not in (members := draft.listing()):
            raise InputError(busy)
        members.remove(ROOT)
        earlier = _manifest_of(store) or Manifest()
        _write_root(store, Manifest(members=sorted({*earlier.members, *members})).attributes())
        for name in {*store.listing()} & {*earlier.members}:
            (store / name).remove()
        for name in members:
            _move(draft / name, store / name)
        _write_root(store, replace(manifest, finished=True, members=members).attributes(), root)
        for name in set(filter(DRAFT.fullmatch, store.listing())) - {CLAIM}:
            with suppress(OSError):  # without its root, no run that still writes it can publish it
                (store / name / ROOT).remove()
                (store / name).remove()
    finally:
        (store / CLAIM).remove()


def _is_ours(path: str, manifest: Manifest) -> bool:
    is_member = path.partition("/")[0] in (ROOT, *manifest.members)
    return bool(DRAFT.match(path) or (is_member and ZARR_FILE.fullmatch(path)))


def _manifest_of(store: File) -> Manifest | None:
    if (store / ROOT).kind() != "file":
        return None
    try:
        attributes = dict(json.loads((store / ROOT).read())["attributes"])
    except (ValueError, LookupError, TypeError):
        return None
    return Manifest.read(attributes, store)


def _write_root(
    store: File, attributes: Mapping[str, Any], root: Any = (), overwrite: bool = True
) -> None:
    document = {"zarr_format": 3, "node_type": "group", "attributes": {}, **dict(root)}
    document["attributes"] = {**document["attributes"], **attributes}
    (store / ROOT).write(json.dumps(document, indent=1).encode(), overwrite)


def _move(folder: File, target: File) -> None:
    (files, old), (_, new) = folder.system(), target.system()
    if folder.is_local:
        files.mv(old, new)
        return
    # This goes file by file, since fsspec's own `mv` expands any * or [ in a name. The metadata
    # goes last: without it, a half-copied array is no array to any reader.
    paths = folder.contents()
    with ThreadPoolExecutor(REQUESTS_AT_ONCE) as pool:
        for is_metadata in (False, True):
            some = (path for path in paths if path.endswith(ROOT) == is_metadata)
            list(pool.map(lambda path: files.cp_file(f"{old}/{path}", f"{new}/{path}"), some))
