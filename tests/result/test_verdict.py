"""The figures about groups are what new rows show, and `predict` needs only the picks."""

import pickle

import anndata
import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pandas.testing import assert_frame_equal
from scipy import sparse
from scipy.special import ndtr, softmax
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import precision_score, recall_score

import dfs
from dfs.kernels.classifier import Classifier
from dfs.kernels.sample import GroupSample, sampling_rates
from dfs.result.record import summary_of
from tests.published import published
from tests.tables import mixed_table

NAMES = np.array(["b", "a", "rare", "c"], object)


def overlapping(n_rows, seed=0):
    random = np.random.default_rng(seed)
    groups = random.choice(4, n_rows, p=[0.55, 0.25, 0.05, 0.15])
    X = random.normal(size=(n_rows, 12))
    X[:, :4] += 2.2 * np.eye(4)[groups]
    return X, NAMES[groups]


def cells(n_rows, seed=0):
    X, y = overlapping(n_rows, seed)
    counts = np.random.default_rng(seed).poisson(np.exp(0.7 * X) * np.exp(X[:, 11:] / 2))
    genes = pd.DataFrame(index=[f"g{gene}" for gene in range(12)])
    obs = pd.DataFrame({"type": y}, index=[f"cell{row}" for row in range(n_rows)])
    return anndata.AnnData(sparse.csr_matrix(counts, dtype=np.float32), obs, genes)


def fitted(X, y, count=4, **options):
    return dfs.SeparationSelector(count, **options).fit(X, y).result_


@pytest.mark.parametrize("options", [{}, {"scale": "zscore"}], ids=["recoded", "plain"])
def test_the_stated_figures_are_those_of_new_rows(options, shrink):
    shrink(MOST_SAMPLED_ROWS=2400)  # so that the groups are sampled at different rates
    result, (X, y) = fitted(*overlapping(10_000), **options), overlapping(20_000, seed=1)
    groups, found = result.groups(), result.predict(X)
    assert list(groups) == ["size", "recall", "precision", "confused_with", "markers"]
    assert groups["size"].sum() == 10_000
    assert_allclose(groups["recall"], recall_score(y, found, average=None), atol=0.04)
    assert_allclose(groups["precision"], precision_score(y, found, average=None), atol=0.06)
    assert groups.loc["rare", "markers"][0] == "x2"
    assert_allclose(result.confusions()["confusion"], ndtr(-2.2 / np.sqrt(2)), atol=0.025)


@pytest.mark.parametrize("kind", ["dense", "counts", "wide counts", "recoded"])
def test_random_labels_read_as_chance(kind):
    figures = []
    for seed in range(3):
        random, y = np.random.default_rng(seed), np.arange(60) % 2
        width = {"wide counts": 12_000, "recoded": 300}.get(kind, 2000)
        X = random.poisson(1.0, (60, width)).astype(np.float32)
        if kind == "recoded":
            X[0, 0] = np.nan
        X = anndata.AnnData(sparse.csr_matrix(X)) if "counts" in kind else X
        figures.append(fitted(X, y, 20).confusions()["confusion"][0])
    assert np.mean(figures) == pytest.approx(0.5, abs=0.1)


