"""Separation on tables as they come."""

import pickle

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from pandas.testing import assert_frame_equal

import dfs
from dfs.kernels.bins import Bins, Recoding, bin_counts, one_number_each
from dfs.kernels.optimal_scaling import optimal_recoding
from dfs.result.record import summary_of
from tests.oracles import recoding as oracle
from tests.tables import TELLING, mixed_table

TABLE = mixed_table()
FEATURES, KINDS = TABLE.drop(columns="kind"), TABLE["kind"].to_numpy()


def fitted(count=4, X=TABLE, y="kind", **options):
    return dfs.SeparationSelector(count, **options).fit(X, y)


def numbers(seed=0, n_rows=600):
    """Return skewed, correlated columns with NaN, and groups of unequal sizes."""
    random = np.random.default_rng(seed)
    groups = random.choice(4, n_rows, p=[0.5, 0.3, 0.15, 0.05])
    X = random.normal(size=(n_rows, 7)) @ (np.eye(7) + 0.3 * random.normal(size=(7, 7)))
    X += random.normal(size=(4, 7))[groups]
    X[:, 0], X[:, 1] = np.exp(X[:, 0]), X[:, 1] * (1 + 2 * (groups == 1))
    X[random.random(n_rows) < 0.1 + 0.5 * (groups == 2), 2] = np.nan
    return X, groups


def scores_of(selector, X):
    objective = summary_of(selector.result_).criterion
    bins, recoding = objective.recoding.bins, objective.recoding
    places = [1 + np.searchsorted(edges, it) for edges, it in zip(bins.edges, X.T, strict=True)]
    places = np.where(np.isnan(X), 0, np.transpose(places))
    scores = [row[places[:, at]] for at, row in zip(recoding.owners, recoding.table, strict=True)]
    return objective, np.transpose(scores)


@pytest.mark.parametrize("seed", range(3))
def test_the_picks_and_gains_are_those_of_a_dense_oracle(seed):
    X, groups = numbers(seed)
    selector = fitted(5, da.from_array(X, chunks=(170, -1)), groups)
    objective, scores = scores_of(selector, X)
    assert_allclose(objective.scatter, oracle.scatter(scores, groups), atol=1e-10)
    picks, gains = oracle.greedy(scores, objective.recoding.owners, objective.freedom, groups, 5)
    assert list(selector.selected_) == picks
    assert_allclose(selector.result_.explain()["gain"].iloc[picks], gains, rtol=1e-6)


def test_a_category_gets_the_scores_that_canonical_analysis_gives():
    random = np.random.default_rng(0)
    groups = random.choice(4, 3000, p=[0.5, 0.3, 0.15, 0.05])
    shares = random.dirichlet(np.ones(9), 4)
    levels = np.array([[random.choice(9, p=shares[group])] for group in groups], float)
    bins = Bins.of(levels, np.ones(3000), np.array([True]), 100)
    _, _, between = optimal_recoding(bins, bin_counts(levels, bins, groups, 4))
    assert_allclose(between, oracle.canonical_variances(levels[:, 0], groups)[:3])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("seed", range(3))
def test_the_fused_loops_agree_with_plain_numpy(seed, dtype):
    X, groups = numbers(seed)
    X[:, 3:5] = np.round(3 * X[:, 3:5])
    X[::17, 3], X[500:510, 4] = np.nan, 1000 + np.arange(10)
    X, is_category = X.astype(dtype), np.isin(np.arange(7), [3, 4])
    bins = Bins.of(X[:400], np.ones(400), is_category, 12)
    places = np.transpose(list(map(oracle.bin_numbers, X.T, bins.edges, is_category)))
    assert_array_equal(bins(X), places)
    counts, memberships = np.zeros((6, 7, bins.count)), np.column_stack([groups, 4 + groups % 2])
    np.add.at(counts, (memberships[:, :, None], np.arange(7), places[:, None]), 1)
    assert_array_equal(bin_counts(X, bins, memberships, 6), counts)
    scored, table = np.array([0, 3]), np.random.default_rng(seed).normal(size=(2, bins.count))
    expected = np.where(np.isnan(X), np.arange(7.0), X)
    expected[:, scored] = table[[0, 1], places[:, scored]]
    scores = Recoding(bins.of_columns(scored), np.arange(2), table)
    assert_array_equal(one_number_each(X, np.arange(7.0), scored, scores), expected.astype(dtype))


