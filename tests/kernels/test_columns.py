import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from scipy import sparse

from dfs.kernels.block import as_dense, take_columns
from tests import planted

X = planted.with_zeros(planted.factors(12, 6))


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@given(columns=st.lists(st.integers(-6, 5), max_size=6), ascending=st.booleans())
def test_columns_are_taken_as_numpy_takes_them(form, columns, ascending):
    columns = np.array(sorted({*columns}) if ascending else columns, np.int64)
    assert_array_equal(as_dense(take_columns(form(X), columns)), X[:, columns])
