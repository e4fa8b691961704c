import gzip
import json
import warnings
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import dask
import dask.array as da
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import linalg, sparse
from scipy.sparse.csgraph import connected_components

import dfs
from tests import planted
from tests.public import findings


@pytest.fixture(params=["G held", "one more pass"])
def widen(request):
    return np.asarray if request.param == "G held" else planted.widened


def test_correlations_are_numpys(widen, stored):
    X = planted.with_zeros(planted.factors(200, 12)) + planted.factors(200, 12)
    chunked = da.from_array(widen(X), chunks=(70, -1)).map_blocks(stored)
    result = dfs.VarianceSelector(3, selection="cover", scale="center").fit(chunked).result_
    r, picks, found = np.corrcoef(X.T), result.selected, result.diagnostics
    top = np.argsort(-result.scores)[:3]
    assert_allclose(found["redundancy"]["among_picks"], r[np.ix_(picks, picks)], atol=1e-3)
    assert_allclose(found["redundancy"]["among_top_scored"], r[np.ix_(top, top)], atol=1e-3)
    pairs = np.abs(r[np.triu_indices(12, 1)])
    assert_array_equal(found["correlation_histogram"], np.histogram(pairs, 50, (0, 1))[0])

    nearest = {column: picks[np.abs(r[column, picks]).argmax()] for column in range(12)}
    expected = {(p, c) for c, p in nearest.items() if c != p and abs(r[c, p]) >= 0.5}
    frame = result.stands_for()
    assert set(zip(frame["pick"], frame["column"], strict=True)) == expected != set()
    assert_allclose(frame["correlation"], r[frame["pick"], frame["column"]], atol=1e-3)


def test_a_pick_stands_for_its_planted_copies_closest_first():
    random = np.random.default_rng(0)
    sources = random.normal(size=(500, 2))
    copies = -sources[:, :1] + random.normal(size=(500, 14)) * 0.05 * 1.2 ** np.arange(14)
    result = dfs.MarkovSelector(2, keep=[0, 1]).fit(np.hstack([sources, copies])).result_
    assert result.diagnostics["stands_for"]["counts"] == [14, 0]
    assert list(result.stands_for()["column"]) == list(range(2, 12))
    assert "x2 (-1.00)" in result._repr_html_()


def test_chance_correlations_of_few_rows_stand_for_nothing():
    X = np.random.default_rng(0).normal(size=(20, 300))
    result = dfs.MarkovSelector(5, keep=range(5)).fit(X).result_
    assert (np.abs(np.corrcoef(X.T)[5:, :5]) > 0.5).sum() > 20
    assert len(result.stands_for()) <= 1


def test_the_graph_is_described_as_scipy_sees_it(everywhere):
    order = np.random.default_rng(0).permutation(60)
    parts = [planted.weights(35, density=0.02), planted.path(23).toarray(), np.zeros((2, 2))]
    A = sparse.csr_array(linalg.block_diag(*parts)[np.ix_(order, order)])
    X = da.from_array(planted.factors(60, 5), chunks=(13, -1))
    result = dfs.LaplacianSelector(2, graph=A).fit(X).result_
    graph = result.diagnostics["graph"]
    assert graph["connected_components"] == connected_components(A)[0] == 4
    assert (graph["component_sizes"], graph["isolated"]) == ([35, 23, 1, 1], 2)
    assert_allclose(graph["degree_deciles"], np.percentile(A.sum(axis=1), range(0, 101, 10)))
    assert_array_equal(graph["weight_histogram"], np.histogram(A.data, 50, (0, 1))[0])
    assert "2 of the 60 rows" in " ".join(findings(result))
    assert "2 groups" in " ".join(findings(result))


def test_the_embedding_is_a_sample_of_the_fitted_one(everywhere, shrink):
    shrink(EMBEDDED_ROWS=8)
    X = da.from_array(planted.clusters(13).X, chunks=(7, -1))  # so few rows save many round trips
    fitted = dfs.BalancedSpectralSelector(3, n_clusters=3, subspace=True).fit(X)
    sample = fitted.result_.diagnostics["embedding"]
    expected = np.asarray(fitted.embedding_)[sample["rows"], :2] * np.sqrt(13)
    assert len(sample["rows"]) == 8
    assert_allclose(sample["points"], expected, atol=1e-3)
    assert_array_equal(sample["clusters"], np.asarray(fitted.labels_)[sample["rows"]])


