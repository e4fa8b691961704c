from io import BytesIO

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose

import dfs
from dfs import plot

SIZES = {r"$\no^$": 60, "b": 30, "c": 20, "like c": 10}
LABELS = np.repeat(list(SIZES), list(SIZES.values()))
RATES = 0.4 + 4 * np.eye(3, 9)[np.repeat([0, 1, 2, 2], list(SIZES.values()))]
FRAME = pd.DataFrame(np.random.default_rng(0).poisson(RATES)).add_prefix("$gene^")


@pytest.fixture(scope="module")
def result(tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    dfs.SeparationSelector(6).fit(FRAME, LABELS).result_.reselect(4, data=(FRAME, LABELS)).save(
        folder
    )
    return dfs.load_result(folder)


def drawn(picture, result):
    """The axes, and the names along x and y."""
    ax = picture(result, ax=Figure().subplots())
    ax.figure.savefig(BytesIO(), dpi=30)
    return ax, *([it.get_text() for it in axis.get_ticklabels()] for axis in (ax.xaxis, ax.yaxis))


def test_a_dot_has_its_groups_mean_and_share_of_values(result):
    ax, picks, rows = drawn(plot.markers, result)
    assert set(picks) == set(result.names)
    assert set(rows) == {f"{name} ({size})" for name, size in SIZES.items()}
    groups, dots = [row.rpartition(" ")[0] for row in rows], ax.collections[0]
    means = FRAME[picks].groupby(LABELS).mean().loc[groups]
    levels = (means - means.min()) / (means.max() - means.min())
    shares = FRAME[picks].ne(0).groupby(LABELS).mean().loc[groups].to_numpy()
    x, y = dots.get_offsets().T.astype(int)
    assert_allclose(dots.get_array(), levels.to_numpy()[y, x], atol=1e-6)
    assert_allclose(dots.get_sizes() / dots.get_sizes().max(), shares[y, x] / shares.max())
    marked = [groups.index(name) for name in result.explain()["marks"][picks]]
    assert marked == sorted(marked)


def test_the_map_has_each_pairs_confusion_and_similar_groups_adjacent(result):
    ax, groups, _ = drawn(plot.confusions, result)
    cells = pd.DataFrame(ax.images[0].get_array(), groups, groups)
    for a, b, _, _, confusion in result.confusions().itertuples(index=False):
        assert cells.loc[a, b] == cells.loc[b, a] == pytest.approx(confusion)
    assert abs(groups.index("c") - groups.index("like c")) == 1


def test_the_worst_pair_is_named_under_the_picks(result):
    worst = result.confusions()["confusion"].max()
    assert "4 groups, of 10 to 60 rows" in result._repr_html_()
    assert f"The worst: c and like c ({worst:.0%})" in result._repr_html_()


def test_of_many_groups_and_picks_the_telling_ones_are_shown():
    X, labels = np.random.default_rng(0).normal(size=(400, 70)), np.arange(400) % 80
    many = dfs.SeparationSelector(65).fit(X, labels).result_
    ax, picks, rows = drawn(plot.markers, many)
    assert ax.get_title() == "Markers: first 60 of 65 picks in 64 of 80 groups"
    assert {f"{group} (5)" for group in many.explain()["marks"][picks]} <= set(rows)
    ax, groups, _ = drawn(plot.confusions, many)
    assert len(groups) == 64
    assert ax.images[0].get_array().max() == pytest.approx(many.confusions()["confusion"].max())


@pytest.mark.parametrize("picture", [plot.markers, plot.confusions])
def test_a_selection_without_groups_is_refused_with_the_remedy(picture):
    with pytest.raises(dfs.InputError, match=r"no groups of rows to draw\. Use SeparationSelector"):
        picture(dfs.VarianceSelector(2).fit(FRAME))
