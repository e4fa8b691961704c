"""Selections that outlive the command that submitted them.

A job is one Dask task, which `fire_and_forget` keeps alive. It runs the command in a process beside
its worker, as a client of the same cluster. The scheduler knows whether the job lives and its
stage. A record in the output folder names the task, and keeps why it ended.

`submitting` checks and submits, `task` and `process` run, and `watching` reports and cancels.
"""
