"""Refusing a bucket that does not exist. A write would create it, under a mistyped name."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import fsspec

from dfs.errors import InputError
from dfs.redaction import redacted

OBJECT_STORES = ("s3://", "s3a://", "gs://", "gcs://")


def check_bucket(url: str, storage_options: Mapping[str, Any] | None = None) -> None:
    """Before a write to `url`. Anything but an object store passes."""
    if not url.startswith(OBJECT_STORES):
        return
    files, path = fsspec.url_to_fs(url, **(storage_options or {}))
    files.invalidate_cache()
    bucket, refusal = path.partition("/")[0], f"Could not write {redacted(url)}"
    try:
        with suppress(FileNotFoundError):
            files.info(path)
        with suppress(PermissionError):  # a user may be let into only a part of the bucket
            files.info(bucket)
    except FileNotFoundError as error:
        raise InputError(f"{refusal}: its bucket does not exist. Create it first.") from error
    except PermissionError as error:
        raise InputError(
            f"{refusal}: access was denied. Check the credentials and the permissions."
        ) from error
