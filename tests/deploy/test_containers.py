"""The Compose file and the Kubernetes job: their schemas, and their commands without containers."""

import json
import os
import re
import subprocess
from pathlib import Path

import jsonschema
import pytest
import yaml

import dfs
from tests.deploy.sandbox import DEPLOY, lacking, require

pytestmark = pytest.mark.slow


@pytest.fixture
def services(tmp_path):
    """As Compose reads them, which it does only if the file fits its schema."""
    require("docker-compose")
    command = ["docker-compose", "-f", DEPLOY / "compose.yaml", "--profile=job", "config"]
    variables = {"PATH": os.environ["PATH"], "DFS_DATA": str(tmp_path), "S3_SECRET": "dummy"}
    return yaml.safe_load(subprocess.check_output(command, env=variables))["services"]


@pytest.fixture
def dask_job():
    _, job = yaml.safe_load_all((DEPLOY / "kubernetes.yaml").read_text())
    return job


def schema_of(kind):
    if "DASK_KUBERNETES" not in os.environ:
        lacking("DASK_KUBERNETES does not name a folder with the dask-kubernetes wheel's files")
    (file,) = Path(os.environ["DASK_KUBERNETES"]).rglob(f"crds/{kind}.yaml")
    definition = yaml.load(file.read_text(), yaml.CSafeLoader)
    (version,) = definition["spec"]["versions"]
    schema = closed(version["schema"]["openAPIV3Schema"])
    # The API server checks these three itself.
    schema["properties"] |= {
        "apiVersion": {"const": f"{definition['spec']['group']}/{version['name']}"},
        "kind": {"const": definition["spec"]["names"]["kind"]},
        "metadata": {"required": ["name"]},
    }
    return schema


def closed(schema):
    """The schema, but refusing the keys that it does not know."""
    if "items" in schema:
        return schema | {"items": closed(schema["items"])}
    if "properties" in schema:
        known = {name: closed(part) for name, part in schema["properties"].items()}
        return schema | {"properties": known, "additionalProperties": False}
    return schema


def start_service(sandbox, service, *extra):
    command = (*service.get("entrypoint", ()), *service["command"], *extra)
    sandbox.start(*command, **service["environment"])
    if "healthcheck" in service:
        _, *check = service["healthcheck"]["test"]
        sandbox.wait_until(lambda: sandbox.run(*check, status=None).returncode == 0)


def start_s3(sandbox, services):
    require("weed", "wget")
    start_service(sandbox, services["s3"])
    sandbox.run(*services["bucket"]["command"], **services["bucket"]["environment"])


def test_compose_publishes_only_on_loopback_and_never_the_scheduler(services):
    ports = [port for service in services.values() for port in service.get("ports", ())]
    assert {port["host_ip"] for port in ports} == {"127.0.0.1"}
    assert {port["target"] for port in ports} == {8333, 8787, 8888}


def test_the_commands_of_compose_run_a_job_on_s3(sandbox, services, job, picks):
    start_s3(sandbox, services)
    start_service(sandbox, services["scheduler"])
    start_service(sandbox, services["worker"])
    start_service(sandbox, services["jupyter"], "--allow-root")

    on_s3, cluster = "s3://data/data.zarr", "--scheduler=tcp://scheduler:8786"
    variables = services["job"]["environment"]
    sandbox.run("dfs", "convert", "data.zarr", on_s3, cluster, **variables)
    job[job.index("data.zarr")] = on_s3
    assert json.loads(sandbox.run("dfs", *job, cluster, **variables).stdout)["selected"] == picks

    sandbox.wait_until(lambda: ("127.0.0.5", "8888") in sandbox.listening())
    for guarded in ("http://s3:8333/data", "http://jupyter:8888/api/contents"):
        assert "403" in sandbox.run("wget", "-O-", guarded, status=8).stderr


def test_the_kubernetes_job_fits_the_operators_schema(dask_job):
    validator = jsonschema.Draft4Validator(schema_of("daskjob"))
    validator.validate(dask_job)
    dask_job["spec"]["cluster"]["spec"]["worker"]["spec"]["containers"][0]["envFrm"] = []
    assert not validator.is_valid(dask_job)


def test_the_kubernetes_cluster_fits_the_schema_and_has_the_commands_of_the_job(dask_job):
    _, cluster = yaml.safe_load_all((DEPLOY / "kubernetes-cluster.yaml").read_text())
    jsonschema.Draft4Validator(schema_of("daskcluster")).validate(cluster)
    for part in ("scheduler", "worker"):
        (ours,) = cluster["spec"][part]["spec"]["containers"]
        (tested,) = dask_job["spec"]["cluster"]["spec"][part]["spec"]["containers"]
        assert ours["args"] == tested["args"]


def test_the_commands_of_the_kubernetes_job_run_it(sandbox, services, dask_job, X):
    start_s3(sandbox, services)
    secret = services["job"]["environment"]
    sandbox.run("dfs", "convert", "data.zarr", "s3://data/data.zarr", **secret)

    # What the operator adds to the pods.
    added = {"DASK_SCHEDULER_ADDRESS": "tcp://dfs-scheduler:8786", "DASK_WORKER_NAME": "worker"}

    def command(part, kind="containers"):
        (container,) = part["spec"][kind]
        return [re.sub(r"\$\((\w+)\)", lambda name: added[name[1]], a) for a in container["args"]]

    job, cluster = dask_job["spec"]["job"], dask_job["spec"]["cluster"]["spec"]
    sandbox.start(*command(cluster["scheduler"]))
    sandbox.start(*command(cluster["worker"]), **secret, **added)
    sandbox.run(*command(job, "initContainers"))
    sandbox.run("wget", "-O-", "http://dfs-scheduler:8787/health")
    done = sandbox.run(*command(job), "--json", **secret, **added)
    expected = dfs.BalancedSpectralSelector(50).fit(X).selected_.tolist()
    assert json.loads(done.stdout)["selected"] == expected
    assert "Saved in s3://data/run" in done.stderr
