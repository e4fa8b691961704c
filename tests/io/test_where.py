"""Taking some rows by their labels."""

import shlex

import anndata
import dask
import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import dfs
from dfs.cli import main
from dfs.report import repeat
from tests import planted
from tests.io.formats import annotated, frame_of, values_of, write_anndata

X = planted.documents(60, 12).X.toarray()
ROWS = np.arange(60)
OBS = pd.DataFrame(
    {
        "tissue": np.where(ROWS < 30, "lung", "liver"),
        "donor": ROWS % 4,
        "cell type": np.array(["T", "T, naive", None])[ROWS % 3],
        "dose": np.float32([0.1, 0.2, np.nan, 1, 1])[ROWS % 5],
        "is_doublet": ROWS % 7 == 0,
    }
)


@pytest.fixture
def atlas(tmp_path):
    adata = annotated(sparse.csr_matrix(X))
    adata.obs = OBS.set_axis(adata.obs_names)
    adata.obsm["place"] = X[:, :2]
    return write_anndata(adata, tmp_path / "atlas.h5ad")


@pytest.mark.parametrize(
    ("conditions", "mask"),
    [
        ({"tissue": "lung", "donor": [1, 2]}, (ROWS < 30) & OBS.donor.isin([1, 2])),
        ({"donor": "3"}, OBS.donor == 3),
        ({"donor": np.array([0.0, 1.0])}, OBS.donor < 2),
        ({"cell type": None}, ROWS % 3 == 2),
        ({"dose": [0.1, np.nan, 1]}, ROWS % 5 != 1),
        ({"is_doublet": False}, ~OBS.is_doublet),
        ({"is_doublet": "true"}, OBS.is_doublet),
    ],
)
def test_where_takes_the_rows_that_pandas_would(conditions, mask, atlas):
    table = pd.concat([frame_of(X), OBS], axis=1)
    for data in (dfs.open_dataset(atlas), dfs.open_dataset(table, labels=list(OBS))):
        part = data.where(**conditions)
        np.testing.assert_array_equal(values_of(part), X[mask])
        np.testing.assert_array_equal(part.labels("dose"), OBS.dose[mask])
        assert part.feature_names.tolist() == data.feature_names.tolist()
        assert part.label_names == data.label_names


def test_blocks_without_such_a_row_are_never_read(tmp_path):
    with dask.config.set({"dfs.block-size": 500}):
        dfs.convert(
            dfs.open_dataset(frame_of(X).assign(label=OBS.tissue), labels="label"), tmp_path
        )
        data = dfs.open_dataset(tmp_path)
    (tmp_path / "X/c/0/0").unlink()
    np.testing.assert_array_equal(data.where(label="liver").X, X[30:])
    lung = data.where(label="lung")
    with pytest.raises(dfs.InputError, match="missing"):
        lung.X.compute()


def test_a_fit_on_workers_and_its_output_have_only_those_rows(atlas, client, tmp_path):
    part = dfs.open_dataset(atlas).where(tissue="liver").where(donor=[0, 1])
    mask = (ROWS >= 30) & (ROWS % 4 < 2)
    selector = dfs.FisherSelector(4).fit(part, "donor")
    expected = dfs.FisherSelector(4).fit(sparse.csr_array(X[mask]), OBS.donor[mask])
    np.testing.assert_allclose(selector.scores_, expected.scores_)
    dfs.apply(selector, part, tmp_path / "panel.zarr")
    panel = anndata.read_zarr(tmp_path / "panel.zarr")
    assert panel.obs_names.tolist() == [f"cell{row}" for row in ROWS[mask]]
    np.testing.assert_array_equal(panel.obsm["place"], X[mask, :2])


def test_other_rows_of_the_same_file_do_not_resume_a_checkpoint(atlas, work_dir):
    def resumed(data):
        return "graph" in dfs.MarkovSelector(3).fit(data).result_.diagnostics["resumed"]

    data, backed = dfs.open_dataset(atlas), anndata.read_h5ad(atlas, backed="r")
    for part in (data.where(tissue="lung"), data.where(tissue="liver"), backed[:30], backed[30:]):
        assert not resumed(part)
    assert resumed(data.where(tissue="lung"))
    backed.obs["tissue"] = backed.obs["tissue"].to_numpy()[::-1]
    assert not resumed(dfs.open_dataset(backed).where(tissue="lung"))


def test_the_report_repeats_the_conditions(atlas, tmp_path):
    part = dfs.open_dataset(atlas).where(donor=[0, 1, 2], **{"cell type": ["T, naive", None]})
    result = dfs.MarkovSelector(3).fit(part.where(donor=[1, 2])).result_
    result.save(tmp_path / "first")
    result = dfs.load_result(tmp_path / "first")
    script = {}
    exec(repeat.python(result), script)
    np.testing.assert_array_equal(script["selector"].scores_, result.scores)
    assert not main([*shlex.split(repeat.command(result))[1:], "--out", str(tmp_path / "again")])
    np.testing.assert_allclose(dfs.load_result(tmp_path / "again").scores, result.scores)

    view = anndata.read_h5ad(atlas, backed="r")[:30]
    assert repeat.command(dfs.MarkovSelector(3).fit(view).result_) is None


@pytest.mark.parametrize(
    ("flags", "n_rows"),
    [
        (["donor=1,2", "tissue=lung"], 15),
        (["donor=1", "donor=2"], 30),
        (["cell type=T, naive"], 20),
    ],
)
def test_the_flag_takes_lists_and_values_with_commas(flags, n_rows, tmp_path, capsys):
    pd.concat([frame_of(X), OBS], axis=1).to_csv(tmp_path / "a.csv", index=False)
    assert not main(["inspect", str(tmp_path / "a.csv"), *(f"--where={flag}" for flag in flags)])
    assert f"{n_rows} rows" in capsys.readouterr().out


def test_a_condition_that_nothing_meets_is_named(atlas):
    data = dfs.open_dataset(atlas)
    with pytest.raises(dfs.InputError, match=r"no label column 'organ'. It has: tissue"):
        data.where(organ="lung")
    with pytest.raises(dfs.InputError, match=r"No row has tissue = 'Lung'.*'lung', 'liver'"):
        data.where(tissue="Lung")
    with pytest.raises(dfs.InputError, match="all of the conditions on tissue, obs_names"):
        data.where(tissue="lung", obs_names="cell59")
    with pytest.raises(dfs.InputError, match="no values"):
        data.where(donor=[])
    with pytest.warns(dfs.SelectionWarning, match="No row has donor = 9"):
        assert data.where(donor=[1, 9]).shape == (15, 12)
