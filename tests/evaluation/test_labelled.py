from dataclasses import replace

import dask
import dask.array as da
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from scipy import sparse, stats
from sklearn.feature_selection import SelectKBest
from sklearn.linear_model import Ridge
from sklearn.metrics import balanced_accuracy_score, f1_score, r2_score
from sklearn.model_selection import cross_val_predict, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import normalize
from sklearn.svm import LinearSVC

import dfs
from dfs.blocks.rows import RowBlocks
from dfs.evaluation import compare
from dfs.evaluation.incremental import IncrementalScorer, Minibatches
from dfs.evaluation.scorers import ClassLabels, InMemoryScorer, cluster_measures, held_out_measures
from tests import planted
from tests.io.formats import annotated, write_anndata
from tests.oracles import evaluation as oracle

MEASURES = ["nmi", "clustering_accuracy", "cluster_entropy", "accuracy"]
X, LABELS, INFORMATIVE = planted.clusters()
MINE = [INFORMATIVE[0], *np.setdiff1d(range(16), INFORMATIVE)[:2]]


def test_dense_columns_match_the_oracle():
    curves, Z = compare(X, {"mine": MINE}, LABELS, m=3, n_random=1), stats.zscore(X)
    assert_allclose(curves.iloc[0][MEASURES].tolist(), oracle.with_labels(Z[:, MINE], LABELS))
    assert_allclose(curves.iloc[-1][MEASURES].tolist(), oracle.with_labels(Z, LABELS))


def test_sparse_columns_with_long_indices_match_the_oracle():
    words, labels, _ = planted.documents()
    expected = oracle.with_labels(normalize(words)[:, :9], labels)
    words.indices, words.indptr = words.indices.astype(np.int64), words.indptr.astype(np.int64)
    curves = compare(words, {"mine": range(9)}, labels, m=9, n_random=1)
    assert_allclose(curves.iloc[0][MEASURES].tolist(), expected)


@pytest.mark.parametrize("missing", [None, "?"])
def test_a_named_column_with_missing_labels(missing):
    kinds = np.array(["a", "b", "c"], object)[LABELS]
    kinds[:30] = missing
    frame = pd.DataFrame(X).add_prefix("g").assign(kind=kinds)
    curves = compare(frame, {"mine": MINE}, "kind", m=3, measures="accuracy", missing_label=missing)
    table, svm = stats.zscore(X)[30:, MINE], LinearSVC(dual=False)
    expected = cross_val_score(svm, table, LABELS[30:], cv=oracle.FOLDS).mean()
    assert curves.accuracy[0] == pytest.approx(expected)


def test_a_selector_that_reads_labels_learns_nothing_from_the_tested_rows():
    noise, labels = np.random.default_rng(0).standard_normal((60, 400)), np.arange(60) % 2
    leaked = dfs.FisherSelector(10).fit(noise, labels).result_
    selectors = {"honest": dfs.FisherSelector(), "leaked": leaked}
    with pytest.warns(dfs.SelectionWarning, match="with labels: leaked. Unless the rows are new"):
        curves = compare(noise, selectors, labels, m=10, measures="accuracy", n_random=1)
    pipeline = make_pipeline(SelectKBest(k=10), LinearSVC(dual=False))
    expected = cross_val_score(pipeline, stats.zscore(noise), labels, cv=oracle.FOLDS).mean()
    assert curves.accuracy[0] == pytest.approx(expected)
    assert curves.accuracy[0] < 0.65 < 0.75 < curves.accuracy[1]


@pytest.mark.parametrize("kind", [dfs.SeparationSelector, dfs.AutoSelector])
def test_separation_gets_the_labels_of_the_training_rows_only(kind):
    noise, labels = np.random.default_rng(0).standard_normal((100, 400)), np.arange(100) % 2
    options = {"m": [1, 10], "measures": "balanced_accuracy", "n_random": 1}
    assert compare(noise, kind(), labels, **options).balanced_accuracy[:2].max() < 0.62
    noise[:, 7] += 4 * labels
    assert compare(noise, kind(), labels, **options).balanced_accuracy[0] > 0.9