@given(st.integers(0, 10_000), st.integers(4, 60), st.integers(2, 3000))
def test_bins_keep_the_order_and_give_a_common_value_its_own(seed, most, n_rows):
    random = np.random.default_rng(seed)
    values = np.where(random.random(n_rows) < 0.6, 1.0, random.lognormal(size=n_rows))
    values = np.sort(values)[:, None]
    bins = Bins.of(values, np.ones(n_rows), np.array([False]), most)
    places = bins(values)[:, 0].astype(int)
    assert bins.edges.shape[1] <= most
    assert (np.diff(places) >= 0).all()
    if n_rows >= 200 and most >= 8:
        assert (values[places == places[values[:, 0] == 1][0]] == 1).all()


@pytest.mark.parametrize("seed", range(5))
def test_a_category_a_shape_a_gap_and_a_value_in_a_long_tail_are_found(seed):
    result = fitted(X=mixed_table(seed=seed)).result_
    assert set(result.names) == TELLING
    assert result.explain().loc["city", "marks"] == "b"
    assert result.confusions()["confusion"].max() < 0.1


def test_without_labels_groups_are_found_in_categories_and_gaps():
    random = np.random.default_rng(0)
    kinds = random.choice(3, 1500, p=[0.6, 0.35, 0.05])
    frame = pd.DataFrame(random.lognormal(sigma=2, size=(1500, 6))).add_prefix("noise")
    frame["colour"] = random.choice(list("rgb"), 1500)
    for name in "abc":
        frame[name] = np.where(random.random(1500) < 0.95, kinds, 7).astype(str)
    frame["d"] = np.where(kinds == 1, np.nan, random.normal(size=1500))
    selector = fitted(2, frame, None)
    assert set(selector.result_.names) <= set("abcd")
    rare = np.bincount(selector.labels_[kinds == 2]).argmax()
    assert (kinds[selector.labels_ == rare] == 2).mean() > 0.9


@pytest.mark.parametrize("n_rows", [60, 2000])
def test_a_label_that_only_a_missing_value_tells(n_rows):
    X, y = np.random.default_rng(0).normal(size=(n_rows, 10)), np.arange(n_rows) % 2
    X[:, 7] = np.where(y, np.nan, 1)
    assert list(fitted(1, X, y).selected_) == [7]


@pytest.mark.parametrize("kind", [dfs.SeparationSelector, dfs.FisherSelector, dfs.AutoSelector])
@pytest.mark.parametrize("n_rows", [300, 2000])
@pytest.mark.parametrize("change", [np.asarray, np.exp, lambda y: np.round(100 * y).astype(int)])
def test_a_numeric_target(kind, n_rows, change):
    random = np.random.default_rng(1)
    X = random.normal(size=(n_rows, 40))
    y = change(X[:, [3, 17, 30]].sum(axis=1) + 0.1 * random.normal(size=n_rows))
    assert set(kind(3).fit(X, y).selected_) == {3, 17, 30}


def test_a_target_that_is_mostly_zero_keeps_the_range_of_the_rest():
    X = np.random.default_rng(0).normal(size=(6000, 12))
    y = np.where(X[:, 2] > 1.5, np.exp(X[:, 9]), 0)
    assert set(fitted(2, X, y).selected_) == {2, 9}


def test_many_classes_that_are_numbered_stay_classes():
    X, y = np.random.default_rng(0).normal(size=(400, 5)), np.arange(400) % 40 + 1.0
    assert len(fitted(2, X, y).result_.diagnostics["groups"]["names"]) == 40


def five_groups(seed, width):
    random = np.random.default_rng(seed)
    groups, X = random.integers(5, size=2000), random.normal(size=(2000, width))
    X[:, :8] += random.normal(scale=3, size=(5, 8))[groups]
    return X, groups


