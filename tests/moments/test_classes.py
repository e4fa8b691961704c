import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.feature_selection import chi2, f_classif

import dfs
from tests import planted

X, LABELS, _ = planted.clusters()
X = planted.with_zeros(np.abs(X))
KNOWN = np.arange(len(X)) % 3 > 0
WORDS = np.array(["a", "b", "c"], object)[LABELS]

FORMS = {
    "NaN": (np.where(KNOWN, LABELS, np.nan), None),
    "None": (np.where(KNOWN, LABELS, None), None),
    "marker": (np.where(KNOWN, LABELS, -1), -1),
    "column": (np.where(KNOWN, LABELS, -1)[:, None], -1),
    "empty text": (np.where(KNOWN, WORDS, "").astype(str), None),
    "text marker": (np.where(KNOWN, WORDS, "?"), "?"),
    "list": (np.where(KNOWN, WORDS, np.nan).tolist(), None),
    "nullable": (pd.Series(LABELS, dtype="Int64").where(KNOWN), None),
    "categorical": (pd.Series(WORDS, dtype="category").where(KNOWN), None),
    "dask": (da.from_array(np.where(KNOWN, LABELS, -1), chunks=((7, 0, 100, 13),)), -1),
    "dask series": (dd.from_pandas(pd.Series(WORDS).where(KNOWN), npartitions=3), None),
}


@pytest.mark.parametrize("form", FORMS)
def test_class_moments_leave_out_missing_labels(placement, stored, form):
    y, marker = FORMS[form]
    counted = dfs.ChiSquaredSelector(missing_label=marker).fit(stored(X), y)
    assert_allclose(counted.scores_, chi2(X[KNOWN], LABELS[KNOWN])[0])
    ratios = dfs.FisherSelector(missing_label=marker, scale="center").fit(stored(X), y).scores_
    assert_allclose(ratios * (KNOWN.sum() - 3) / 2, f_classif(X[KNOWN], LABELS[KNOWN])[0])


@pytest.mark.parametrize(
    ("y", "words"),
    [
        (LABELS[1:], "120 rows"),
        (np.ones(120), "1 class"),
        (np.full(120, np.nan), "all missing"),
        (np.arange(120), "does not hold classes"),
        (np.full(120, np.inf), "infinity"),
    ],
)
def test_labels_that_cannot_be_classes(y, words):
    with pytest.raises(dfs.InputError, match=words):
        dfs.FisherSelector().fit(X, y)
