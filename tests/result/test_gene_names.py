"""A fit whose names come from a column of var finds its genes again, and never the wrong one."""

import anndata
import numpy as np
import pytest

import dfs
from tests.atlas import IDS, atlas

MARKERS = ["CD3E", "MARCH1", "TBCE_ENSG00002", "TBCE_ENSG00003"]


def fitted(adata, count=4, key=None, **options):
    data = dfs.open_dataset(adata, names="symbol", key=key)
    return dfs.SeparationSelector(count, **options).fit(data, "type")


@pytest.fixture(scope="module")
def selector():
    return fitted(atlas(), 5, keep=IDS[4])


def by_symbol(adata):
    adata.var = adata.var.assign(gene_ids=adata.var_names).astype(str).set_index("symbol")
    adata.var_names = anndata.utils.make_index_unique(adata.var_names.rename(None))
    return adata


def test_names_are_distinct_and_ids_are_saved(selector, tmp_path):
    selector.result_.save(tmp_path / "run")
    explained = dfs.load_result(tmp_path / "run").explain()
    assert explained.index[:5].tolist() == [*MARKERS, IDS[4]]
    assert explained["id"].tolist() == IDS
    with pytest.raises(dfs.InputError, match="It has: symbol"):
        dfs.open_dataset(atlas(), names="symbols")


@pytest.mark.parametrize("indexed", [lambda adata: adata, by_symbol])
def test_reordered_genes_are_found_by_their_ids(selector, indexed, tmp_path):
    new = indexed(atlas(1)[:, ::-1].copy())
    assert (selector.result_.predict(new) == new.obs["type"]).mean() > 0.95
    assert (atlas(1).X[:, :5] != selector.transform(new).X).nnz == 0
    dfs.apply(selector, new, tmp_path / "panel.h5ad")
    panel = anndata.read_h5ad(tmp_path / "panel.h5ad")
    assert panel.var_names.tolist() == new.var_names[-5:].tolist()
    selector.result_.annotate(panel)
    assert panel.var["dfs_selected"].all()
    assert (panel.obs["dfs_group"].astype(str) == selector.result_.predict(new)).all()


def test_apply_keeps_the_index_and_convert_stores_the_names(selector, tmp_path):
    data = dfs.open_dataset(atlas(), names="symbol")
    assert dfs.apply(selector, data, tmp_path / "panel.h5ad").feature_names.tolist() == IDS[:5]
    store = dfs.convert(data, tmp_path / "all.zarr")
    assert (store.feature_names[:4].tolist(), store.var["id"].tolist()) == (MARKERS, IDS)


def test_symbols_alone_find_only_the_genes_that_they_tell_apart(selector):
    new = by_symbol(atlas(1)[:, ::-1].copy())
    del new.var["gene_ids"]
    with pytest.raises(dfs.InputError, match=r"lacks 3 of the 5 picks.*TBCE_ENSG00002"):
        selector.result_.predict(new)
    plain = fitted(atlas(), 2, keep=MARKERS[:2])
    assert (atlas(1).X[:, :2] != plain.transform(new).X).nnz == 0


def test_a_namesake_does_not_stand_in_for_an_absent_gene():
    selector = fitted(atlas()[:, np.arange(30) != 3].copy(), 3, keep="TBCE")
    with pytest.raises(dfs.InputError, match="lacks 1 of the 3 picks: 'TBCE'"):
        selector.transform(atlas()[:, np.arange(30) != 2].copy())


def test_row_numbers_are_no_ids():
    old, new = atlas(), atlas()[:, ::-1].copy()
    old.var_names = new.var_names = list(map(str, range(30)))
    selector = fitted(old, 2, keep=MARKERS[:2])
    for data in (old, new):
        assert (old.X[:, :2] != selector.transform(data).X).nnz == 0


@pytest.mark.parametrize("place", ["counts", "raw", "own", None])
def test_annotate_finds_the_raw_counts(selector, place, tmp_path):
    adata = atlas(1)
    expected = selector.result_.predict(adata)
    if place == "raw":
        adata.raw = adata.copy()
    elif place:
        adata.layers[place] = adata.X.copy()
    adata.X = adata.X * 7.3
    if place is None:
        with pytest.warns(dfs.SelectionWarning, match="was not written. The fit had raw counts"):
            selector.result_.annotate(adata)
        assert "dfs_group" not in adata.obs
    else:
        result = fitted(adata, key="own").result_ if place == "own" else selector.result_
        result.annotate(adata)
        adata.write_h5ad(tmp_path / "a.h5ad")
        groups = anndata.read_h5ad(tmp_path / "a.h5ad").obs["dfs_group"]
        assert groups.cat.categories.tolist() == ["B", "NK", "T", "mono"]
        assert (groups.astype(str) == expected).mean() > 0.99
    assert adata.var["dfs_selected"].iloc[:3].all()


def test_a_result_without_a_verdict_annotates_only_var(selector):
    selector.result_.reselect(2).annotate(adata := atlas())
    assert (adata.var["dfs_selected"].sum(), "dfs_group" in adata.obs) == (2, False)
