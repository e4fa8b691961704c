"""All of the Dask plumbing: tasks, row-block matrices, exchanges and saved folders."""
