"""A real S3 server, and a web server, on the loopback interface."""

import asyncio
import json
import os
import shutil
import socket
import subprocess
import threading
import time
from contextlib import ExitStack
from uuid import uuid4

import pytest

KEY, SECRET = "dummy-key", "dummy-secret"
GUEST, GUESTS_FOLDER = "dummy-guest", "shared/team"
SECONDS_TO_START = 90


def free_ports(count):
    with ExitStack() as stack:
        sockets = [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)
        ]
        return [listener.getsockname()[1] for listener in sockets]


@pytest.fixture(scope="session")
def s3_endpoint(tmp_path_factory):
    if shutil.which("weed") is None:
        missing = pytest.fail if os.environ.get("DFS_REQUIRE_SERVERS") else pytest.skip
        missing("SeaweedFS is not installed: `weed` is not on the PATH")
    folder = tmp_path_factory.mktemp("seaweedfs")
    rights = {
        KEY: ["Admin", "Read", "Write", "List"],
        GUEST: [f"{action}:{GUESTS_FOLDER}/*" for action in ("Read", "Write", "List")],
    }
    users = [
        {"name": key, "credentials": [{"accessKey": key, "secretKey": SECRET}], "actions": actions}
        for key, actions in rights.items()
    ]
    (folder / "s3.json").write_text(json.dumps({"identities": users}))
    names = [
        f"{part}.port{grpc}"
        for part in ("s3", "master", "volume", "filer")
        for grpc in ("", ".grpc")
    ]
    ports = dict(zip(names, free_ports(len(names)), strict=True))
    command = [
        *("weed", "server", "-s3", f"-s3.config={folder}/s3.json", f"-dir={folder}"),
        *("-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false"),
        *("-master.volumeSizeLimitMB=16", "-volume.max=200", "-s3.port.iceberg=0"),
        *("-filer.localSocket=filer.sock", "-s3.localSocket=s3.sock"),
        *(f"-{name}={port}" for name, port in ports.items()),
    ]
    with (
        (folder / "log").open("w") as log,
        subprocess.Popen(command, stdout=log, stderr=log, cwd=folder) as server,
    ):
        try:
            wait_for(server, ports["s3.port"], folder / "log")
            yield f"http://127.0.0.1:{ports['s3.port']}"
        finally:
            server.kill()


def wait_for(server, port, log):
    deadline = time.monotonic() + SECONDS_TO_START
    while server.poll() is None and time.monotonic() < deadline:
        with socket.socket() as probe:
            if probe.connect_ex(("127.0.0.1", port)) == 0:
                return
        time.sleep(0.1)
    pytest.fail(f"SeaweedFS did not start:\n{log.read_text()[-2000:]}")


@pytest.fixture
def s3_environment(s3_endpoint, monkeypatch):
    """What a user exports on every machine. Nothing else of this machine's AWS setup is seen."""
    variables = {
        "AWS_ACCESS_KEY_ID": KEY,
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "AWS_ENDPOINT_URL": s3_endpoint,
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "NO_PROXY": "127.0.0.1",
        "no_proxy": "127.0.0.1",
    }
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    return variables


@pytest.fixture
def s3(s3_environment):
    import s3fs

    return s3fs.S3FileSystem(use_listings_cache=False)


@pytest.fixture
def bucket(s3):
    name = f"b{uuid4().hex}"
    s3.mkdir(name)
    return f"s3://{name}"


@pytest.fixture
def web_server(tmp_path):
    """It serves `tmp_path` as most servers do: with byte ranges, and without listings."""
    from aiohttp import web

    application, loop = web.Application(), asyncio.new_event_loop()
    application.router.add_static("/", tmp_path)
    runner = web.AppRunner(application)
    loop.run_until_complete(runner.setup())
    loop.run_until_complete(web.TCPSite(runner, "127.0.0.1", 0).start())
    serving = threading.Thread(target=loop.run_forever)
    serving.start()
    yield f"http://127.0.0.1:{runner.addresses[0][1]}"
    loop.call_soon_threadsafe(loop.stop)
    serving.join()
    loop.run_until_complete(runner.cleanup())
    loop.close()
