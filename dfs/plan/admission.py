"""The gate before any data is read."""

from dfs.blocks.folder import absolute
from dfs.blocks.job import job
from dfs.blocks.running import await_first_worker
from dfs.blocks.settings import current_resources, work_dir
from dfs.blocks.vetting import Place
from dfs.errors import InputError, TooLargeError
from dfs.moments.identity import reads_files
from dfs.plan.memory import Costing, obstacle
from dfs.plan.shape import Shape
from dfs.source.files import redacted
from dfs.source.matrix import Matrix
from dfs.source.origin import Origin


def admit(matrix: Matrix, costing: Costing) -> None:
    """Refuse a job that cannot fit, and tell the running job which files its workers need."""
    if (origin := matrix.origin) is not None:
        _check_apart(origin)
        if reads_files(matrix):
            places = [
                Place(f"input {redacted(url)}", url, origin.storage_options) for url in origin.urls
            ]
            with job() as running:
                running.needs(places)
    if matrix.blocks.is_lazy:
        await_first_worker()
    if refusal := obstacle(Shape.of(matrix, current_resources()), costing):
        raise TooLargeError(refusal)
    if work_dir():
        with job() as running:
            running.lease()


def _check_apart(origin: Origin) -> None:
    """Checkpoints inside the input would change it, and so never match it again."""
    folder = work_dir()
    if folder and any(f"{absolute(folder)}/".startswith(f"{url}/") for url in origin.urls):
        raise InputError(f"The work directory {folder} is inside the input. Move it out.")
