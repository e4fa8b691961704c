"""Schedulers, workers and clients in processes that a test may kill."""

import asyncio
import multiprocessing
import time

import dask
from distributed import Client, Scheduler, Worker

from tests.cluster.faults import signal_after

# A fresh interpreter takes seconds to import the libraries, and the tests start dozens.
FORKS = multiprocessing.get_context("forkserver")
FORKS.set_forkserver_preload(["tests.cluster.warm"])
PATIENCE_SECONDS = 120
SERVER_SETTINGS = {
    "distributed.comm.timeouts.connect": "5s",  # for so long, a peer keeps calling a dead worker
    "distributed.worker.profile.enabled": False,
}


def eventually(condition):
    """Wait for what another process does in its own time."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not (outcome := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.05)
    return outcome


class Processes:
    """Each process first calls `setup`, which can make it differ from the others."""

    def __init__(self):
        self.started = []

    def call(self, function, *arguments, setup=bool):
        """The process, and a pipe that brings what the function sends down its first argument."""
        replies, sender = FORKS.Pipe(duplex=False)
        process = FORKS.Process(target=_run, args=(setup, function, sender, *arguments))
        process.start()
        sender.close()
        self.started.append(process)
        return process, replies

    def scheduler(self, host="127.0.0.1", setup=bool):
        options = {"host": host, "port": 0, "dashboard": False}
        return self._server(Scheduler, options, setup)

    def worker(self, scheduler, host="127.0.0.1", setup=bool, memory_limit="2GB"):
        options = {"host": host, "nthreads": 1, "memory_limit": memory_limit}
        return self._server(Worker, {"scheduler_ip": scheduler.address, **options}, setup)

    def end(self):
        for process in self.started:
            kill(process)

    def _server(self, kind, options, setup):
        process, replies = self.call(_serve, kind, options, setup=setup)
        with replies:
            process.address = replies.recv()
        return process


class Site:
    """A scheduler on the loopback interface, its workers, and a client that is Dask's default."""

    def __init__(self, processes, setup=bool):
        self.processes, self.workers = processes, []
        self.scheduler = processes.scheduler(setup=setup)
        self.client = Client(self.scheduler.address)

    def add_worker(self, **options):
        self.workers.append(self.processes.worker(self.scheduler, **options))
        return self.workers[-1]

    def living(self):
        return [worker for worker in self.workers if worker.is_alive()]

    def replace_fullest_worker(self, after_tasks=0):
        self.add_worker()
        signal_after(self.client, after_tasks)

    def leftovers(self):
        """The plugins, datasets and event topics on the scheduler, and the workers' plugins."""

        def on_scheduler(dask_scheduler):
            kept = dask_scheduler.plugins, dask_scheduler.worker_plugins
            return [set(each) for each in (*kept, dask_scheduler.get_events())]

        on_workers = self.client.run(lambda dask_worker: set(dask_worker.plugins))
        return self.client.run_on_scheduler(on_scheduler), self.client.list_datasets(), on_workers

    def tasks(self):
        """How many the scheduler knows of."""
        return self.client.run_on_scheduler(lambda dask_scheduler: len(dask_scheduler.tasks))

    def stored(self):
        """The keys of the values on the workers."""
        held = self.client.run(lambda dask_worker: list(dask_worker.data))
        return {key for keys in held.values() for key in keys}

    def is_idle(self):
        return not self.tasks() and not self.stored()


def kill(process):
    process.kill()
    process.join()


def _run(setup, function, sender, *arguments):
    setup()
    function(sender, *arguments)


def _serve(sender, kind, options):
    async def serve():
        async with kind(dashboard_address=f"{options['host']}:0", **options) as server:
            sender.send(server.address)
            await server.finished()

    with dask.config.set(SERVER_SETTINGS):
        asyncio.run(serve())
