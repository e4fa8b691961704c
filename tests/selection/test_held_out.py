"""The figures about columns, against least squares on the rows of each half."""

import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal

import dfs
from dfs.result.views import extremes
from tests import planted
from tests.oracles import reconstruction as oracle

X = planted.with_zeros(planted.factors(230, 60, n_factors=5)) * np.linspace(1, 4, 60)


@pytest.fixture(params=["narrow", "wide"])
def width(request, shrink):
    if request.param == "wide":
        shrink(WIDEST_HELD_GRAM=45, MOST_CANDIDATES=45, FEWEST_CANDIDATES=20, LEAST_RANK=8)


def assert_errors(result, values, noise=0):
    expected = oracle.held_out_errors(values, result.selected, noise).mean(axis=0)
    assert_allclose(result.explain()["error"] ** 2, expected, rtol=1e-5, atol=1e-6)


@pytest.mark.usefixtures("width")
@pytest.mark.parametrize("kind", [dfs.ReconstructionSelector, dfs.SeparationSelector])
@pytest.mark.filterwarnings("ignore:Columns that the batch explains")
@pytest.mark.parametrize("spoilt", ["nothing", "tails", "batches", "both"])
def test_errors_are_of_the_real_values(kind, spoilt, stored):
    values, batch = X.copy(), None
    if spoilt in ("tails", "both"):
        values[[5, 100], 3:9] = np.random.default_rng(0).uniform(1e3, 1e4, (2, 6))
    if spoilt in ("batches", "both"):
        batch = np.arange(230) // 80
        values += 0.3 * batch[:, None] * (values != 0)
    result = kind(6, scale="zscore").fit(stored(values), np.arange(230) % 3, batch=batch).result_
    assert ("compressed_columns" in result.diagnostics) == (spoilt in ("tails", "both"))
    assert_errors(result, values)


@pytest.mark.usefixtures("width")
@pytest.mark.parametrize("rows", [7, 64])
def test_chunks_change_no_figure_and_the_halves_take_no_pass(rows):
    reads = []
    lazy = da.from_array(X, (rows, -1))
    lazy = lazy.map_blocks(lambda block: reads.append(len(block)) or block, meta=lazy._meta)
    selector = dfs.ReconstructionSelector(6)
    assert_frame_equal(
        selector.fit(lazy).result_.explain(), dfs.ReconstructionSelector(6).fit(X).result_.explain()
    )
    assert sum(reads) <= 230 * selector.plan(lazy).to_frame()["passes"].sum()


@pytest.mark.parametrize("noise", [0, 1.5])
def test_more_rows_other_picks_and_saving_keep_them(noise, tmp_path):
    selector = dfs.ReconstructionSelector(6, noise=noise).fit(X[:100])
    selector.partial_fit(X[100:105]).partial_fit(X[105:]).result_.save(tmp_path)
    assert_errors(selector.result_, X, noise)
    assert_errors(dfs.load_result(tmp_path).reselect(9, keep=[0, 1]), X, noise)


def test_a_difference_in_float32_still_shows_exact_copies(shrink):
    shrink(MOST_FLOAT64_VALUES=100)
    values = np.c_[X[:, :20], X[:, :20] @ np.random.default_rng(0).normal(size=(20, 10))]
    result = dfs.ReconstructionSelector(min_r2=0.9999).fit(values).result_
    assert result.explain()["status"].value_counts().to_dict() == {"picked": 20, "redundant": 10}


def test_neighbours_in_time_do_not_vouch_for_each_other():
    walks = np.random.default_rng(0).normal(size=(600, 30)).cumsum(axis=0)
    result = dfs.ReconstructionSelector(15).fit(walks).result_
    in_sample = oracle.r2(walks - walks.mean(axis=0), result.selected)
    assert (1 - result.explain()["r2"]).sum() > 2 * (1 - in_sample).sum()


def test_few_rows_make_no_column_redundant():
    values = np.random.default_rng(0).normal(size=(40, 100))
    with pytest.warns(dfs.SelectionWarning, match="40 rows can test at most 10 picks"):
        assert len(dfs.ReconstructionSelector(min_r2=0.95).fit(values).selected_) == 100


def test_a_share_that_only_shows_how_few_the_rows_are_is_not_stated():
    values, labels = np.random.default_rng(0).normal(size=(300, 900)), np.arange(300) % 3
    result = dfs.SeparationSelector(90, keep=range(85)).fit(values, labels).result_
    table = result.explain().iloc[result.selected]
    assert table["explained"].iloc[:20].notna().all()
    assert table["explained"].min() >= -0.25
    assert "half of 300 rows mostly fits noise" in result._repr_html_()


