import anndata
import numpy as np
import pandas as pd
import pytest
import scanpy as sc
from numpy.testing import assert_allclose, assert_array_equal

import dfs
from tests import planted
from tests.io.formats import annotated, write_anndata

X = planted.factors(30, 8)


@pytest.fixture(scope="module")
def result():
    return dfs.MarkovSelector(3, keep=["c1", 4]).fit(annotated(X)).result_


def test_annotations_land_in_var_and_survive_saving(result, tmp_path):
    result.annotate(adata := annotated(X))
    saved = anndata.read_h5ad(write_anndata(adata, tmp_path / "a.h5ad"))
    assert_array_equal(saved.var["dfs_score"], result.scores)
    assert_array_equal(saved.var["dfs_rank"], result.ranking, strict=True)
    assert_array_equal(saved[:, saved.var["dfs_selected"]].X, X[:, np.sort(result.selected)])
    assert saved.uns["dfs"]["params"]["n_features_to_select"] == 3
    assert "highly_variable" not in saved.var


def test_genes_are_matched_by_name_among_others(result, tmp_path):
    adata = annotated(X[:, :5])
    adata.var_names = ["new", *result.names[::-1], result.feature_names[result.ranking.argmax()]]
    result.annotate(adata, "panel")
    saved = anndata.read_h5ad(write_anndata(adata, tmp_path / "a.h5ad"))
    assert_array_equal(saved.var["panel_rank"], [np.nan, 3, 2, 1, 8])
    assert saved.var["panel_selected"].tolist() == [False, True, True, True, False]


def test_scanpy_takes_its_components_from_the_picks(result):
    adata = annotated(X)[:, ::-1].copy()
    adata.var["highly_variable"] = True
    result.annotate(adata, highly_variable=True)
    sc.pp.pca(adata, n_comps=2)
    assert set(adata.var_names[adata.varm["PCs"].any(axis=1)]) == set(result.names)
    variances = np.linalg.eigvalsh(np.cov(X[:, result.selected].T))[::-1]
    assert_allclose(adata.uns["pca"]["variance"], variances[:2], rtol=1e-4)


def test_a_missing_pick_is_named_and_nothing_changes(result):
    adata = annotated(X)[:, 2:].copy()
    with pytest.raises(dfs.InputError, match=r"of the 3 picks: c1\b"):
        result.annotate(adata, highly_variable=True)
    assert (list(adata.var), dict(adata.uns)) == (["length"], {})
    with pytest.raises(dfs.InputError, match="takes an AnnData object; got str"):
        result.annotate("cells.h5ad")


def test_a_repeated_name_is_found_once_anndata_has_made_it_unique():
    names = ["a", "b", "a", "c"]
    data = dfs.open_dataset(pd.DataFrame(X[:, :4], columns=names))
    adata = annotated(X[:, :4])
    adata.var_names = anndata.utils.make_index_unique(pd.Index(names))
    dfs.MarkovSelector(1, keep=[2]).fit(data).result_.annotate(adata)
    assert adata.var["dfs_selected"].tolist() == [False, False, True, False]


def test_a_fit_without_names_goes_by_position():
    selector = dfs.MarkovSelector(3).fit(X)
    selector.result_.annotate(adata := annotated(X))
    assert_array_equal(adata.var["dfs_selected"], selector.get_support())
    with pytest.raises(dfs.InputError, match="lacks 3 of the 3 picks"):
        selector.result_.annotate(annotated(X[:, :7]))


def test_names_like_the_default_ones_are_matched_too():
    values = np.random.default_rng(0).normal(size=(20, 3)) * [9, 1, 1]
    result = dfs.VarianceSelector(1).fit(values).result_
    turned = anndata.AnnData(values[:, ::-1].copy(), var={"var_names": ["x2", "x1", "x0"]})
    result.annotate(turned)
    assert turned.var.dfs_selected.tolist() == [False, False, True]
