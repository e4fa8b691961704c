#!/bin/sh
# A cluster that lasts until its wall time, for jobs that go on after you log out. It takes the
# network to listen on, and the file in which it writes its address. From a shared folder:
#     deploy/make-key.sh ~/cluster-key
#     export DASK_CONFIG=~/cluster-key/dask.yaml    # in every shell
#     sbatch deploy/cluster.sbatch ib0 scheduler.json
# Once squeue shows that it runs:
#     dfs select data.zarr -k 50 --scheduler-file scheduler.json --detach --out run --work-dir work
#     dfs status run --wait
# Give the nodes back with scancel. If the wall time ends first, the job is lost: start another
# cluster and submit it again, and it resumes.
#SBATCH --job-name=dfs --ntasks=4 --cpus-per-task=2 --mem-per-cpu=4G --time=08:00:00
set -eu
: "${DASK_CONFIG:?must name the dask.yaml of make-key.sh, since an open port runs any code}"

rm -f -- "$2" # or the workers would call an earlier scheduler
dask scheduler --interface "$1" --port 0 --scheduler-file "$2" --dashboard-address 127.0.0.1:0 &

# The other half of a task's memory is for the scheduler, and for the process of a job.
srun --cpus-per-task "$SLURM_CPUS_PER_TASK" \
    dask worker --interface "$1" --scheduler-file "$2" --nthreads "$SLURM_CPUS_PER_TASK" \
    --memory-limit "$((SLURM_MEM_PER_CPU * SLURM_CPUS_PER_TASK / 2))MiB" \
    --no-dashboard --dashboard-address 127.0.0.1:0
