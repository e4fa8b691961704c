"""Run one dfs command on workers that SLURM starts, and that end with it.

    python deploy/on_slurm.py --interface ib0 --jobs 4 --cores 8 --memory 32GB -- select data.zarr

The scheduler runs here. All traffic is TLS, under a key that is made for this one run. The nodes
read the key from the current folder, and write their logs there; its path must have no spaces.

It needs `pip install cryptography dask-jobqueue`. If the login node may not run a scheduler, put
the command in a batch job. Work starts with the first job. Jobs that reach their wall time are not
replaced: interrupt the command and run it again, and with --work-dir it resumes.
"""

import argparse
import os
import subprocess
import sys

from dask_jobqueue import SLURMCluster
from distributed import Client

import dfs.cli


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__.splitlines()[0],
        epilog="Other settings come from jobqueue.slurm in Dask's configuration.",
    )
    add = parser.add_argument
    add("--interface", required=True, metavar="NAME", help="the network to listen on, such as ib0")
    add("--jobs", required=True, type=int, metavar="N", help="how many to submit")
    add("--cores", required=True, type=int, metavar="N", help="of each job")
    add("--memory", required=True, metavar="SIZE", help="of each job, such as 32GB")
    add("--walltime", metavar="HH:MM:SS", help="of each job (default: 00:30:00)")
    add("--partition", metavar="NAME")
    add("--account", metavar="NAME")
    add("command", nargs="+", help="after --, what you would give to dfs")
    return parser.parse_args()


def main() -> int:
    arguments = parse_arguments()
    with (
        SLURMCluster(
            job_name="dfs",
            cores=arguments.cores,
            memory=arguments.memory,
            walltime=arguments.walltime,
            queue=arguments.partition,
            account=arguments.account,
            interface=arguments.interface,
            security=True,
            shared_temp_directory=os.getcwd(),
            scheduler_options={"dashboard_address": "127.0.0.1:8787"},
            worker_extra_args=["--no-dashboard", "--dashboard-address=127.0.0.1:0"],
        ) as cluster,
        Client(cluster) as client,
    ):
        # Dask would only log a refusal, and then wait for ever.
        trial = subprocess.run(["sbatch", "--test-only"], input=cluster.job_script(), text=True)
        if trial.returncode:
            return 2
        cluster.scale(jobs=arguments.jobs)
        print(
            "Waiting for the first job to start: see squeue, and the logs slurm-*.out. "
            f"Dashboard: {cluster.dashboard_link}",
            file=sys.stderr,
        )
        client.wait_for_workers(1)
        return dfs.cli.main(arguments.command)


if __name__ == "__main__":
    sys.exit(main())