@pytest.mark.parametrize("seed", range(3))
def test_tiny_classes_take_no_picks(seed):
    X, groups = five_groups(seed, 240)
    groups[:40], X[50, 0] = 5 + np.arange(40) // 2, np.nan
    assert (fitted(6, X, groups).selected_ >= 8).sum() <= 1


@pytest.mark.parametrize("seed", range(3))
def test_a_stray_class_does_not_hide_a_faint_difference(seed):
    random = np.random.default_rng(seed)
    X, y = random.normal(size=(20_000, 30)), random.integers(2, size=20_000)
    X[:, 4] *= 1 + 0.2 * y
    X[:, 9] += 0.2 * y
    y[:3] = 2
    assert set(fitted(2, X, y).selected_) == {4, 9}


@pytest.mark.parametrize("seed", range(3))
def test_a_rare_class_is_not_taken_for_dirt(seed):
    X, groups = five_groups(seed, 40)
    groups[:8] = 5
    X[:8, 10:] += 30
    assert (fitted(6, X, groups).selected_ >= 10).any()


def test_a_column_that_only_removes_the_noise_of_another_is_found():
    random = np.random.default_rng(0)
    X, y = random.normal(size=(3000, 10)), random.integers(2, size=3000)
    X[:, 2] = y + 2 * X[:, 6] + 0.2 * X[:, 2]
    assert list(fitted(2, X, y).selected_) == [2, 6]


def test_a_batch_is_compared_within_the_labels():
    random = np.random.default_rng(0)
    site = random.integers(2, size=3000)
    y = np.where(random.random(3000) < 0.85, site, 1 - site)
    frame = pd.DataFrame(random.normal(size=(3000, 4))).add_prefix("n")
    frame["scanner"] = np.where(site, "old", "new")
    frame["sign"] = np.where(random.random(3000) < 0.7, y, 1 - y).astype(str)
    assert fitted(1, frame, y).result_.names == ["scanner"]
    selector = dfs.SeparationSelector(1, max_batch_variance=1)
    assert selector.fit(frame, y, batch=site).result_.names == ["sign"]
    assert selector.scores_[4] < 1e-3 * selector.scores_[5]


def test_wide_data_compares_the_columns_that_promise_most(shrink):
    shrink(MOST_CANDIDATES=10, WIDEST_HELD_GRAM=10, FEWEST_CANDIDATES=8)
    noise = pd.DataFrame(np.random.default_rng(0).normal(size=(len(TABLE), 30))).add_prefix("z")
    selector = fitted(X=pd.concat([noise, TABLE], axis=1))
    assert set(selector.result_.names) == TELLING
    assert (selector.result_.explain()["status"] == "not_candidate").sum() >= 25
    more = pd.concat([-noise, TABLE], axis=1)
    assert set(selector.partial_fit(more, "kind").result_.names) == TELLING


@pytest.mark.parametrize("y", ["kind", None])
def test_blocks_workers_and_checkpoints_change_nothing(client, tmp_path, y):
    frame = TABLE if y else FEATURES
    expected = fitted(X=frame, y=y)
    frame.to_parquet(tmp_path / "t.parquet", row_group_size=250)
    with dask.config.set({"dfs.block-size": 20_000, "dfs.work-dir": str(tmp_path / "work")}):
        for _ in range(2):
            found = fitted(X=tmp_path / "t.parquet", y=y)
            assert_frame_equal(found.result_.explain(), expected.result_.explain())
            assert_array_equal(found.labels_, expected.labels_)
    assert {"bins", "moments", "scatter"} <= set(found.result_.diagnostics["resumed"])


def test_a_checkpoint_of_one_target_does_not_serve_another(work_dir, tmp_path):
    X = np.random.default_rng(0).normal(size=(1500, 5))
    frame = pd.DataFrame(X).add_prefix("x").assign(a=X[:, 1] ** 2, b=X[:, 3] ** 2)
    frame.to_parquet(tmp_path / "t.parquet")
    picks = [fitted(1, tmp_path / "t.parquet", y).result_.names for y in "ab"]
    assert picks == [["x1"], ["x3"]]


