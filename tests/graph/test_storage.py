import json
from pathlib import Path

import dask
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import dfs
from tests import planted
from tests.oracles import spectra


@pytest.mark.parametrize("search", ["exact", "approximate"])
def test_a_saved_graph_reads_back_equal_in_either_placement(everywhere, tmp_path, search):
    graph = dfs.sample_graph(planted.factors(600, 4), neighbors=search)
    graph.save(tmp_path)
    for limit in (0, "1GiB"):
        with dask.config.set({"dfs.gather-limit": limit}):
            loaded = dfs.Graph.load(tmp_path)
            assert not (loaded.to_scipy() != graph.to_scipy()).nnz
            assert loaded.diagnostics == graph.diagnostics


def test_a_directed_graph_stays_directed(placement, tmp_path):
    A = planted.weights(directed=True)
    dfs.Graph.from_scipy(A).save(tmp_path)
    loaded = dfs.Graph.load(tmp_path)
    assert_allclose(dfs.stationary_distribution(loaded), spectra.stationary(A), atol=1e-8)
    with pytest.raises(dfs.InputError, match="asymmetric"):
        dfs.spectral_embedding(loaded, 2)


def test_a_loaded_graph_can_replace_its_own_files(placement, tmp_path):
    dfs.Graph.from_scipy(planted.path(9)).save(tmp_path)
    loaded = dfs.Graph.load(tmp_path)
    loaded.save(tmp_path, overwrite=True)
    assert loaded.to_scipy().nnz == dfs.Graph.load(tmp_path).nnz == 16


def test_format_version_1_is_still_read(placement):
    folder = Path(__file__).parents[1] / "fixtures" / "graph-v1"
    assert json.loads((folder / "dfs.json").read_text())["version"] == 1
    steps = np.diag([1.0, 2, 3], k=1)
    assert_array_equal(dfs.Graph.load(folder).to_scipy().toarray(), steps + steps.T)
