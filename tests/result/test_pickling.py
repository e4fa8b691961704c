"""A pickle holds the stored form, and a result's state is not in its diagnostics."""

import io
import pickle

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

import dfs
from tests import planted

X, LABELS, _ = planted.clusters()


class Noting(pickle.Unpickler):
    def find_class(self, module, name):
        self.names.add(f"{module}.{name}")
        return super().find_class(module, name)


@pytest.mark.parametrize(
    "selector",
    [
        dfs.BalancedSpectralSelector(4, n_clusters=3),
        dfs.LaplacianSelector(4, neighbors="landmarks"),
        dfs.SeparationSelector(4, n_clusters=3),
        dfs.MarkovSelector(4, selection="threshold", max_redundancy=0.9),
    ],
    ids=lambda it: type(it).__name__,
)
def test_a_pickle_names_no_class_of_the_package(selector, placement):
    reader = Noting(io.BytesIO(pickle.dumps(selector.fit(X))))
    reader.names = set()
    loaded = reader.load()
    assert {name for name in reader.names if "dfs" in name} == {"dfs.pickles.new_instance"}
    assert type(loaded) is type(selector)
    assert loaded.result_.to_json() == selector.result_.to_json()
    assert_frame_equal(loaded.result_.reselect(6).explain(), selector.result_.reselect(6).explain())
    weights = (it.graph_.to_scipy().toarray() for it in (loaded, selector))
    np.testing.assert_allclose(*weights, rtol=1e-12)


def test_a_pickle_of_a_newer_format_is_refused():
    new, arguments, state = dfs.VarianceSelector(2).fit(X).result_.__reduce__()
    with pytest.raises(dfs.FormatError, match="Upgrade dfs"):
        new(*arguments).__setstate__(state | {"version": 99})


def test_clearing_the_diagnostics_changes_nothing_else(tmp_path):
    table = pd.DataFrame({"a": X[:, 0], "city": np.array(["x", "y", "z"])[LABELS]})
    fitted = dfs.VarianceSelector(1, keep="city").fit(dfs.open_dataset(table, as_features="city"))
    fitted.result_.diagnostics["expanded"]["city"].clear()
    fitted.result_.diagnostics.clear()
    assert list(fitted.transform(table)) == ["city=x", "city=y", "city=z"]
    fitted.result_.save(tmp_path / "run")
    assert dfs.load_result(tmp_path / "run").diagnostics["expanded"] == {"city": ["x", "y", "z"]}
