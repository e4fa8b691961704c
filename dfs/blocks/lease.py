"""A job's scratch folder, and clearing away those of jobs that were killed.

A folder's name tells which process made it, and that process renews a lease file inside. Another
job removes the folder only if the process is known to be dead, or the lease has lapsed.
"""

import glob
import hashlib
import os
import re
import socket
import threading
from contextlib import suppress
from datetime import timedelta
from uuid import uuid4

import fsspec
import psutil
from fsspec.implementations.local import LocalFileSystem

from dfs.blocks.folder import check_bucket

PREFIX = "dfs-scratch-"
JOB_NAME = re.compile(r"(?P<machine>[0-9a-f]{12})-(?P<pid>\d{1,9})-[0-9a-f]{16}")
LEASE = "lease"
RENEWAL_SECONDS = 60.0
LAPSE = timedelta(days=1)


class Lease:
    """A fresh scratch folder in `parent`, which stays until `end`."""

    def __init__(self, parent: str, private: bool = False) -> None:
        check_bucket(parent)
        self.job_name = f"{_machine()}-{os.getpid()}-{uuid4().hex[:16]}"
        self.url = scratch_url(parent, self.job_name)
        self._files, self._root = fsspec.url_to_fs(self.url)
        self._files.makedirs(self._root, exist_ok=True)
        if private:
            os.chmod(self._root, 0o700)
        self._renew()
        self._remove_abandoned(parent)
        self._ended = threading.Event()
        self._renewer = threading.Thread(target=self._keep, name="dfs-lease", daemon=True)
        self._renewer.start()

    def end(self) -> None:
        self._ended.set()
        if threading.current_thread() is not self._renewer:  # a finalizer may run on any thread
            self._renewer.join()
        remove_folder(self.url)

    def _renew(self) -> None:
        self._files.pipe_file(f"{self._root}/{LEASE}", b"A running job renews this file.\n")

    def _keep(self) -> None:
        while not self._ended.wait(RENEWAL_SECONDS):
            with suppress(OSError):
                self._renew()

    def _remove_abandoned(self, parent: str) -> None:
        for name in names_in(parent):
            owner = name.startswith(PREFIX) and JOB_NAME.fullmatch(name.removeprefix(PREFIX))
            with suppress(OSError):  # it has just gone, or is another user's
                if owner and (_is_dead(owner) or self._has_lapsed(f"{parent}/{name}")):
                    remove_folder(f"{parent}/{name}")

    def _has_lapsed(self, url: str) -> bool:
        if LEASE not in (names := names_in(url)):
            return bool(names)  # the lease comes first, so a task wrote these after its job's end
        # Both times are from the file system's clock, which this machine's need not match.
        now, renewed = (self._files.modified(f"{folder}/{LEASE}") for folder in (self.url, url))
        return now - renewed > LAPSE


def scratch_url(parent: str, job_name: str) -> str:
    return f"{parent}/{PREFIX}{job_name}"


def names_in(url: str) -> list[str]:
    """Return what a folder holds just now. A missing one holds nothing."""
    files, root = fsspec.url_to_fs(url)
    files.invalidate_cache()
    with suppress(FileNotFoundError, NotADirectoryError):
        return [path.rstrip("/").rpartition("/")[2] for path in files.ls(root, detail=False)]
    return []


def remove_folder(url: str) -> None:
    """Remove a folder. A failure is ignored, so that it hides neither result nor error."""
    files, root = fsspec.url_to_fs(url)
    with suppress(OSError):
        files.invalidate_cache()
        if isinstance(files, LocalFileSystem) or not glob.has_magic(root):
            files.rm(root, recursive=True)
        else:  # their `rm` would read "[1]" as a pattern
            for path in files.find(root):
                files.rm_file(path)
            files.rmdir(root)


def _is_dead(owner: re.Match[str]) -> bool:
    return owner["machine"] == _machine() and not psutil.pid_exists(int(owner["pid"]))


def _machine() -> str:
    """Return a name shared by processes that see each other's ids, which containers do not."""
    namespace = os.path.basename(os.path.realpath("/proc/self/ns/pid"))
    marks = f"{socket.gethostname()} {psutil.boot_time()} {namespace}"
    return hashlib.sha256(marks.encode()).hexdigest()[:12]
