import dask.array as da
import numpy as np
import pytest
from scipy import linalg, sparse

import dfs
from tests import planted
from tests.oracles import columns
from tests.oracles import reconstruction as oracle

X = planted.factors(90, 24, n_factors=6)


def field(n_rows=150, side=66, seed=0):
    """Smooth bumps on a grid of more than 4,096 cells, strongest in one corner."""
    random = np.random.default_rng(seed)
    cells = np.indices((side, side)).reshape(2, -1).T / side
    centres = random.random((25, 2))
    bumps = np.exp(-np.square(cells - centres[:, None]).sum(axis=2) / 0.02)
    strengths = random.normal(size=(n_rows, 25)) * (2.2 - centres.sum(axis=1))
    return strengths @ bumps + 0.02 * random.normal(size=(n_rows, side * side))


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(("scale", "keep"), [("zscore", []), ("center", [17, 2])])
def test_the_picks_are_those_of_naive_least_squares(seed, scale, keep):
    values = planted.factors(90, 24, n_factors=6, seed=seed)
    fitted = dfs.ReconstructionSelector(7, scale=scale, keep=keep).fit(values)
    Z = columns.design(values, scale)
    assert list(fitted.selected_) == oracle.with_swaps(Z, 7, keep=keep)
    np.testing.assert_allclose(fitted.scores_, [oracle.explained(Z, [j]) for j in range(24)])


def test_swaps_undo_a_first_pick_that_only_looked_best():
    a, b = np.random.default_rng(0).normal(size=(2, 300))
    noise = np.random.default_rng(1).normal(size=(300, 6))
    values = np.c_[a + b + 0.4 * noise[:, 0], a, b, np.c_[a, a, b, b] + 0.3 * noise[:, 2:]]
    assert dfs.ReconstructionSelector(1).fit(values).selected_ == [0]
    assert set(dfs.ReconstructionSelector(2).fit(values).selected_) == {1, 2}


def test_a_gain_is_the_share_that_a_pick_adds():
    fitted = dfs.ReconstructionSelector(6).fit(X)
    picks = fitted.result_.explain().iloc[fitted.selected_]
    Z = columns.design(X, "zscore")
    shares = [oracle.explained(Z, fitted.selected_[: count + 1]) for count in range(6)]
    np.testing.assert_allclose(picks["gain"].cumsum(), shares)


def test_sparse_input_keeps_its_rows_as_they_are():
    values = planted.with_zeros(X)
    dense, csr = (
        dfs.ReconstructionSelector(6).fit(it) for it in (values, sparse.csr_array(values))
    )
    assert list(csr.selected_) == list(dense.selected_)


def test_it_takes_one_pass_on_workers(client):
    lazy, selector = da.from_array(X, chunks=(20, -1)), dfs.ReconstructionSelector(6)
    assert selector.plan(lazy).to_frame()["passes"].sum() == 1
    assert list(selector.fit(lazy).selected_) == oracle.with_swaps(columns.design(X, "zscore"), 6)


def test_the_count_is_50_or_all_columns():
    assert len(dfs.ReconstructionSelector().fit(X).selected_) == 24
    assert len(dfs.ReconstructionSelector().fit(planted.factors(80, 60)).selected_) == 50


def test_columns_in_small_units_are_not_lost_in_the_rounding_of_large_ones():
    values = X * np.where(np.arange(24) < 2, 1e5, 1)
    fitted = dfs.ReconstructionSelector(6, scale="center").fit(values)
    small = oracle.residuals(columns.design(values, "center"), [0, 1])[:, 2:]
    assert set(fitted.selected_) == {0, 1, *np.add(oracle.with_swaps(small, 4), 2)}


def test_more_picks_than_the_rank_of_the_data():
    values = np.random.default_rng(0).normal(size=(6, 20))
    result = dfs.ReconstructionSelector(10).fit(values).result_
    assert len(set(result.selected)) == 10
    assert result.explain()["gain"].sum() == pytest.approx(1)


@pytest.mark.parametrize("min_r2", [0.5, 0.8, 0.95])
@pytest.mark.parametrize("scale", ["zscore", "center"])
def test_min_r2_is_met_by_every_column_and_needs_every_pick(min_r2, scale):
    values = X * np.geomspace(0.01, 100, 24)
    picks = list(dfs.ReconstructionSelector(min_r2=min_r2, scale=scale).fit(values).selected_)
    Z = columns.design(values, "zscore")
    assert oracle.assured_r2(Z, picks).min() >= min_r2
    assert all(oracle.assured_r2(Z, set(picks) - {pick}).min() < min_r2 for pick in picks)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_min_r2_of_1_leaves_one_column_for_each_dimension(dtype):
    random = np.random.default_rng(0)
    values = (random.normal(size=(200, 5)) @ random.normal(size=(5, 30))).astype(dtype)
    result = dfs.ReconstructionSelector(min_r2=1).fit(np.c_[values, np.ones(200, dtype)]).result_
    counts = result.explain()["status"].value_counts().to_dict()
    assert counts == {"picked": 5, "redundant": 25, "constant": 1}


def test_pruning_keeps_a_rare_flag_that_nothing_explains():
    random = np.random.default_rng(0)
    values = np.c_[random.normal(size=(4000, 2)) @ random.normal(size=(2, 6)), np.arange(4000) < 2]
    assert 6 in dfs.ReconstructionSelector(min_r2=0.95).fit(values).selected_