def test_only_picks_that_hardly_vary_are_called_so():
    random = np.random.default_rng(0)
    columns = {
        "rare flag": np.arange(1000) < 4,
        "rounding": 5 + 1e-13 * random.normal(size=1000),
        "common flag": np.arange(1000) % 5 == 0,
        "long tail": random.lognormal(0, 3, 1000),
        "normal": random.normal(size=1000),
    }
    result = dfs.MarkovSelector(5).fit(pd.DataFrame(columns).astype(float)).result_
    assert result.diagnostics["nearly_constant_picks"] == [0, 1]
    assert "rare flag, rounding" in " ".join(findings(result))


def test_constant_and_excluded_columns_are_not_called_isolated():
    X = np.column_stack([planted.factors(), np.ones(60)])
    (note,) = findings(dfs.MarkovSelector(3, exclude=[0]).fit(X).result_)
    assert "one value in every row tell nothing: x12" in note


def test_warnings_are_kept_even_when_they_are_filtered_out():
    selector = dfs.MarkovSelector(6, selection="threshold", max_redundancy=0.01, max_iter=1)
    with warnings.catch_warnings(action="ignore"):
        heard = selector.fit(planted.factors()).result_.diagnostics["warnings"]
    assert len(heard) == 2
    assert "did not converge" in heard[0]
    assert "max_redundancy=0.01" in heard[1]
    assert dfs.MarkovSelector(3).fit(planted.factors()).result_.diagnostics["warnings"] == []


@pytest.fixture
def web_server(tmp_path):
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        Thread(target=server.serve_forever, args=(0.01,)).start()
        yield f"127.0.0.1:{server.server_port}"
        server.shutdown()


def test_the_input_is_recorded_without_credentials(tmp_path, web_server, shrink):
    shrink(LISTED_FILES=2)
    names = ["a.csv.gz", "b.csv.gz", "c.csv.gz"]
    for name in names:
        (tmp_path / name).write_bytes(gzip.compress(b"a,b,y\n1,2,0\n3,5,1\n"))
    urls = [f"http://user:secret@{web_server}/{name}?signature=secret" for name in names]
    data = dfs.open_dataset(urls, labels="y", storage_options={"headers": {"token": "secret"}})
    diagnostics = dfs.VarianceSelector(1).fit(data).result_.diagnostics
    assert "secret" not in json.dumps(diagnostics)
    found = diagnostics["input"]
    assert found["paths"] == [f"http://{web_server}/{name}" for name in names[:2]]
    assert (found["files"], found["reading"]) == (3, {"format": "csv", "labels": ["y"]})


@pytest.mark.parametrize(("n_columns", "compared"), [(2100, 2000), (4100, 256), (33_000, 254)])
def test_a_long_selection_has_only_its_first_picks_compared(n_columns, compared):
    X = planted.factors(30, n_columns)
    result = (
        dfs.VarianceSelector(compared + 20, selection="threshold", max_redundancy=1).fit(X).result_
    )
    assert len(result.diagnostics["stands_for"]["counts"]) == compared
    assert np.shape(result.diagnostics["redundancy"]["among_picks"]) == (40, 40)
    assert set(result.selected).isdisjoint(result.stands_for()["column"])


@pytest.mark.parametrize(("selection", "passes"), [("cover", 1), ("top", 2)])
def test_only_a_fit_without_g_reads_again_and_its_plan_says_so(selection, passes):
    reads = []

    def noted(block):
        reads.append(len(block))
        return block

    X = da.from_array(planted.factors(), chunks=(20, -1)).map_blocks(noted, meta=np.empty((0, 0)))
    selector = dfs.VarianceSelector(3, selection=selection)
    assert selector.plan(X).to_frame()["passes"].sum() == passes
    with dask.config.set(scheduler="threads"):
        selector.fit(X)
    assert sum(reads) == 60 * passes