@pytest.mark.parametrize(("sampled_values", "expected"), [(2**23, 2), (2100, 3)])
def test_the_plan_counts_the_passes(shrink, sampled_values, expected):
    shrink(SAMPLED_VALUES=sampled_values)
    X, groups = numbers(n_rows=1200)
    reads = []
    lazy = da.from_array(X, chunks=(300, -1))
    lazy = lazy.map_blocks(lambda block: reads.append(len(block)) or block, meta=lazy._meta)
    passes = dfs.SeparationSelector(3).plan(lazy, groups).to_frame()["passes"].sum()
    assert not reads
    fitted(3, lazy, groups)
    assert sum(reads) == passes * len(X) == expected * len(X)


@pytest.mark.parametrize("sampled_values", [2**23, 2100], ids=["from the sample", "from a pass"])
def test_tall_data_is_counted_whole_and_its_scatter_is_that_of_a_sample(shrink, sampled_values):
    shrink(SAMPLED_ROWS=6000, SAMPLED_VALUES=sampled_values)
    X, groups = numbers(n_rows=30_000)
    objective, scores = scores_of(fitted(4, da.from_array(X, chunks=(7000, -1)), groups), X)
    means = [scores[groups == group].mean(axis=0) for group in range(4)]
    assert_allclose(objective.recoding.means(objective.counts), means, atol=1e-10)
    expected = oracle.scatter(scores, groups)
    assert 1e-6 < np.linalg.norm(objective.scatter - expected) / np.linalg.norm(expected) < 0.15
    assert_allclose(objective.scatter.trace(), expected.trace(), rtol=0.05)
    assert_allclose(scores_of(fitted(4, X, groups), X)[0].scatter, objective.scatter, atol=1e-10)


def test_a_level_that_the_sample_lacks_does_not_leave_its_column_constant(shrink):
    shrink(SAMPLED_ROWS=256)
    frame = pd.DataFrame({"n": np.arange(20_000) % 7 / 2, "flag": "no"})
    frame.loc[777, "flag"] = "yes"
    assert not fitted(1, frame, np.arange(20_000) % 2).result_.diagnostics["constant_columns"]


@pytest.mark.parametrize("form", ["csv", "parquet", "dask", "arrow", "dataset", "categorical"])
def test_every_form_of_a_table_gives_the_same_result(tmp_path, form):
    TABLE.to_csv(tmp_path / "t.csv", index=False, na_rep="?")
    TABLE.to_parquet(tmp_path / "t.parquet")
    X = {
        "csv": lambda: tmp_path / "t.csv",
        "parquet": lambda: tmp_path / "t.parquet",
        "dask": lambda: dd.from_pandas(TABLE, 3),
        "arrow": lambda: pa.Table.from_pandas(TABLE),
        "dataset": lambda: dfs.open_dataset(tmp_path / "t.parquet"),
        "categorical": lambda: TABLE.astype({"city": "category", "colour": "category"}),
    }[form]()
    assert_frame_equal(fitted(X=X).result_.explain(), fitted().result_.explain())


def test_a_saved_result_explains_and_reselects(tmp_path):
    fitted().result_.save(tmp_path / "run")
    result = dfs.load_result(tmp_path / "run")
    assert_frame_equal(result.explain(), fitted().result_.explain())
    options = {"keep": "colour", "exclude": "wave", "column_groups": {"g": ["assay", "n0"]}}
    assert (
        result.reselect(3, **options).names
        == fitted(3, keep="colour", column_groups=options["column_groups"])
        .result_.reselect(exclude="wave")
        .names
    )
    assert "city" not in result.reselect(3, costs=dict.fromkeys(FEATURES, 1) | {"city": 1e3}).names
    dfs.write_report(result, tmp_path / "run.html")
    assert "city" in (tmp_path / "run.html").read_text()


def test_a_group_of_columns_gains_what_its_columns_do_in_turn():
    grouped = fitted(1, column_groups={"g": ["wave", "assay"]}).result_
    kept = fitted(2, keep=["wave", "assay"]).result_
    assert grouped.names == kept.names
    assert_allclose(grouped.explain()["gain"], kept.explain()["gain"])


