"""The held-out figures of any list of columns."""

import dask.array as da
import numpy as np
import pandas as pd
import pytest

import dfs
from dfs.evaluation import per_group
from tests.atlas import IDS, atlas


def test_it_gives_the_frame_of_a_fit_with_those_picks():
    own = dfs.SeparationSelector(2, keep=IDS[:2]).fit(atlas(), "type").result_.groups()
    pd.testing.assert_frame_equal(per_group(atlas(), IDS[:2], "type"), own)
    assert own["recall"].iloc[:2].min() > 0.95 > 0.75 > own["recall"].iloc[2:].mean()


def test_only_the_listed_genes_count():
    adata = atlas()
    adata.X = adata.X.toarray()
    whole = per_group(adata, IDS[4:9], "type")
    pd.testing.assert_frame_equal(per_group(adata[:, 4:9].copy(), IDS[4:9], "type"), whole)
    assert whole["recall"].mean() < 0.4


def test_a_sample_of_many_rows_depends_on_no_chunk():
    random = np.random.default_rng(0)
    y = (random.random(30_000) < 0.1).astype(float)
    X = random.normal(size=(30_000, 3)) + 2 * y[:, None]
    y[:100] = np.nan
    found = per_group(X, [1], y)
    pd.testing.assert_frame_equal(per_group(da.from_array(X, (7000, 3)), [1], y), found)
    assert found["size"].sum() == 29_900
    assert found["recall"].tolist() == pytest.approx([0.841, 0.841], abs=0.025)  # Φ(1)


def test_whole_donors_are_held_out():
    random, donors = np.random.default_rng(0), np.arange(600) % 12
    table = pd.DataFrame({"donor": donors, "site": [f"s{it}" for it in donors], "ill": donors < 6})
    table["noise"] = random.normal(size=600)
    assert per_group(table, ["site"], "ill")["recall"].min() == 1
    assert per_group(table, ["site"], "ill", split_by="donor")["recall"].mean() < 0.6


def test_a_type_of_one_donor_is_never_recalled():
    adata = atlas()
    adata = adata[(adata.obs["type"] != "B") | (adata.obs["donor"] == "d0")].copy()
    with pytest.warns(dfs.SelectionWarning, match="never recalled: B"):
        recall = per_group(adata, IDS[:4], "type", split_by="donor")["recall"]
    assert recall["B"] == 0
    assert recall.drop("B").min() > 0.95


@pytest.mark.parametrize(
    ("columns", "split_by", "message"),
    [([], None, "is empty"), (["ENSG1"], None, "closest"), (IDS, ["a"] * 240, "only one value")],
)
def test_refusals(columns, split_by, message):
    with pytest.raises(dfs.InputError, match=message):
        per_group(atlas(), columns, "type", split_by=split_by)
