"""Dense and compressed sparse arrays, and the files that hold little else."""
