"""The on-disk format of a graph: one archive for each row block."""

import numpy as np
from scipy import sparse

from dfs.blocks.folder import Archive, Folder, Location
from dfs.blocks.layout import Layout
from dfs.blocks.rows import RowBlocks
from dfs.blocks.settings import gather_limit
from dfs.blocks.sparse import SparseRows
from dfs.blocks.tasks import Recipe, evaluate
from dfs.graph.adjacency import Adjacency
from dfs.records import Array, Block

FORMAT_VERSION = 1


def graph_folder(path: Location) -> Folder:
    return Folder.at(path, "graph", FORMAT_VERSION)


def save_graph(graph: Adjacency, path: Location, overwrite: bool) -> None:
    weights, layout = graph.weights, graph.layout
    folder = graph_folder(path)
    folder.check_writable(overwrite)
    archives = weights.in_full().map(_write_block, layout.rows, folder).collect()
    content = {
        "bounds": weights.blocks.bounds.tolist(),
        "nnz": weights.nnz,
        "shuffled": layout.shuffled,
        "symmetric": graph.symmetric,
        "diagnostics": graph.facts,
    }
    folder.commit(content, archives)


def load_graph(path: Location) -> Adjacency:
    folder = graph_folder(path)
    content, archives = folder.open()
    bounds = np.array(content["bounds"])
    parts = [Recipe(_read_block, (folder, archive, bounds[-1])) for archive in archives]
    if 12 * content["nnz"] < gather_limit():  # then the workers need not reach the folder
        blocks, rows = zip(*map(evaluate, parts), strict=True)
        matrix = RowBlocks.of(sparse.vstack(blocks, format="csr"))
        order = RowBlocks.of(np.concatenate(rows))
    else:
        matrix, order = RowBlocks(parts, bounds).as_tasks().unzip(2)
    layout = Layout(order.hold(), content["shuffled"])
    return Adjacency(SparseRows.of(matrix), layout, content["symmetric"], content["diagnostics"])


def _write_block(block: Block, rows: Array, folder: Folder) -> Archive:
    arrays = {"data": block.data, "indices": block.indices, "indptr": block.indptr, "rows": rows}
    return folder.write_arrays(arrays)


def _read_block(folder: Folder, archive: Archive, n: int) -> tuple[Block, Array]:
    arrays = folder.read_arrays(archive)
    entries = arrays["data"], arrays["indices"], arrays["indptr"]
    block = sparse.csr_array(entries, shape=(len(arrays["rows"]), n))
    block.check_format()
    return block, arrays["rows"]