def test_transform_gives_each_column_as_it_came(tmp_path):
    selector = pickle.loads(pickle.dumps(fitted()))
    new = mixed_table(50, seed=9).replace({"city": {"Oslo": "Never seen"}})
    expected = new[["city", "wave", "assay", "bytes"]]
    assert list(selector.get_feature_names_out()) == list(expected)
    assert_frame_equal(selector.transform(new), expected)
    assert selector.transform(pa.Table.from_pandas(new)).column_names == list(expected)
    new.to_parquet(tmp_path / "new.parquet")
    for lazy in (dd.from_pandas(new, 2), tmp_path / "new.parquet"):
        found = pa.Table.from_pandas(selector.transform(lazy).compute(), preserve_index=False)
        assert found.to_pylist() == pa.Table.from_pandas(expected).to_pylist()
    assert_frame_equal(
        dfs.SeparationSelector(4).fit_transform(FEATURES, KINDS), TABLE[list(expected)]
    )
    with pytest.raises(dfs.InputError, match="lacks 1 of the 4 picks: 'city'"):
        selector.transform(new.drop(columns="city"))
    with pytest.raises(dfs.InputError, match="had categories"):
        selector.result_.reconstruct(expected)


def test_apply_writes_the_picked_categories_and_no_others(tmp_path):
    result, columns = fitted().result_, ["city", "wave", "assay", "bytes", "kind"]
    TABLE.to_parquet(tmp_path / "t.parquet")
    dfs.apply(result, tmp_path / "t.parquet", tmp_path / "out.parquet")
    assert_frame_equal(
        pd.read_parquet(tmp_path / "out.parquet"), pd.read_parquet(tmp_path / "t.parquet")[columns]
    )
    store = dfs.apply(result, TABLE, tmp_path / "out.zarr")
    assert list(store.feature_names) == ["wave", "assay", "bytes"]
    assert list(store.labels("city").compute()) == list(TABLE["city"].fillna(""))
    assert "colour" not in store.label_names


def test_a_table_of_nothing_but_categories(tmp_path):
    TABLE[["colour", "city", "kind"]].to_csv(tmp_path / "t.csv", index=False)
    result = fitted(1, tmp_path / "t.csv").result_
    assert result.names == ["city"]
    dfs.apply(result, tmp_path / "t.csv", tmp_path / "out.parquet")
    assert list(pd.read_parquet(tmp_path / "out.parquet")) == ["city", "kind"]
    with pytest.raises(dfs.InputError, match="Every pick is a category"):
        dfs.apply(result, tmp_path / "t.csv", tmp_path / "out.zarr")


def test_rows_in_parts_give_the_counts_and_nearly_the_scatter_of_one_fit():
    X, groups = numbers(n_rows=3000)
    selector = dfs.SeparationSelector(4)
    for part in (slice(1200), slice(1200, 2999), slice(2999, None)):
        selector.partial_fit(X[part], groups[part])
    objective, scores = scores_of(selector, X)
    means = [scores[groups == group].mean(axis=0) for group in range(4)]
    assert_allclose(objective.recoding.means(objective.counts), means, atol=1e-10)
    expected = oracle.scatter(scores, groups)
    assert np.abs(objective.scatter - expected).max() < 0.05 * expected.diagonal().max()
    assert set(selector.selected_) == set(fitted(4, X, groups).selected_)


def test_a_class_and_a_level_that_come_later_get_their_scores():
    early = TABLE[TABLE["kind"] != "c"]
    selector = fitted(X=early).partial_fit(TABLE[TABLE["kind"] == "c"].assign(colour="red"), "kind")
    assert set(selector.result_.names) == TELLING
    assert selector.result_.n_samples == len(TABLE)
    selector.partial_fit(mixed_table(40, seed=3).assign(colour="never seen"), "kind")
    assert set(selector.result_.names) == TELLING


