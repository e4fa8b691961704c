"""A job's scratch folder, and clearing away those of jobs that were killed.

A folder's name tells which process made it, and that process renews a lease file inside. Another
job removes the folder only if the process is known to be dead, or the lease has lapsed.
"""

import hashlib
import os
import re
import socket
import threading
from contextlib import suppress
from datetime import timedelta
from uuid import uuid4

import psutil

from dfs.blocks.resources import scratch_parent, work_dir
from dfs.files import File

PREFIX = "dfs-scratch-"
JOB_NAME = re.compile(r"(?P<machine>[0-9a-f]{12})-(?P<pid>\d{1,9})-[0-9a-f]{16}")
LEASE = "lease"
RENEWAL_SECONDS = 60.0
LAPSE = timedelta(days=1)


class Lease:
    """A fresh folder in the work directory or the temporary one, which stays until `end`."""

    def __init__(self) -> None:
        (parent := File.at(scratch_parent())).check_bucket()
        self.job_name = f"{_machine()}-{os.getpid()}-{uuid4().hex[:16]}"
        self.folder = parent / f"{PREFIX}{self.job_name}"
        self._files, self._root = self.folder.system()
        self.folder.make_folder()
        if not work_dir():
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
        discard(self.folder)

    def _renew(self) -> None:
        self._files.pipe_file(f"{self._root}/{LEASE}", b"A running job renews this file.\n")

    def _keep(self) -> None:
        while not self._ended.wait(RENEWAL_SECONDS):
            with suppress(OSError):
                self._renew()

    def _remove_abandoned(self, parent: File) -> None:
        for name in parent.listing():
            owner = name.startswith(PREFIX) and JOB_NAME.fullmatch(name.removeprefix(PREFIX))
            with suppress(OSError):  # it has just gone, or is another user's
                if owner and (_is_dead(owner) or self._has_lapsed(parent / name)):
                    (parent / name).remove()

    def _has_lapsed(self, other: File) -> bool:
        if LEASE not in (names := other.listing()):
            return bool(names)  # the lease comes first, so a task wrote these after its job's end
        # Both times are from the file system's clock, which this machine's need not match.
        now, renewed = (self._files.modified(f"{it.url}/{LEASE}") for it in (self.folder, other))
        return now - renewed > LAPSE


def discard(folder: File) -> None:
    """Remove a folder. A failure is ignored, so that it hides neither result nor error."""
    with suppress(OSError):
        folder.remove()


def _is_dead(owner: re.Match[str]) -> bool:
    return owner["machine"] == _machine() and not psutil.pid_exists(int(owner["pid"]))


def _machine() -> str:
    """Return a name shared by processes that see each other's ids, which containers do not."""
    namespace = os.path.basename(os.path.realpath("/proc/self/ns/pid"))
    marks = f"{socket.gethostname()} {psutil.boot_time()} {namespace}"
    return hashlib.sha256(marks.encode()).hexdigest()[:12]