def test_the_first_figures_see_a_rare_label():
    values, labels = np.random.default_rng(0).standard_normal((2000, 6)), np.arange(2000) < 80
    values[labels, :3] += 0.8
    curves = compare(values, {"telling": [0, 1, 2], "noise": [3, 4, 5]}, labels, m=3, n_random=1)
    assert list(curves.columns[2:4]) == ["balanced_accuracy", "macro_f1"]
    telling, noise = curves.iloc[0], curves.iloc[1]
    assert abs(telling.accuracy - noise.accuracy) < 0.01
    assert telling.balanced_accuracy > noise.balanced_accuracy + 0.15
    assert telling.macro_f1 > noise.macro_f1 + 0.08
    svm = LinearSVC(class_weight="balanced")
    predicted = cross_val_predict(svm, stats.zscore(values)[:, :3], labels, cv=oracle.FOLDS)
    expected = (
        balanced_accuracy_score(labels, predicted),
        f1_score(labels, predicted, average="macro"),
    )
    assert (telling.balanced_accuracy, telling.macro_f1) == pytest.approx(expected, abs=1e-3)


def test_a_numeric_target_gets_r2():
    values = np.random.default_rng(0).standard_normal((1000, 12))
    y = values[:, :3].sum(axis=1) + values[:, 11]
    curves = compare(values[:, :11], [dfs.AutoSelector(), dfs.FisherSelector()], y, m=3, n_random=1)
    assert list(curves.columns[2:]) == [
        "r2",
        "explained_variance",
        "neighbors_preserved",
        "redundancy",
    ]
    expected = r2_score(y, cross_val_predict(Ridge(), values[:, :3], y))
    assert_allclose(curves.r2[:2], expected, atol=0.005)
    with pytest.raises(dfs.InputError, match="r2 needs a target of numbers"):
        compare(values, [], np.where(y > 0, "up", "down"), measures="r2")


@pytest.fixture
def few_passes(monkeypatch):
    """As many as a large table gets."""
    monkeypatch.setattr("dfs.evaluation.incremental.ENOUGH_STEPS", 0)


def overlapping_classes(n_rows):
    """Sorted by class, and too close together for any scorer to be always right."""
    random, labels = np.random.default_rng(0), np.arange(n_rows) * 3 // n_rows
    return random.standard_normal((n_rows, 6)) + 2.5 * np.eye(3, 6)[labels], labels


@pytest.mark.parametrize("room", [True, False])
@pytest.mark.parametrize("n_classes", [2, 24])
def test_minibatches_mix_the_classes_and_lose_no_row(room, n_classes, monkeypatch):
    monkeypatch.setattr("dfs.evaluation.incremental.has_room", lambda size: room)
    rows = np.arange(960)
    classes = rows * n_classes // 960
    minibatches = Minibatches(RowBlocks.spread(rows, np.arange(0, 961, 40)), classes, row_bytes=8)
    first, second = list(minibatches), list(minibatches)
    assert sorted(row for _, numbers in first for row in numbers) == rows.tolist()
    assert len(second) == 3
    for blocks, numbers in second:
        assert blocks.gather().tolist() == numbers.tolist()
        assert {len(set(classes[block])) for block in blocks.collect()} == {n_classes}


def held_out(scorer, *models):
    return held_out_measures(scorer.labels, {it: scorer.predictions(it, range(5)) for it in models})


def test_dask_ml_agrees_on_a_rare_class_and_a_quantity(few_passes):
    random = np.random.default_rng(0)
    table, labels = random.standard_normal((4000, 3)), np.arange(4000) < 160
    table[labels] += 1
    truth = replace(
        ClassLabels.of(labels), quantity=stats.zscore(table[:, 0] + random.random(4000))
    )
    spread = IncrementalScorer(RowBlocks.spread(table, np.array([0, 1000, 4000])), truth, 24)
    found, expected = (
        held_out(it, "balanced", "ridge") for it in (spread, InMemoryScorer(table, truth))
    )
    assert found == pytest.approx(expected, abs=0.03)