@pytest.mark.parametrize("n_rows", [400, 3000])
def test_groups_that_are_far_from_normal(n_rows):
    X, y = np.random.default_rng(0).normal(size=(n_rows, 10)), np.arange(n_rows) % 2
    skewed = np.column_stack([y * (1 + np.exp(3 * X[:, 0])), X[:, 1:]])
    assert fitted(skewed, y, 2).confusions()["confusion"][0] < 0.01
    X[1 : n_rows // 5 : 2, 0] += 30  # a fifth of one class
    assert fitted(X, y, 1).confusions()["confusion"][0] == pytest.approx(0.4, abs=0.04)


def test_the_hardest_pairs_of_real_cell_types():
    data = anndata.read_h5ad(published("zeisel.h5ad"))
    y = data.obs["label"].to_numpy(str)
    result = fitted(data[::2].copy(), y[::2], 50)
    X = np.log1p(data.X[:, result.selected].toarray())
    stated, found = [], []
    for pair in result.confusions().query("size_a >= 15 and size_b >= 15").head(12).itertuples():
        rows = np.isin(y, [pair.group_a, pair.group_b])
        train, test = rows & (np.arange(len(y)) % 2 == 0), rows & (np.arange(len(y)) % 2 == 1)
        model = LogisticRegression(class_weight="balanced", max_iter=500).fit(X[train], y[train])
        found.append(1 - recall_score(y[test], model.predict(X[test]), average="macro"))
        stated.append(pair.confusion)
    assert np.mean(found) > 0.12
    assert np.mean(stated) == pytest.approx(np.mean(found), abs=0.07)


def test_the_classifier_is_scikit_learns_logistic_regression(shrink):
    shrink(MOST_ITERATIONS=500)
    data = cells(600)
    counts, groups = data.X.toarray()[:, :4], pd.factorize(data.obs["type"])[0]
    classifier = Classifier.trained(counts, groups, 4, np.zeros(4, bool), of_counts=True)
    points, weights = np.log1p(np.c_[counts, counts.sum(1)]), 1 / (np.bincount(groups) + 1)[groups]
    model = LogisticRegression(C=0.1, tol=1e-8, max_iter=500)
    model.fit(points, groups, sample_weight=weights / weights.mean())
    assert_allclose(softmax(classifier.logits(counts), 1), model.predict_proba(points), atol=0.03)


@pytest.mark.parametrize("batch", [None, np.arange(300) % 3])
def test_a_summary_without_some_rows_is_that_of_the_others(batch):
    X, y = overlapping(300)
    summary = summary_of(dfs.SeparationSelector(4, scale="center").fit(X, y, batch=batch).result_)
    codes, shifts = np.searchsorted(summary.criterion.names, y), None
    if batch is not None:
        design = np.c_[np.eye(4)[codes], np.eye(3)[batch]]
        shifts = np.linalg.lstsq(design, X, rcond=None)[0][4:]
        shifts -= shifts.mean(axis=0)
    rows = GroupSample(codes, X, X, batch).of_rows(np.arange(70))
    objective, covariance = summary.criterion.without(rows, shifts, summary.covariance)
    rest = (X if batch is None else X - shifts[batch])[70:]
    members = [rest[codes[70:] == group] for group in range(4)]
    assert_allclose(objective.groups.means, [it.mean(axis=0) for it in members], atol=1e-9)
    assert_allclose(objective.groups.scatters, [len(it) * it.var(axis=0) for it in members])
    scaled = (rest - rest.mean(axis=0)) * summary.factor
    assert_allclose(covariance.among, scaled.T @ scaled, atol=1e-9)


def test_small_groups_are_sampled_whole_and_the_others_alike():
    sizes = np.array([10, 5000, 300, 20_000, 0])
    assert_allclose(sizes * sampling_rates(sizes, 2310), [10, 1000, 300, 1000, 0])
    assert_allclose(sampling_rates(sizes, 10**6), 1)


def test_a_tiny_group_has_no_figures_and_the_remarks_say_why():
    X, y = overlapping(300)
    y[:3] = "tiny"
    result = fitted(X, y)
    pairs = result.confusions()
    assert list(pairs["confusion"].isna()) == [False] * 6 + [True] * 4
    assert list(result.groups()["recall"].isna()) == [False] * 4 + [True]
    assert "too few rows to tell, under 5: tiny" in result._repr_html_()


@pytest.mark.parametrize("labelled", [True, False])
def test_the_figures_depend_on_no_chunk_worker_or_checkpoint(client, tmp_path, labelled, shrink):
    shrink(MOST_SAMPLED_ROWS=400)
    X, y = overlapping(900)
    expected = fitted(X, y if labelled else None)
    with dask.config.set({"dfs.work-dir": str(tmp_path), "dfs.block-size": 12_000}):
        for _ in range(2):
            found = fitted(da.from_array(X, chunks=(110, -1)), y if labelled else None)
            assert_frame_equal(found.groups(), expected.groups())
            assert_frame_equal(found.confusions(), expected.confusions())
    assert "groups" in found.diagnostics["resumed"]
    assert_array_equal(found.predict(da.from_array(X, (70, -1))).compute(), expected.predict(X))


def test_predict_finds_the_picks_by_name_and_sees_no_other_gene(tmp_path):
    result, new = fitted(cells(800), "type"), cells(200, seed=1)
    expected = result.predict(new)
    assert isinstance(expected, np.ndarray)
    assert (expected == new.obs["type"]).mean() > 0.6
    panel = new[:, result.names[::-1]].copy()
    panel.write_h5ad(tmp_path / "panel.h5ad")
    lazy = result.predict(tmp_path / "panel.h5ad")
    assert isinstance(lazy, da.Array)
    assert_array_equal(lazy.compute(), expected)
    assert_array_equal(result.predict(panel.to_df()), expected)
    assert_array_equal(result.predict(new.X[:, np.sort(result.selected)]), expected)
    with pytest.raises(dfs.InputError, match="lacks 1 of the 4 picks"):
        result.predict(panel[:, 1:].copy())
    with pytest.raises(dfs.InputError, match="all 12 columns, or the 4 picks"):
        result.predict(new.X[:, :5])
    with pytest.raises(dfs.InputError, match="had raw counts"):
        result.predict(np.log1p(panel.to_df()))


def test_predict_takes_a_table_as_it_comes():
    result, new = fitted(mixed_table(), "kind"), mixed_table(400, seed=1)
    assert (result.predict(new[result.names]) == new["kind"]).mean() > 0.95
    assert_array_equal(result.predict(dd.from_pandas(new, 3)).compute(), result.predict(new))
    assert len(result.predict(new.assign(city="never seen")[:1])) == 1


@pytest.mark.parametrize(
    "labels", [[False, True], [2**53 + 1, 2**53 + 2], [0.5, 1.5], [-3, 7]], ids=str
)
def test_predict_gives_the_labels_own_values(labels, tmp_path):
    X, y = np.random.default_rng(0).normal(size=(100, 3)), np.array(labels * 50)
    X[1::2, 0] += 20
    fitted(X, y, 1).save(tmp_path / "run")
    found = dfs.load_result(tmp_path / "run").predict(X)
    assert found.dtype == y.dtype
    assert_array_equal(found, y)


def test_a_saved_result_keeps_the_verdict_and_no_row(tmp_path):
    X, y = overlapping(12_000)
    result = fitted(X, y, scale="zscore")
    result.save(tmp_path / "run")
    assert sum(path.stat().st_size for path in (tmp_path / "run").glob("*.npz")) < X.nbytes / 10
    for loaded in (dfs.load_result(tmp_path / "run"), pickle.loads(pickle.dumps(result))):
        assert_frame_equal(loaded.groups(), result.groups())
        assert_array_equal(loaded.predict(X), result.predict(X))


@pytest.mark.parametrize("options", [{}, {"scale": "zscore"}], ids=["recoded", "plain"])
def test_other_picks_have_no_figures_until_data_measures_them(options):
    X, y = overlapping(1500)
    result = fitted(X, y, **options)
    assert_frame_equal(result.reselect(4).groups(), result.groups())
    fewer = result.reselect(2)
    for figures in (fewer.groups, fewer.confusions):
        with pytest.warns(dfs.SelectionWarning, match="data="):
            assert figures().select_dtypes(float).isna().all(axis=None)
    with pytest.raises(dfs.InputError, match="--data"):
        fewer.predict(X)
    with pytest.raises(dfs.InputError, match=r"data=\(X, y\)"):
        fewer.reselect(data=X)
    expected = fitted(X, y, 2, **options).groups()
    assert_frame_equal(result.reselect(2, data=(X, y)).groups(), expected)
    on_new_rows = fewer.reselect(data=overlapping(3000, seed=1)).groups()
    assert on_new_rows["recall"].mean() == pytest.approx(expected["recall"].mean(), abs=0.05)


def test_a_part_of_the_runs_rows_is_not_taken_for_held_out_ones():
    X, y = overlapping(900)
    fewer = fitted(X[:600], y[:600]).reselect(2)
    for rows in (slice(500), slice(900)):
        with pytest.raises(dfs.InputError, match="flatter"):
            fewer.reselect(data=(X[rows], y[rows]))
    assert fewer.reselect(data=(X[599::-1], y[599::-1])).groups()["recall"].notna().all()


def test_all_rows_of_an_updated_run_with_batches_are_its_own():
    X, y = overlapping(1500)
    batch = np.arange(1500) % 3
    table = pd.DataFrame(X + batch[:, None] * (np.arange(12) > 8)).add_prefix("x")
    table = table.assign(kind=y, site=batch)
    selector = dfs.SeparationSelector(4, max_batch_variance=1)
    whole = selector.fit(table, "kind", batch="site").result_.reselect(2, data=table)
    selector.fit(table[:1000], "kind", batch="site").partial_fit(table[1000:], "kind", batch="site")
    recall = selector.result_.reselect(2, data=table).groups()["recall"]
    assert recall.mean() == pytest.approx(whole.groups()["recall"].mean(), abs=0.03)


def test_found_groups_are_measured_again_too():
    X, _ = overlapping(600)
    X[:, :4] *= 1 + 2 * (X[:, :4] > 1.5)
    selector = dfs.SeparationSelector(4, n_clusters=4, grouping="kmeans").fit(X)
    again = selector.result_.reselect(3, data=X)
    expected = selector.set_params(n_features_to_select=3).fit(X).result_
    assert again.groups()["recall"].mean() == pytest.approx(
        expected.groups()["recall"].mean(), abs=0.03
    )
    assert (again.predict(X) == expected.predict(X)).mean() > 0.95


@pytest.mark.parametrize("grouping", ["graph", "kmeans"])
def test_found_groups_are_not_flattered_by_their_own_rows(grouping):
    own = np.random.default_rng(0).normal(size=(300, 300))
    result = fitted(own, None, 15, n_clusters=4, grouping=grouping)
    stated, again = (it.groups()["recall"].mean() for it in (result, result.reselect(data=own)))
    assert again == pytest.approx(stated, abs=0.06)
    with pytest.raises(dfs.InputError, match="flatter"):
        result.reselect(data=own[:250])


def test_repeated_rows_are_left_out_of_the_figures_again():
    X, _ = overlapping(600)
    X = np.vstack([X, *[X[:30]] * 20])
    with pytest.warns(dfs.SelectionWarning):
        result = fitted(X, None, n_clusters=4, grouping="kmeans")
    assert_frame_equal(result.reselect(data=X).groups(), result.groups(), atol=0.02)


def test_a_long_list_of_genes_is_judged_by_the_picks_that_the_loop_took(shrink):
    shrink(MOST_GREEDY_PICKS=6, GREEDY_AMONG_MORE=4)
    result, new = fitted(cells(1500), "type", 10), cells(200, seed=1)
    found = result.predict(new[:, result.names[:4]].copy())
    assert_array_equal(found, result.predict(new))
    assert_allclose(result.groups()["recall"], fitted(cells(1500), "type", 4).groups()["recall"])
    assert "read 4 of the 10 picks" in result._repr_html_()
    assert "explained share read 4 of the 9 picks" in result.reselect(9)._repr_html_()


def test_a_long_list_beside_a_base_says_how_many_new_picks_are_read(shrink):
    shrink(MOST_GREEDY_PICKS=6, GREEDY_AMONG_MORE=4, MOST_STAND_INS=2)
    result = fitted(cells(600), "type", 11, keep=["g8", "g9", "g10"])
    assert "read those and 4 of the 8 new picks" in result._repr_html_()


def test_more_rows_are_held_out_rows_for_the_same_picks():
    selector, (X, y) = dfs.SeparationSelector(4).fit(*overlapping(600)), overlapping(500, seed=1)
    before = selector.result_
    after = selector.partial_fit(X, y).result_
    assert set(after.names) == set(before.names)
    right = pd.Series(before.predict(X) == y).groupby(y).sum()
    sizes = before.groups()["size"]
    expected = (before.groups()["recall"] * sizes + right) / after.groups()["size"]
    assert_allclose(after.groups()["recall"], expected)
    selector.partial_fit(X[:20] + 1, ["new"] * 20)
    if selector.result_._verdict is not None:
        assert selector.result_.groups().loc["new", "recall"] == 0


def test_a_result_without_groups_says_so():
    X, y = overlapping(100)
    result = dfs.FisherSelector(2).fit(X, y).result_
    for call in (result.groups, lambda: result.predict(X), lambda: result.reselect(data=(X, y))):
        with pytest.raises(dfs.InputError, match="knows no groups"):
            call()


def test_the_parts_of_one_cell_type_are_shown_as_one_group():
    def atlas(n_rows, seed):
        random = np.random.default_rng(seed)
        types, states = (
            random.choice(3, n_rows, p=[0.7, 0.27, 0.03]),
            random.normal(size=(n_rows, 4)),
        )
        levels = np.hstack(
            [3.0 * np.repeat(np.eye(3)[types], 10, 1) - 1, 0.5 * np.repeat(states, 15, 1) + 1]
        )
        return anndata.AnnData(sparse.csr_matrix(random.poisson(np.exp(levels)), dtype="f4")), types

    (data, types), (new, new_types) = atlas(2000, 0), atlas(1000, 1)
    selector = dfs.SeparationSelector(8).fit(data)
    groups = selector.result_.groups()
    assert len(summary_of(selector.result_).criterion.names) > 10
    assert len(groups) == 3
    assert (selector.labels_ == types).mean() > 0.99
    assert_array_equal(groups["size"], np.bincount(selector.labels_))
    assert set(selector.result_.explain()["marks"].dropna()) <= {0, 1, 2}
    recall = recall_score(new_types, selector.result_.predict(new), average=None)
    assert_allclose(groups["recall"], recall, atol=0.05)
    assert selector.partial_fit(new).result_.groups()["size"].sum() == 3000