@pytest.mark.filterwarnings("ignore:Columns that the batch explains")
@pytest.mark.parametrize("shift", [0.05, 0.5, 5])
def test_columns_that_agree_only_within_batches_are_redundant_only_if_rebuilt(shift):
    def rows(seed):
        values = np.random.default_rng(seed).normal(size=(2000, 4))
        values[:, 1] = values[:, 0] + shift * (batch - 0.5)
        return values

    batch = np.arange(2000) % 2
    selector = dfs.ReconstructionSelector(min_r2=0.95).fit(rows(0), batch=batch)
    is_redundant = (selector.result_.explain()["status"] == "redundant").to_numpy()
    errors = rows(1) - selector.result_.reconstruct(selector.transform(rows(1)))
    assert (np.square(errors).mean(axis=0) <= 0.05 * rows(1).var(axis=0))[is_redundant].all()
    assert is_redundant.sum() == (shift == 0.05)


def test_columns_that_agree_in_one_half_and_are_constant_in_the_other_are_kept():
    values = np.random.default_rng(0).normal(size=(400, 5))
    values[:, 0] *= oracle.second_half(400)
    values[:, 1], values[:, 4] = values[:, 0], values[:, 3]
    result = dfs.ReconstructionSelector(min_r2=0.95).fit(values).result_
    assert sorted(result.selected) == [0, 1, 2, 3]
    assert_errors(result, values)


def test_rows_sorted_by_class_state_the_error_of_new_rows():
    random = np.random.default_rng(0)
    centres = np.repeat(3 * random.normal(size=(4, 20)), 500, axis=0)
    old, new = centres + random.normal(size=(2, 2000, 20))
    selector = dfs.ReconstructionSelector(6).fit(old)
    errors = new - selector.result_.reconstruct(selector.transform(new))
    stated = np.square(selector.result_.explain()["error"]).mean()
    assert stated == pytest.approx(np.square(errors).mean(), rel=0.1)


@pytest.mark.usefixtures("width")
def test_noisy_readings_are_rebuilt_by_a_ridge():
    result = dfs.ReconstructionSelector(8, noise=2, scale="center").fit(X).result_
    assert_errors(result, X, noise=2)
    picks, centred = np.sort(result.selected), X - X.mean(axis=0)
    gram = centred[:, picks].T @ centred
    weights = np.linalg.solve(gram[:, picks] + 230 * 2**2 * np.eye(8), gram)
    expected = centred[:, picks] @ weights + X.mean(axis=0)
    assert_allclose(result.reconstruct(X[:, picks]), expected, atol=1e-8)


def test_noise_makes_a_second_sensor_on_a_strong_signal_worth_more_than_a_faint_one():
    strong, faint = np.random.default_rng(0).normal(size=(2, 300))
    values = np.c_[strong, strong, strong, 0.3 * faint]
    assert 3 in dfs.ReconstructionSelector(2, scale="center").fit(values).selected_
    assert 3 not in dfs.ReconstructionSelector(2, scale="center", noise=1).fit(values).selected_


@pytest.mark.parametrize("options", [{"noise": -1}, {"noise": 1, "scale": "rank"}], ids=str)
def test_noise_that_has_no_meaning_is_refused(options):
    with pytest.raises(dfs.InputError, match="noise"):
        dfs.ReconstructionSelector(2, **options).fit(X)


@pytest.mark.parametrize("noise", [0, 1])
def test_a_row_with_gaps_is_rebuilt_from_its_other_readings(noise):
    result = dfs.ReconstructionSelector(6, noise=noise).fit(X).result_
    picks, centred = np.sort(result.selected), X - X.mean(axis=0)
    gaps = np.random.default_rng(0).random((40, 6)) < 0.3
    gaps[0], gram = True, centred.T @ centred
    lazy = result.reconstruct(da.from_array(np.where(gaps, np.nan, X[:40, picks]), (15, -1)))
    for row, rebuilt in enumerate(lazy.compute()):
        read = picks[~gaps[row]]
        among = gram[np.ix_(read, read)] + 230 * noise**2 * np.eye(len(read))
        expected = centred[row, read] @ np.linalg.solve(among, gram[read]) + X.mean(axis=0)
        assert_allclose(rebuilt, expected, atol=1e-6)


def test_the_worst_column_is_shown_though_all_are_redundant():
    random = np.random.default_rng(0)
    X = random.normal(size=(500, 1)) + np.linspace(0.01, 0.6, 20) * random.normal(size=(500, 20))
    result = dfs.ReconstructionSelector(1).fit(X).result_
    shown, r2 = extremes(result), result.explain().query("status == 'redundant'")["r2"]
    assert len(r2) == 19
    assert (shown[0]["name"], shown[-1]["name"]) == (r2.idxmin(), r2.idxmax())