def test_dask_ml_agrees_with_the_gathered_scorer(stored, few_passes):
    values, labels = overlapping_classes(3000)
    table, truth = stored(values), ClassLabels.of(labels)
    spread = IncrementalScorer(RowBlocks.spread(table, np.array([0, 1000, 3000])), truth, 48)
    gathered = InMemoryScorer(table, truth)
    found, expected = (held_out(it, "plain") for it in (spread, gathered))
    assert 0.8 < expected["accuracy"] < 0.97
    assert found == pytest.approx(expected, abs=0.01)
    found, expected = (cluster_measures(truth, it.clusterings()) for it in (spread, gathered))
    assert found == pytest.approx(expected, abs=0.01)


def test_many_columns_of_noise_do_not_collapse_the_clusters():
    values, labels = overlapping_classes(3000)
    table = np.hstack([values, np.random.default_rng(1).standard_normal((3000, 58))])
    spread = IncrementalScorer(
        RowBlocks.spread(table, np.array([0, 3000])), ClassLabels.of(labels), 512
    )
    assert cluster_measures(spread.labels, spread.clusterings())["clustering_accuracy"] > 0.9


@pytest.mark.slow
def test_workers_score_what_is_too_large_to_gather(client, few_passes, monkeypatch):
    values, labels = overlapping_classes(1500)
    options = {"m": 2, "n_random": 1, "scale": "center"}
    expected = compare(sparse.csr_array(values), {"mine": [0, 1]}, labels, **options)

    def gathered(table, truth):
        assert table.shape[1] < 6
        return InMemoryScorer(table, truth)

    monkeypatch.setattr("dfs.evaluation.measures.InMemoryScorer", gathered)
    lazy = da.from_array(values, chunks=(400, -1))
    with dask.config.set({"dfs.gather-limit": 2 * values.nbytes}):
        curves = compare(lazy, {"mine": [0, 1]}, da.from_array(labels, chunks=700), **options)
    pd.testing.assert_frame_equal(curves, expected, rtol=0, atol=0.02)


def test_of_many_labels_only_a_sample_reaches_the_client(shrink, monkeypatch):
    labels = np.where(np.arange(len(X)) % 7, LABELS, np.nan)
    options = {"m": 3, "n_random": 1, "measures": "accuracy"}
    expected = compare(X, dfs.FisherSelector(), labels, max_samples=60, **options)
    shrink(MOST_SCORED_ROWS=60, FIRST_ROWS=60, SAMPLED_LABELS=60)
    gather, heights = RowBlocks.gather, []
    monkeypatch.setattr(RowBlocks, "gather", lambda it: heights.append(it.n_rows) or gather(it))
    lazy = da.from_array(X, chunks=(70, -1)), da.from_array(labels, chunks=40)
    assert_frame_equal(compare(lazy[0], dfs.FisherSelector(), lazy[1], **options), expected)
    assert max(heights) == 60


def test_the_sample_of_wide_rows_keeps_a_rare_class(shrink, monkeypatch):
    values, labels = np.random.default_rng(0).standard_normal((3000, 4)), np.arange(3000) < 8
    values[labels, 0] += 20
    shrink(SCORED_BYTES=200 * values[0].nbytes, FEWEST_SCORED_ROWS=100)
    sizes, of = [], ClassLabels.of
    monkeypatch.setattr(
        ClassLabels, "of", lambda it, seed: sizes.append((len(it), it.sum())) or of(it, seed)
    )
    curves = compare(values, {"mine": [0]}, labels, n_random=1, measures="accuracy")
    ((n_scored, n_rare),) = sizes
    assert 200 <= n_scored <= 208
    assert (n_rare, curves.accuracy[0]) == (8, 1)


def test_workers_read_and_keep_the_labels_of_a_file(client, tmp_path):
    path = write_anndata(annotated(X, LABELS), tmp_path / "a.h5ad")
    options = {"m": 3, "n_random": 1, "measures": "accuracy"}
    curves = compare(path, dfs.FisherSelector(), "kind", **options)
    assert_frame_equal(curves, compare(X, dfs.FisherSelector(), LABELS, **options))
