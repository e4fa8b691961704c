"""AnnData, DataArrays and frames with text, in `fit`, `transform` and the building blocks."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import sparse
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import dfs
from tests import planted
from tests.io.formats import annotated, frame_of, names_of

X = planted.documents(60, 12).X.toarray()
SELECTORS = [
    getattr(dfs, name) for name in dfs.__all__ if name.endswith("Selector") and name != "Selector"
]


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_matrix, sparse.csc_matrix])
def test_anndata_in_gives_anndata_out(convert):
    adata = annotated(convert(X))
    selector = dfs.MarkovSelector(4).fit(adata)
    np.testing.assert_array_equal(selector.selected_, dfs.MarkovSelector(4).fit(adata.X).selected_)
    smaller = selector.transform(adata)
    assert smaller.var_names.tolist() == selector.get_feature_names_out().tolist()
    assert not smaller.is_view
    pd.testing.assert_frame_equal(smaller.obs, adata.obs)
    np.testing.assert_allclose(dfs.correlation(adata), np.corrcoef(X.T), atol=1e-12)


def test_a_data_array_keeps_its_dimensions():
    array = xr.DataArray(X.T, dims=("gene", "cell"), coords={"gene": names_of(X)})
    selector = dfs.MarkovSelector(4)
    xr.testing.assert_identical(selector.fit_transform(array), array[selector.get_support()])
    np.testing.assert_array_equal(selector.selected_, dfs.MarkovSelector(4).fit(X).selected_)
    np.testing.assert_allclose(dfs.correlation(array), np.corrcoef(X.T), atol=1e-12)
    xr.testing.assert_identical(selector.transform(array[::-1]), selector.transform(array))


def test_a_masked_value_is_missing_and_stays_masked():
    masked = np.ma.masked_array(X, np.eye(*X.shape, dtype=bool))
    with pytest.raises(dfs.InputError, match="NaN"):
        dfs.correlation(masked)
    selector = dfs.MarkovSelector(4).fit(X)
    kept = selector.transform(masked).mask
    np.testing.assert_array_equal(kept, masked.mask[:, selector.get_support()])


def test_a_pipeline_names_its_output_though_a_column_was_set_aside():
    frame = frame_of(X).assign(note="text")
    pipeline = make_pipeline(
        FunctionTransformer(feature_names_out="one-to-one"), dfs.MarkovSelector(4)
    )
    with pytest.warns(dfs.SelectionWarning, match="'note'"):
        smaller = pipeline.fit_transform(frame)
    assert pipeline.get_feature_names_out().tolist() == smaller.columns.tolist()


def test_a_notebook_shows_a_dataset_with_its_names_as_typed(tmp_path):
    path = tmp_path / "<i>.csv"
    path.write_text("Title\n<b>x</b>,温度,<script>\n1,2,a\n3,4,b\n", encoding="utf-8")
    html = dfs.open_dataset(path)._repr_html_()
    for part in (
        "2 rows × 2 columns",
        "&lt;b&gt;x&lt;/b&gt;, 温度",
        "&lt;script&gt; (text)",
        "title",
    ):
        assert part in html
    assert not any(tag in html for tag in ("<i>", "<b>x", "<script>"))
    assert "4 stored values (25%)" in dfs.open_dataset(sparse.eye_array(4))._repr_html_()


@pytest.mark.parametrize("selector", SELECTORS)
@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
def test_mean_filling_equals_a_fit_on_filled_values(selector, convert, tmp_path):
    holed = np.where(np.random.default_rng(1).random(X.shape) < 0.05, np.nan, X)
    filled = np.where(np.isnan(holed), np.nanmean(holed, axis=0), holed)
    store = dfs.convert(convert(holed), tmp_path / "holed.zarr")
    classes = np.arange(len(X)) % 3
    found = selector(4, nan_policy="mean").fit(store, classes)
    expected = selector(4).fit(convert(filled), classes)
    np.testing.assert_array_equal(found.selected_, expected.selected_)
    np.testing.assert_allclose(found.scores_, expected.scores_, atol=1e-5)
    assert found.result_.diagnostics["filled_values"] == np.isnan(holed).sum()
