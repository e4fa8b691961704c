"""A scheduler and a worker under the key of make-key.sh."""

import json
import stat
import subprocess

import pytest

from tests.deploy.sandbox import DEPLOY, require

pytestmark = pytest.mark.slow

ADDRESS = "tls://127.0.0.1:8786"

# dfs and Dask never connect without a certificate. A scheduler greets each client that it accepts.
GREETING = """
import socket, ssl, sys
context = ssl.create_default_context(cafile=sys.argv[1])
context.check_hostname = False
if len(sys.argv) > 2:
    context.load_cert_chain(*sys.argv[2:])
with context.wrap_socket(socket.create_connection(("127.0.0.1", 8786))) as connection:
    try:
        print("greeted" if connection.recv(1) else "turned away")
    except (ssl.SSLError, ConnectionError):
        print("turned away")
"""


def make_key(folder):
    require("openssl")
    subprocess.run([DEPLOY / "make-key.sh", folder], check=True)
    return folder


def test_only_a_client_with_the_key_is_served(sandbox, tmp_path, job, picks):
    ours, theirs = make_key(tmp_path / "the lab's key"), make_key(tmp_path / "another")
    keyed = {"DASK_CONFIG": str(ours / "dask.yaml")}
    private = ("--host=127.0.0.1", "--dashboard-address=127.0.0.1:0")
    sandbox.start("dask", "scheduler", *private, **keyed)
    sandbox.wait_until(lambda: ("127.0.0.1", "8786") in sandbox.listening())
    sandbox.start("dask", "worker", ADDRESS, "--nthreads=1", "--no-dashboard", *private, **keyed)

    def greeting(*identity):
        return sandbox.run("python", "-c", GREETING, ours / "certificate.pem", *identity).stdout

    assert greeting(ours / "certificate.pem", ours / "key.pem") == "greeted\n"
    assert greeting(theirs / "certificate.pem", theirs / "key.pem") == "turned away\n"
    assert greeting() == "turned away\n"

    command = ("dfs", *job, "--scheduler", ADDRESS)
    assert json.loads(sandbox.run(*command, **keyed).stdout)["selected"] == picks
    assert {host for host, _ in sandbox.listening()} == {"127.0.0.1"}
    assert "certificate" in sandbox.run(*command, status=2).stderr


def test_a_key_is_private_and_never_replaced(tmp_path):
    key = make_key(tmp_path / "key") / "key.pem"
    first = key.read_bytes()
    with pytest.raises(subprocess.CalledProcessError):
        make_key(key.parent)
    assert key.read_bytes() == first
    assert stat.S_IMODE(key.stat().st_mode) == 0o600