def test_sensors_on_a_wide_grid_beat_pivoted_qr_and_rebuild_what_is_said():
    values = field()
    fitted = dfs.ReconstructionSelector(12, scale="center").fit(da.from_array(values, (50, -1)))
    Z = columns.design(values, "center")
    modes = np.linalg.svd(Z, full_matrices=False)[2][:12]
    reached, explained = oracle.explained(Z, fitted.selected_), fitted.result_.explain()
    assert reached > oracle.explained(Z, linalg.qr(modes, mode="r", pivoting=True)[1][:12])
    reached = oracle.held_out_explained(Z, fitted.selected_)
    assert explained["explained"].max() == pytest.approx(reached)
    np.testing.assert_allclose(explained["r2"], oracle.held_out_r2(Z, fitted.selected_), atol=1e-7)
    more = fitted.result_.reselect(16)
    estimate = more.explain()["explained"].max()
    assert estimate == pytest.approx(oracle.held_out_explained(Z, more.selected), abs=0.005)
    assert estimate > reached


@pytest.mark.parametrize("kind", [dfs.ReconstructionSelector, dfs.VarianceSelector])
def test_a_saved_summary_of_wide_data_keeps_to_its_size(kind, shrink, tmp_path):
    shrink(WIDEST_HELD_GRAM=50, MOST_CANDIDATES=50, FEWEST_CANDIDATES=50, MOST_SAVED_VALUES=6000)
    shrink(LEAST_RANK=20, MOST_FLOAT64_VALUES=1000)
    values = field(side=20)
    kind(10, scale="center").fit(values).result_.save(tmp_path)
    result, arrays = dfs.load_result(tmp_path), []
    for file in tmp_path.glob("*.npz"):
        with np.load(file) as archive:
            arrays += [it for name, it in archive.items() if name.startswith("summary")]
    assert 0 < sum(it.shape == (400,) and it.itemsize == 8 for it in arrays) <= 26
    assert sum(it.nbytes for it in arrays if it.shape != (400,)) < (8 + 4) * 6000
    again = result.reselect(exclude=int(result.selected[0]))
    Z = columns.design(values, "center")
    np.testing.assert_allclose(
        result.explain()["r2"], oracle.held_out_r2(Z, result.selected), atol=2e-3
    )
    assert again.explain()["explained"].max() > 0.9 * result.explain()["explained"].max()


def test_min_r2_on_wide_sparse_data_finds_every_unique_column():
    random = np.random.default_rng(0)
    sources = sparse.random_array((400, 90), density=0.05, rng=random).toarray()
    copied = random.permutation(np.r_[np.arange(90), random.integers(5, size=4110)])
    values = sparse.csr_array(sources[:, copied] * random.uniform(0.5, 2, 4200))
    fitted = dfs.ReconstructionSelector(min_r2=0.99).fit(values)
    assert sorted(copied[fitted.selected_]) == list(range(90))
    assert set(fitted.result_.explain()["status"]) == {"picked", "redundant"}


@pytest.fixture
def wide_from_50(shrink):
    shrink(WIDEST_HELD_GRAM=50, MOST_CANDIDATES=50, FEWEST_CANDIDATES=20, LEAST_RANK=8)
    shrink(MOST_PRODUCTS=1000)


def test_min_r2_on_wide_data_goes_on_among_the_columns_that_fall_short(wide_from_50):
    random = np.random.default_rng(0)
    copied = random.permutation(np.r_[np.arange(36), random.integers(3, size=164)])
    values = da.from_array(random.normal(size=(120, 36))[:, copied], chunks=(60, -1))
    result = dfs.ReconstructionSelector(min_r2=0.99).fit(values).result_
    assert sorted(copied[result.selected]) == list(range(36))
    np.testing.assert_allclose(result.explain()["r2"], 1)


def test_min_r2_keeps_what_it_has_no_room_to_compare(wide_from_50):
    values = np.random.default_rng(0).normal(size=(300, 80))
    with pytest.warns(dfs.SelectionWarning, match="more picks than can be compared"):
        assert len(dfs.ReconstructionSelector(min_r2=0.9).fit(values).selected_) == 80


def test_groups_on_wide_data_are_picked_whole_or_refused(wide_from_50):
    values, groups = field(side=10), {row: range(10 * row, 10 * row + 10) for row in range(10)}
    picks = dfs.ReconstructionSelector(2, column_groups=groups).fit(values).selected_
    assert (len(picks), len(set(picks // 10))) == (20, 2)
    for options in ({"keep": range(55)}, {"column_groups": {"most": range(55)}}):
        with pytest.raises(dfs.InputError, match="At most 50 columns"):
            dfs.ReconstructionSelector(**options).fit(values)


@pytest.mark.parametrize("width", [20_000, 100_000])
def test_pruning_wide_data_fits_small_workers(width):
    lazy = da.zeros((20_000, width), dtype="float32", chunks=(100, -1))
    small = {"workers": 2, "threads_per_worker": 1, "memory_limit": "1.5GB"}
    assert dfs.ReconstructionSelector(min_r2=0.9).plan(lazy, **small).fits


@pytest.mark.parametrize("min_r2", [0, 1.5, "high", np.nan])
def test_a_bad_min_r2_is_refused(min_r2):
    with pytest.raises(dfs.InputError, match=r"min_r2 must be a number in \(0, 1\]"):
        dfs.ReconstructionSelector(min_r2=min_r2).fit(X)
