"""The gate before any data is read."""

from dfs.blocks.job import job
from dfs.blocks.running import await_first_worker
from dfs.blocks.settings import current_resources
from dfs.blocks.vetting import Place
from dfs.errors import TooLargeError
from dfs.plan.memory import Costing, obstacle
from dfs.plan.shape import Shape
from dfs.source.matrix import Matrix


def admit(matrix: Matrix, costing: Costing) -> None:
    """Refuse a job that cannot fit, and tell the running job which files its workers need."""
    if matrix.blocks.is_lazy:
        if (origin := matrix.origin) is not None:
            with job() as running:
                running.needs([Place("input", url, origin.storage_options) for url in origin.urls])
        await_first_worker()
    if refusal := obstacle(Shape.of(matrix, current_resources()), costing):
        raise TooLargeError(refusal)
