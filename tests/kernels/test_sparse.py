"""Each fused kernel for CSR blocks, against plain SciPy or NumPy."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.special import xlogy

from dfs.kernels import block as kernels
from dfs.kernels.counts import count_sums, log_normalized, log_normalized_columns
from dfs.kernels.moments import block_moments

few = settings(max_examples=25, deadline=None)


@st.composite
def counts(draw, rows=(1, 40), columns=(3, 90)):
    """Counts with empty rows, full and empty columns, and some large or fractional values."""
    shape = draw(st.integers(*rows)), draw(st.integers(*columns))
    random = np.random.default_rng(draw(st.integers(0, 99)))
    values = random.poisson(random.choice([0, 0.05, 0.5, 3, 300], shape[1]), shape).astype(float)
    values[random.random(shape[0]) < 0.1] = 0
    values *= draw(st.sampled_from([1, 1, 0.37, 1000]))
    block = sparse.csr_array(values)
    if draw(st.booleans()):
        block.indices, block.indptr = block.indices.astype(np.int64), block.indptr.astype(np.int64)
    return block


def plainly_normalized(values):
    totals = np.where(np.isfinite(values), values, 0).sum(axis=1, keepdims=True)
    return np.log1p(values * 10_000 / np.where(totals > 0, totals, 1))


@few
@given(counts())
def test_counts_are_normalized_whole_or_in_some_columns(block):
    expected, columns = plainly_normalized(block.toarray()), np.arange(0, block.shape[1], 2)
    assert_allclose(log_normalized(block).toarray(), expected, rtol=1e-13)
    assert_allclose(log_normalized_columns(block, columns).toarray(), expected[:, columns], 1e-13)


def test_values_that_are_not_finite_stay_and_add_nothing_to_a_total():
    values = np.array([[1, np.nan, 3, np.inf, 1], [np.nan, 0, 0, 0, 0]])
    assert_allclose(log_normalized(sparse.csr_array(values)).toarray(), plainly_normalized(values))
    assert_array_equal(count_sums(sparse.csr_array(values)).total, [1, 0, 3, 0, 1])


@few
@given(counts())
def test_the_sums_of_counts(block):
    values, found = block.toarray(), count_sums(block)
    shares = values / np.maximum(values.sum(axis=1, keepdims=True), 1e-9)
    assert_allclose(found.total, values.sum(axis=0))
    assert_allclose(found.log_likelihood, xlogy(values, shares).sum(axis=0), atol=1e-8)
    assert found.whole == (values % 1 == 0).all()


@few
@given(counts(), st.sampled_from([0, 1e9]))
def test_moments_also_far_from_the_origin(block, offset):
    values = block.toarray()
    values[:, 0] += offset
    found = block_moments(sparse.csr_array(values))
    assert_array_equal([found.low, found.high], [values.min(axis=0), values.max(axis=0)])
    assert_allclose(found.mean, values.mean(axis=0), atol=1e-9)
    assert_allclose(found.scatter, len(values) * values.var(axis=0), rtol=1e-6, atol=1e-9)


@few
@given(counts())
def test_norms_scaling_and_weighted_sums(block):
    weights, factor = (np.linspace(0.5, 2, size) for size in block.shape)
    assert_allclose(kernels.squared_norms(block), block.power(2).sum(axis=1))
    assert_allclose(kernels.standardise(block, 0, factor).toarray(), block.toarray() * factor)
    assert_allclose(kernels.scale_rows(block, weights).toarray().T, block.toarray().T * weights)
    assert_allclose(
        kernels.weighted_sums(block, weights), [weights @ block, weights @ block.power(2)]
    )


@few
@given(counts(rows=(30, 60), columns=(30, 90)), st.sampled_from([1, 16, 32, 45, 70]))
def test_products_with_dense_matrices(block, width):
    random = np.random.default_rng(0)
    tall, wide = (random.random((size, width)) for size in block.shape)
    assert_allclose(kernels.times(block, wide), block @ wide)
    assert_allclose(kernels.cross(block, tall), block.T @ tall)


@pytest.mark.parametrize("width", [31, 64, 333])
@pytest.mark.parametrize("density", [0.002, 0.15, 1], ids=["pairs", "panels", "dense"])
def test_the_products_of_all_columns_square_and_packed(width, density):
    random = np.random.default_rng(0)
    shares = density * (random.random(width) if density < 1 else 1)
    block = sparse.csr_array(random.random((2100, width)) * (random.random((2100, width)) < shares))
    expected = (block.T @ block).toarray()
    assert_allclose(kernels.self_cross(block), expected)
    assert_allclose(kernels.self_cross(block, packed=True), expected[np.tril_indices(width)])
    assert_allclose(kernels.unpacked_triangle(kernels.self_cross(block, packed=True)), expected)


@few
@given(counts())
def test_thinned_and_packed_rows_keep_their_columns_and_their_totals(block):
    columns = np.arange(1, block.shape[1], 2)
    kept = kernels.unpacked_rows(kernels.packed_rows(kernels.thinned(block, columns, True)))
    assert_array_equal(kept.toarray()[:, columns], block.toarray()[:, columns])
    assert_allclose(kept.toarray().sum(axis=1, dtype=float), block.sum(axis=1))
    assert kept.nnz <= block[:, columns].nnz + block.shape[0]


def test_a_block_is_made_canonical_without_changing_the_users():
    arrays = np.array([1.0, 2, 3, 0, 4]), np.array([2, 0, 2, 1, 2]), np.array([0, 3, 5])
    given_block = sparse.csr_array(tuple(map(np.copy, arrays)), (2, 3))
    made = kernels.as_float(given_block)
    assert (made.data.tolist(), made.indices.tolist()) == ([2, 4, 4], [0, 2, 2])
    assert_array_equal([given_block.data, given_block.indices], arrays[:2])


def test_products_of_a_matrix_whose_arrays_are_columns_of_tables():
    random = np.random.default_rng(0)
    block, matrix = (
        sparse.random_array((60, 50), density=0.4, rng=0).tocsr(),
        random.random((50, 20)),
    )
    values, columns = (np.column_stack([it, 0 * it])[:, 0] for it in (block.data, block.indices))
    strided = kernels.as_float(sparse.csr_array((values, columns, block.indptr), block.shape))
    assert_allclose(kernels.times(strided, matrix), block @ matrix)