def test_found_groups_and_a_numeric_target_take_more_rows():
    selector = fitted(2, FEATURES[:800], None)
    names = selector.result_.diagnostics["groups"]["names"]
    groups = selector.partial_fit(FEATURES[800:]).result_.diagnostics["groups"]
    assert groups["names"] == names
    assert sum(groups["sizes"]) == len(FEATURES)
    y = (FEATURES["n0"] + 2 * (FEATURES["colour"] == "red")).to_numpy()
    selector = fitted(2, FEATURES[:800], y[:800]).partial_fit(FEATURES[800:], y[800:])
    assert set(selector.result_.names) == {"n0", "colour"}
    assert len(selector.result_.diagnostics["groups"]["names"]) == 10


def test_a_category_with_very_many_levels_keeps_only_its_common_ones():
    random = np.random.default_rng(0)
    y, tags = random.integers(2, size=60_000), random.integers(10**9, size=60_000).astype(str)
    frame = pd.DataFrame(
        {"n": random.normal(size=60_000), "tag": np.where(random.random(60_000) < 0.2, y, tags)}
    )
    result = fitted(1, frame, y).result_
    assert result.names == ["tag"]
    assert len(pickle.dumps(result)) < 50_000


def test_identifiers_are_told_by_their_values_and_their_names():
    random, n_rows = np.random.default_rng(0), len(TABLE)
    frame = TABLE.assign(
        visit_id=random.permutation(n_rows),
        patient_nbr=random.integers(400, size=n_rows) * 977,
        row=np.arange(n_rows) + 1,
        email=[f"{row}@example.org" for row in range(n_rows)],
        ward_id=random.integers(6, size=n_rows),
        visit_number=random.integers(9, size=n_rows),
        price=random.integers(10**6, size=n_rows),
    )
    with pytest.warns(dfs.SelectionWarning, match="'patient_nbr' .an identifier, by its values"):
        selector = fitted(X=frame)
    assert list(selector.result_.feature_names) == [*FEATURES, "ward_id", "visit_number", "price"]
    assert selector.result_.diagnostics["categories"] == ["city", "colour", "ward_id"]
    assert set(selector.transform(frame)) == TELLING
    only_numbers = frame[["n0", "patient_nbr", "wave"]]
    with pytest.warns(dfs.SelectionWarning, match="patient_nbr"):
        selector = fitted(1, only_numbers, KINDS)
    assert list(selector.transform(only_numbers)) == ["wave"]
    wanted = dfs.open_dataset(only_numbers, as_features="patient_nbr")
    assert "patient_nbr" in fitted(1, wanted, KINDS).result_.feature_names


@pytest.mark.parametrize(
    "y", [TABLE["kind"], TABLE["kind"] == "b", KINDS], ids=["series", "derived", "array"]
)
def test_the_column_that_y_came_from_is_no_feature(y):
    with pytest.warns(dfs.SelectionWarning, match="'kind' .the same as y"):
        assert "kind" not in fitted(2, TABLE, y).result_.feature_names


@pytest.mark.parametrize(
    ("target", "cause"),
    [
        ("x", "constant"),
        (1.5, "constant"),
        (np.nan, "all missing"),
        ([f"p{row}" for row in range(len(TABLE))], "'y' is an identifier"),
        (np.arange(len(TABLE)), "'y' is an identifier"),
    ],
    ids=["text", "number", "missing", "names", "counter"],
)
def test_a_target_that_tells_nothing_is_refused(target, cause):
    with pytest.raises(dfs.InputError, match=cause):
        fitted(X=FEATURES.assign(y=target), y="y")


def test_a_table_of_identifiers_is_refused():
    frame = pd.DataFrame({"id": range(100), "order_no": np.arange(100)[::-1] * 3, "y": [0, 1] * 50})
    with pytest.raises(dfs.InputError, match=r"no column to choose from.*an identifier"):
        fitted(1, frame, "y")


def test_an_option_that_prepares_the_values_keeps_the_plain_criterion():
    with pytest.warns(dfs.SelectionWarning, match="Set aside.*'city'"):
        assert "recoded" not in fitted(nan_policy="mean").result_.diagnostics
    with pytest.raises(dfs.InputError, match="infinity in these columns: n0"):
        fitted(X=TABLE.assign(n0=np.where(KINDS == "e", np.inf, 0)))
