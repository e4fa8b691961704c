"""A machine for one test: its own network, host names and processes, which all end with it."""

import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

from tests.quiet import QUIET_DASK

DEPLOY = Path(__file__).parents[2] / "deploy"
PATIENCE_SECONDS = 240

# Where `lo` has only 127.0.0.1, getaddrinfo tells SLURM that there is no IPv4.
BOOT = """
ip link set lo up && ip address add 127.0.0.2/8 dev lo &&
mount --bind hosts /etc/hosts && mount -t tmpfs tmpfs /run && echo ready && exec cat
"""
HOSTS = """
127.0.0.1 localhost machine
127.0.0.3 scheduler dfs-scheduler
127.0.0.4 s3
127.0.0.5 jupyter
"""


def lacking(reason):
    (pytest.fail if os.environ.get("DFS_REQUIRE_SERVERS") else pytest.skip)(reason)


def require(*programs):
    for program in programs:
        if shutil.which(program) is None:
            lacking(f"`{program}` is not on the PATH")


class Sandbox:
    """Nothing in here reaches the outside, so recipes can use their real ports and addresses."""

    def __init__(self, folder):
        require("unshare", "nsenter", "ip")
        self.folder, self.started = folder, []
        (folder / "hosts").write_text(HOSTS)
        namespaces = ("--net", "--uts", "--pid", "--mount-proc", "--kill-child")
        self.boot = subprocess.Popen(
            ["unshare", *namespaces, "sh", "-c", f"hostname machine && {BOOT}"],
            stdin=subprocess.PIPE,  # if the tests are killed, this closes and `cat` ends
            stdout=subprocess.PIPE,
            cwd=folder,
        )
        if not self.boot.stdout.readline():
            self.end()
            lacking("Making namespaces needs root")
        (self.init,) = psutil.Process(self.boot.pid).children()
        inherited = {
            name: value
            for name, value in os.environ.items()
            if not name.upper().startswith(("AWS_", "DASK_")) and "PROXY" not in name.upper()
        }
        self.environment = inherited | {
            **QUIET_DASK,
            "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
            "HOME": str(folder),
            "AWS_EC2_METADATA_DISABLED": "true",
        }

    def start(self, *command, **variables):
        """Run a command in the background. Its output is shown if the test fails."""
        process = subprocess.Popen(self._inside(command), env=self.environment | variables)
        self.started.append(process)
        return process

    def run(self, *command, status=0, **variables):
        done = subprocess.run(
            self._inside(command),
            env=self.environment | variables,
            capture_output=True,
            text=True,
            timeout=PATIENCE_SECONDS,
        )
        assert status in (None, done.returncode), done.stderr
        return done

    def listening(self):
        """The open TCP ports, as (host, port)."""
        lines = self.run("ss", "--listening", "--tcp", "--numeric", "--no-header").stdout
        return {tuple(line.split()[3].rsplit(":", 1)) for line in lines.splitlines()}

    def wait_until(self, condition):
        deadline = time.monotonic() + PATIENCE_SECONDS
        while not condition():
            assert time.monotonic() < deadline, "it never happened"
            for process in self.started:
                assert process.poll() is None, f"{process.args} has ended"
            time.sleep(0.5)

    def end(self):
        self.boot.communicate()
        for process in self.started:
            process.wait()

    def _inside(self, command):
        namespaces = ("--net", "--uts", "--pid", "--mount")
        enter = ("nsenter", f"--target={self.init.pid}", *namespaces)
        return [*enter, "env", f"--chdir={self.folder}", *map(str, command)]
