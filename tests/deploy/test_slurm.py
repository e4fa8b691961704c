"""on_slurm.py, against a real SLURM with one node."""

import pytest

import dfs
from tests.deploy.sandbox import DEPLOY, require

pytestmark = pytest.mark.slow

SUBMIT = ("python", DEPLOY / "on_slurm.py", "--interface=lo", "--cores=1", "--memory=2GB")

# Without authentication, which is safe only since nothing else is in the sandbox.
CONFIGURATION = """
ClusterName=test
SlurmctldHost=machine(127.0.0.1)
AuthType=auth/none
CredType=cred/none
ProctrackType=proctrack/linuxproc
SlurmdParameters=config_overrides
MpiDefault=none
MailProg=/bin/true
MessageTimeout=60
StateSaveLocation=/run/state
SlurmdSpoolDir={folder}/spool
SelectType=select/cons_tres
NodeName=machine NodeAddr=127.0.0.1 CPUs=2 RealMemory=8000
PartitionName=main Nodes=machine Default=YES State=UP
"""


@pytest.fixture
def slurm(sandbox, tmp_path):
    require("slurmctld", "slurmd", "sbatch")
    (tmp_path / "slurm.conf").write_text(CONFIGURATION.format(folder=tmp_path))
    sandbox.environment["SLURM_CONF"] = str(tmp_path / "slurm.conf")
    sandbox.start("slurmctld", "-D")
    sandbox.start("slurmd", "-D")
    state = ("sinfo", "--noheader", "--format=%T")
    sandbox.wait_until(lambda: sandbox.run(*state, status=None).stdout == "idle\n")
    return sandbox


def test_a_job_runs_on_the_node_and_gives_it_back(check_submission, slurm, tmp_path):
    check_submission(*SUBMIT, "--jobs=1")
    (log,) = tmp_path.glob("slurm-*.out")
    assert "tls://127.0.0.1" in log.read_text()
    assert not list(tmp_path.glob(".dask-jobqueue*"))
    slurm.wait_until(lambda: not slurm.run("squeue", "--noheader").stdout)


def test_a_detached_job_runs_on_a_cluster_of_sbatch(slurm, tmp_path, job, picks):
    slurm.run(DEPLOY / "make-key.sh", "key")
    slurm.environment["DASK_CONFIG"] = str(tmp_path / "key/dask.yaml")
    size = ("--ntasks=1", "--cpus-per-task=1")
    slurm.run("sbatch", *size, DEPLOY / "cluster.sbatch", "lo", "scheduler.json")
    slurm.wait_until((tmp_path / "scheduler.json").exists)
    slurm.run("dfs", *job, "--scheduler-file=scheduler.json", "--detach", "--out=run")
    assert "tls://127.0.0.1" in (tmp_path / "scheduler.json").read_text()
    assert slurm.run("dfs", "status", "run", "--wait").stdout == "finished\n"
    assert dfs.load_result(tmp_path / "run").selected.tolist() == picks


def test_what_sbatch_refuses_ends_the_run(slurm, job):
    done = slurm.run(*SUBMIT, "--jobs=1", "--partition=mistyped", "--", *job, status=2)
    assert "invalid partition" in done.stderr
