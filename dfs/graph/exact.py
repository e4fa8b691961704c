"""Exact neighbour search: each pair of row blocks meets once, and both sides gain."""

from dfs.blocks.exchange import visit_pairs
from dfs.blocks.layout import Layout
from dfs.blocks.rows import RowBlocks
from dfs.blocks.settings import current_resources
from dfs.blocks.tasks import Part, call, shared
from dfs.graph.found import Found
from dfs.kernels.search import Wanted, search_pair
from dfs.moments.scaled import Scaled


def exact_search(data: Scaled, points: RowBlocks, wanted: Wanted) -> Found:
    """Read X once if the workers have room for it, and else a few blocks at a time."""
    resources = current_resources()
    # Every worker ends up with a copy of most blocks.
    fits = data.survey.tally.nbytes_read <= resources.room / resources.workers
    blocks = (points.hold() if fits else points.as_tasks()).parts
    request = shared(wanted) if points.is_lazy else wanted

    def visit(i: int, j: int) -> Part:
        return call(search_pair, request, *(blocks[index] for index in sorted({i, j})))

    edges = points.with_parts(visit_pairs(len(blocks), visit))
    return Found(edges, Layout.natural(edges), {"search": "exact"})
