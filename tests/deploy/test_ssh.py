"""over_ssh.py, against a real OpenSSH server."""

import os
import shlex
import shutil

import pytest

from tests.deploy.sandbox import DEPLOY, require
from tests.quiet import QUIET_DASK

pytestmark = pytest.mark.slow

SUBMIT = ("python", DEPLOY / "over_ssh.py", "--listen=127.0.0.1", "--threads-per-worker=1")
INHERITED = ("PYTHONPATH", "NUMBA_CACHE_DIR", "OMP_NUM_THREADS", *QUIET_DASK)


@pytest.fixture
def ssh(sandbox, tmp_path):
    """The command that logs in. Sessions keep their temporary files in `remote`."""
    require("ssh", "ssh-keygen", "sshd")
    for key in ("host", "user"):
        sandbox.run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key)
    (tmp_path / "known").write_text(f"machine {(tmp_path / 'host.pub').read_text()}")
    sandbox.run("mkdir", "/run/sshd", "remote")
    variables = [f"{name}={os.environ[name]}" for name in INHERITED if name in os.environ]
    (tmp_path / "sshd.conf").write_text(
        f"""
        ListenAddress 127.0.0.1
        HostKey {tmp_path}/host
        AuthorizedKeysFile {tmp_path}/user.pub
        PasswordAuthentication no
        StrictModes no
        SetEnv HOME={tmp_path} TMPDIR={tmp_path}/remote {shlex.join(variables)}
        """
    )
    sandbox.start(shutil.which("sshd"), "-D", "-e", "-f", tmp_path / "sshd.conf")
    sandbox.wait_until(lambda: ("127.0.0.1", "22") in sandbox.listening())
    return "ssh -F none -i user -o IdentitiesOnly=yes -o BatchMode=yes -o UserKnownHostsFile=known"


def test_a_job_runs_on_the_host_and_leaves_no_key_there(check_submission, ssh, tmp_path):
    check_submission(*SUBMIT, "--ssh", ssh, "--hosts", "machine")
    assert not [file for file in (tmp_path / "remote").iterdir() if file.is_file()]


def test_a_host_without_that_python_is_named(sandbox, ssh, job):
    options = ("--ssh", ssh, "--python=/no/python", "--hosts", "machine")
    message = sandbox.run(*SUBMIT, *options, "--", *job, status=1).stderr
    assert "/no/python" in message
    assert "The workers on machine did not start" in message
