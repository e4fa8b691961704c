"""Where features share a name, a pick is found again as the same feature, or is refused."""

from contextlib import suppress
from itertools import permutations

import anndata
import numpy as np
import pandas as pd
import pytest

import dfs

X = np.random.default_rng(0).normal(size=(30, 4))
NAMES = ["ATBT", "TTTA", ["T", "T", "T", "T-1"], ["T", "T.1", "T", "A"]]

pytestmark = pytest.mark.filterwarnings(
    "ignore:Variable names are not unique", "ignore:Suffix used"
)


def cells(names, order=range(4)):
    names, order = pd.Index(list(names), object), list(order)
    return anndata.AnnData(X[:, order], var=pd.DataFrame(index=names[order]))


def fitted_on(names, pick):
    return dfs.VarianceSelector(1, keep=[pick]).fit(cells(names))


def columns_of(values):
    return [int(np.flatnonzero(X[0] == value)[0]) for value in np.asarray(values)[0]]


@pytest.mark.parametrize("pick", [1, 3])
def test_transform_refuses_the_same_genes_in_reverse(pick):
    with pytest.raises(dfs.InputError, match="Several features have the name T"):
        fitted_on("ATBT", pick).transform(cells("ATBT", [3, 2, 1, 0]))


def test_a_pick_with_a_name_of_its_own_is_found_in_any_order():
    fitted = fitted_on("ATBT", 2)
    for order in permutations(range(4)):
        assert columns_of(fitted.transform(cells("ATBT", order)).X) == [2]


@pytest.mark.parametrize("names", NAMES, ids="".join)
@pytest.mark.parametrize("pick", range(4))
def test_the_pick_is_found_before_and_after_var_names_make_unique(names, pick):
    fitted, adata = fitted_on(names, pick), cells(names)
    assert columns_of(fitted.transform(adata).X) == [pick]
    adata.var_names_make_unique()
    for data in (cells(names), adata, adata[:, ::-1].copy()):
        fitted.result_.annotate(data)
        assert columns_of(data[:, data.var["dfs_selected"]].X) == [pick]
    with suppress(dfs.InputError):
        assert columns_of(fitted.transform(adata[:, ::-1].copy()).X) == [pick]


@pytest.mark.parametrize("names", NAMES, ids="".join)
@pytest.mark.parametrize("pick", range(4))
def test_no_other_order_or_subset_gives_another_gene(names, pick):
    fitted = fitted_on(names, pick)
    for order in (it for size in (1, 2, 3, 4) for it in permutations(range(4), size)):
        given = [names[column] for column in order]
        if given == [name for name in names if name in given] and list(order) != sorted(order):
            continue  # only genes of one name trade places, which no name can tell
        if given == fitted.result_.names:
            continue  # this is what `apply` writes
        data = cells(names, order)
        with suppress(dfs.InputError):
            assert columns_of(fitted.transform(data).X) == [pick], order
        with suppress(dfs.InputError):
            fitted.result_.annotate(data)
            assert columns_of(data[:, data.var["dfs_selected"]].X) == [pick], order
