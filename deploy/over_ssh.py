"""Run one dfs command on workers that are started over SSH, and that end with it.

    python deploy/over_ssh.py --listen 10.0.0.1 --hosts node1 node2 -- select data.zarr -k 50

The scheduler runs here. All traffic is TLS, under a key that is made for this one job and that
travels inside SSH. It needs `pip install cryptography`, and hosts that log in without a prompt.
A worker may log a failed heartbeat as it leaves, which does no harm.
"""

import argparse
import shlex
import subprocess
import sys
import time
from contextlib import ExitStack, suppress

from distributed import Client, LocalCluster, Security

import dfs.cli

SECONDS_TO_LEAVE = 20

# The key arrives on standard input, since other users can read a command line.
WITH_KEY = """
key=$(mktemp) && trap 'rm "$key"' EXIT && trap exit HUP TERM && cat >"$key" &&
"$@" --tls-ca-file "$key" --tls-cert "$key" --tls-key "$key"
"""
# Under TLS, a worker that is given no address listens on every one.
FACING = "import sys; from distributed.utils import get_ip; print(get_ip(sys.argv[1]))"


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    add = parser.add_argument
    add("--listen", required=True, metavar="ADDRESS", help="of this machine, as the hosts see it")
    add("--hosts", required=True, nargs="+", metavar="HOST", help="as ssh names them")
    add("--workers-per-host", type=int, default=1, metavar="N", help="(default: 1)")
    add("--threads-per-worker", type=int, metavar="N", help="(default: a share of the cores)")
    add("--memory-limit", default="auto", metavar="SIZE", help="of each worker (default: a share)")
    add("--python", default=sys.executable, help="on the hosts (default: the same path as here)")
    add("--ssh", default="ssh", metavar="COMMAND", help="such as 'ssh -i FILE'")
    add("command", nargs="+", help="after --, what you would give to dfs")
    return parser.parse_args()


def start_workers(
    host: str, cluster: LocalCluster, arguments: argparse.Namespace
) -> subprocess.Popen:
    workers = [
        *(arguments.python, "-m", "distributed.cli.dask_worker", cluster.scheduler_address),
        f"--nworkers={arguments.workers_per_host}",
        f"--nthreads={arguments.threads_per_worker or 0}",
        f"--memory-limit={arguments.memory_limit}",
        *("--death-timeout=60", "--no-dashboard", "--dashboard-address=127.0.0.1:0"),
    ]
    quietly = ["env", "DASK_LOGGING__DISTRIBUTED=warning"]
    address = shlex.join([arguments.python, "-c", FACING, arguments.listen])
    remote = (
        shlex.join([*quietly, "sh", "-c", WITH_KEY, "sh", *workers]) + f' --host="$({address})"'
    )
    session = subprocess.Popen(
        [*shlex.split(arguments.ssh), "-T", "--", host, remote],
        stdin=subprocess.PIPE,
        stdout=sys.stderr,  # standard output is for the result
        text=True,
    )
    with suppress(BrokenPipeError), session.stdin as stdin:  # a failed ssh is reported later
        stdin.write(cluster.security.tls_worker_cert + cluster.security.tls_worker_key)
    return session


def dismiss(client: Client, sessions: list[subprocess.Popen]) -> None:
    """A session ends with its workers. Those that are late find no scheduler, and end too."""
    client.retire_workers(list(client.nthreads()), close_workers=True)
    deadline = time.monotonic() + SECONDS_TO_LEAVE
    for session in sessions:
        with suppress(subprocess.TimeoutExpired):
            session.wait(deadline - time.monotonic())
        session.terminate()


def main() -> int:
    arguments = parse_arguments()
    with (
        LocalCluster(
            n_workers=0,
            host=arguments.listen,
            security=Security.temporary(),
            dashboard_address="127.0.0.1:8787",
        ) as cluster,
        Client(cluster) as client,
        ExitStack() as at_the_end,
    ):
        sessions = [start_workers(host, cluster, arguments) for host in arguments.hosts]
        at_the_end.callback(dismiss, client, sessions)
        while len(client.nthreads()) < len(sessions) * arguments.workers_per_host:
            for host, session in zip(arguments.hosts, sessions, strict=True):
                if session.poll() is not None:
                    sys.exit(f"The workers on {host} did not start. The reason is above.")
            time.sleep(0.2)
        print(f"The workers are up. Dashboard: {cluster.dashboard_link}", file=sys.stderr)
        return dfs.cli.main(arguments.command)


if __name__ == "__main__":
    sys.exit(main())
