import dataclasses
import sys
from io import BytesIO
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from matplotlib.figure import Figure
from matplotlib.text import Text
from numpy.testing import assert_allclose, assert_array_equal

import dfs
from dfs import evaluation, plot
from tests import planted

X = planted.clusters(n_columns=30).X
OF_A_RESULT = sorted(set(plot.__all__) - {"confusions", "image", "markers", "quality", "stability"})


@pytest.fixture(scope="module")
def result():
    """Its names are bad mathtext, which could not be drawn if they were parsed."""
    frame = pd.DataFrame(X, columns=[rf"$\no{column}^$" for column in range(30)])
    return dfs.BalancedSpectralSelector(3, n_clusters=3).fit(frame).result_


@pytest.fixture
def ax():
    return Figure().subplots()


def drawn_texts(ax):
    ax.figure.savefig(BytesIO(), dpi=30)
    return [text.get_text() for text in ax.findobj(Text)]


@pytest.mark.parametrize("name", OF_A_RESULT)
def test_each_picture_draws_on_the_given_axes(result, ax, name):
    assert getattr(plot, name)(result, ax=ax) is ax
    assert ax.has_data()
    assert ax.get_title() in drawn_texts(ax)
    assert not pyplot.get_fignums()


def test_a_fitted_selector_gets_a_new_figure_with_named_bars():
    fitted = dfs.MarkovSelector(1).fit(pd.DataFrame(X[:, :3], columns=["$a^$", "b\nc", "d" * 99]))
    pyplot.switch_backend("agg")
    ax = plot.scores(fitted)
    pyplot.close(ax.figure)
    assert {"$a^$", "b c", "d" * 11 + "…" + "d" * 11} <= set(drawn_texts(ax))
    assert [bar.get_width() for bar in ax.containers[0]] == list(fitted.scores_[fitted.selected_])


def test_a_hundred_thousand_scores_are_two_artists(result, ax):
    scores = np.random.default_rng(0).random(100_000)
    order = np.argsort(-scores)
    changes = {"scores": scores, "selected": order[:30_000], "ranking": np.argsort(order) + 1}
    wide = dataclasses.replace(result, feature_names=np.arange(100_000).astype(str), **changes)
    others, picks = plot.scores(wide, ax=ax).lines
    assert_array_equal(picks.get_xdata(), np.sort(wide.selected))
    assert others.get_rasterized()
    assert 1 <= len(ax.texts) <= 8


@pytest.mark.parametrize(("shape", "channels"), [((5, 6), 1), ((5, 2, 3), 3)])
def test_picks_land_on_their_pixels(result, ax, shape, channels):
    plot.image(result, shape, background=np.arange(30), ax=ax)
    row, column = np.divmod(result.selected // channels, shape[1])
    assert_array_equal(ax.lines[0].get_xydata(), np.column_stack([column, row]))
    assert ax.images[0].get_array().shape == shape[:2]


def test_the_histogram_is_of_the_chosen_similarity_and_has_the_threshold(ax):
    plot.similarities(dfs.MarkovSelector(3, similarity="cosine", threshold=0.4).fit(X), ax=ax)
    unit = X / np.linalg.norm(X, axis=0)
    counts = np.histogram(np.abs(unit.T @ unit)[np.triu_indices(30, 1)], 50, (0, 1))[0]
    assert ax.lines[0].get_xdata()[0] == 0.4
    assert_allclose(ax.patches[0].get_data().values, counts / counts.sum())


def test_redundancy_has_the_top_scores_above_and_the_picks_below(result, ax):
    cells, r = plot.redundancy(result, ax=ax).images[0].get_array(), np.abs(np.corrcoef(X.T))
    top = np.argsort(-result.scores)
    assert cells[0, 2] == pytest.approx(r[top[0], top[2]], abs=1e-3)
    assert cells[2, 0] == pytest.approx(r[result.selected[0], result.selected[2]], abs=1e-3)


def test_the_graph_names_the_picks_and_what_they_stand_for(result, ax):
    names = {text.get_text() for text in plot.feature_graph(result, ax=ax).texts}
    assert names == {*result.names, *result.stands_for()["name"]}
    assert len(names) > 3


def test_quality_has_a_line_for_each_method(ax):
    rows = [("$a^$", 4, 0.6), ("$a^$", 2, 0.5), ("random", 2, 0.1), ("all", 30, 0.7)]
    plot.quality(pd.DataFrame(rows, columns=["method", "m", "accuracy"]), ax=ax)
    assert [list(line.get_ydata()) for line in ax.lines] == [[0.5, 0.6], [0.1], [0.7, 0.7]]
    assert {"$a^$", "all 30 columns"} <= set(drawn_texts(ax))


def test_a_sweeps_overlaps_stand_between_its_values(ax):
    frame = pd.DataFrame({"parameter": "p", "value": [0.3, 0.5, "auto"], "overlap": [None, 0.9, 1]})
    assert_allclose(plot.stability(frame, ax=ax).lines[0].get_xydata(), [[0.5, 0.9], [1.5, 1]])
    assert {"0.3", "auto", "p"} <= set(drawn_texts(ax))


def test_the_frames_of_an_evaluation_are_drawn():
    selector, (first, second, third) = dfs.MarkovSelector(3), Figure().subplots(1, 3)
    curves = evaluation.compare(X, selector, n_random=1)
    line = plot.quality(curves, ax=first).lines[0]
    assert_array_equal(line.get_xydata(), curves[["m", "explained_variance"]][:3])
    overlaps = evaluation.stability(X, selector, n_draws=2)
    line = plot.stability(overlaps, ax=second).lines[0]
    assert_array_equal(line.get_xydata(), overlaps[["m", "overlap"]])
    plot.stability(evaluation.sweep(X, selector, "threshold", [None, 0.3]), ax=third)
    assert {"None", "0.3", "threshold"} <= set(drawn_texts(third))


def test_what_cannot_be_drawn_is_refused_by_name(result, ax):
    old = dfs.load_result(Path(__file__).parents[1] / "fixtures" / "result-v1")
    for name in set(OF_A_RESULT) - {"scores", "stage_times"}:
        with pytest.raises(dfs.InputError, match="laplacian result has no"):
            getattr(plot, name)(old, ax=ax)
    with pytest.raises(dfs.InputError, match="Call fit first"):
        plot.scores(dfs.MarkovSelector())
    with pytest.raises(dfs.InputError, match=r"30 columns; got \(5, 5\)"):
        plot.image(result, (5, 5))
    with pytest.raises(dfs.InputError, match="compare returns"):
        plot.quality(result)


def test_without_matplotlib_the_error_has_the_command(result, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib.pyplot", None)
    with pytest.raises(ImportError, match=r"pip install '\.\[plot\]'"):
        plot.scores(result)
