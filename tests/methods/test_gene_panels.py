"""Separation on counts, for a panel that is to be ordered: limits, markers, backups and a base."""

import json
import re
from dataclasses import replace

import dask
import dask.array as da
import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from scipy import sparse

import dfs
from dfs.errors import InputError, SelectionWarning
from dfs.result.record import summary_of
from dfs.selection.base_panel import MOST_STAND_INS
from tests.genes import LEVELS, MARKERS, TYPES, atlas
from tests.report.pages import page_of


def selector(count, **options):
    return dfs.SeparationSelector(count, normalize="counts", **options)


def levels_of(X, labels):
    cells = pd.DataFrame(X.toarray())
    means, shares = (it.groupby(labels).mean().to_numpy() for it in (cells, cells > 0))
    return means.max(axis=0), shares[means.argmax(axis=0), np.arange(X.shape[1])]


def type_of(genes):
    return [TYPES[gene // len(LEVELS)] if gene < MARKERS else None for gene in genes]


def numbers(result, names):
    return [result.feature_names.tolist().index(name) for name in names]


@pytest.fixture(scope="module")
def fitted():
    X, y = atlas()
    return X, y, selector(10).fit(X, y).result_


@pytest.mark.parametrize("form", [lambda X: X, lambda X: da.from_array(X.toarray(), (170, -1))])
@pytest.mark.parametrize("has_labels", [True, False])
def test_expression_is_the_mean_raw_count_in_the_highest_group(form, has_labels):
    X, y = atlas()
    found = selector(10).fit(form(X), y if has_labels else None)
    table = found.result_.explain()[["expression", "detected"]]
    assert_allclose(table.to_numpy().T, levels_of(X, np.asarray(found.labels_)))


@pytest.mark.parametrize("has_labels", [True, False])
def test_the_counts_of_more_rows_add_up(has_labels):
    X, y = atlas()
    first = (np.arange(600) < 400) & ((y != "NK") | (not has_labels))
    found, groups = selector(10, max_expression=20), np.empty(600, object)
    for rows in map(np.flatnonzero, (first, ~first)):
        found.partial_fit(X[rows], y[rows] if has_labels else None)
        groups[rows] = y[rows] if has_labels else found.labels_
    expression, detected = levels_of(X, groups)
    assert_allclose(found.result_.explain()[["expression", "detected"]].T, [expression, detected])
    assert expression[found.selected_].max() <= 20


def test_limits_hold_in_a_fit_and_in_reselect_and_are_explained(fitted, tmp_path):
    X, y, free = fitted
    limits, expression = {"min_expression": 1, "max_expression": 20}, levels_of(X, y)[0]
    result = dfs.AutoSelector(10, normalize="counts", **limits).fit(X, y).result_
    status = result.explain()["status"].to_numpy()
    assert ((status == "too_low") == (expression < 1)).all()
    assert ((status == "too_high") == (expression > 20)).all()
    assert set(type_of(result.selected)) == set(TYPES)
    assert expression[free.selected].max() > 20
    free.reselect(**limits).save(tmp_path / "run")
    saved = dfs.load_result(tmp_path / "run")
    assert saved.names == result.names
    assert saved.reselect(7).names == result.names[:7]
    assert saved.reselect(min_expression=None, max_expression=None).names == free.names


@pytest.mark.parametrize("has_labels", [True, False])
def test_limits_find_markers_below_thousands_of_higher_genes(has_labels):
    X, y = atlas(400, 2000, levels=np.full(8, 1.0))
    random = np.random.default_rng(1)
    high = random.poisson(random.gamma(2, 4, (5, 2300))[np.searchsorted(np.sort(TYPES), y)] + 8.0)
    X = sparse.hstack([X, sparse.csr_array(high * 1.0)], format="csr")
    found = selector(10, max_expression=4).fit(X, y if has_labels else None)
    assert set(type_of(found.selected_)) == set(TYPES)


def test_a_kept_gene_outside_the_limits_is_kept_and_named(fitted):
    X, y, free = fitted
    with pytest.warns(SelectionWarning, match=r"outside max_expression=20: x0 \(\d+"):
        result = selector(10, keep=[0, 4], max_expression=20).fit(X, y).result_
    with pytest.warns(SelectionWarning, match="outside max_expression=20: x0 "):
        assert free.reselect(keep=[0, 4], max_expression=20).names == result.names
    assert result.names[:2] == ["x0", "x4"]


@pytest.mark.parametrize(
    ("limits", "message"),
    [
        ({"min_expression": 100}, "With min_expression=100, only 1 genes can be picked, and 10"),
        ({"min_expression": 3, "max_expression": 2}, "is above max_expression=2"),
        ({"max_expression": -1}, "max_expression must be a number"),
    ],
)
def test_limits_that_cannot_hold_are_refused(fitted, limits, message):
    X, y, free = fitted
    with pytest.raises(InputError, match=message):
        selector(10, **limits).fit(X, y)
    with pytest.raises(InputError, match=message):
        free.reselect(**limits)


def test_limits_need_counts(fitted):
    X, y, result = fitted
    values = np.log1p(X.toarray())
    for table in (values, np.where(values == 0, np.nan, values)):
        with pytest.raises(InputError, match="X was not taken as counts"):
            dfs.SeparationSelector(5, max_expression=3).fit(table, y)
    summary = summary_of(result)
    old = replace(summary, criterion=replace(summary.criterion, raw_counts=None))
    for run in (replace(result, _summary=old), dfs.VarianceSelector(5).fit(values).result_):
        with pytest.raises(InputError, match="which this run does not hold"):
            run.reselect(max_expression=3)


def test_only_specific_genes_mark_a_type(fitted):
    result = fitted[2].reselect(70, keep=range(70), data=fitted[:2])
    assert result.explain()["marks"].iloc[:70].fillna("").tolist() == [
        kind or "" for kind in type_of(range(70))
    ]
    for kind, markers in result.groups()["markers"].items():
        assert type_of(numbers(result, markers)) == [kind] * len(LEVELS)


def test_a_backup_in_its_picks_place_keeps_the_held_out_figures():
    X, y = atlas(1500, levels=np.array([2, 1.9, 1.8, 1.7, 1.6, 0.1, 0.1, 0.1]))
    result = selector(5).fit(X, y).result_
    backups, recall = result.explain()["backups"], result.groups()["recall"]
    for pick in result.names:
        others = [name for name in result.names if name != pick]
        assert len(backups[pick]) == 3
        assert len(set(type_of(numbers(result, [pick, *backups[pick]])))) == 1
        swapped, without = (
            result.reselect(5, keep=[*others, it], data=(X, y)).groups()["recall"].mean()
            for it in (backups[pick][0], "x100")
        )
        assert without < swapped
        assert swapped > recall.mean() - 0.025


def test_the_only_good_marker_of_a_type_has_no_backup():
    X, y = atlas(levels=np.array([3, 0.2, 0.2, 0.2, 0, 0, 0, 0]))
    result = selector(4).fit(X, y).result_
    assert result.explain().loc[result.names, "backups"].tolist() == [[]] * 4


def test_backups_can_be_picked_and_no_two_picks_share_the_first(fitted):
    costs = np.where(np.arange(200) % 8 == 5, 9, 1)
    result = fitted[2].reselect(budget=5, costs=costs, exclude=[4], max_expression=26)
    table = result.explain()
    backups = numbers(result, table.loc[result.names, "backups"].sum())
    assert backups
    assert not {4, *result.selected} & set(backups)
    assert (costs[backups] == 1).all()
    assert table["expression"].iloc[backups].max() <= 26
    firsts = [it[0] for it in fitted[2].explain()["backups"].dropna()]
    assert len(set(firsts)) == 10
    assert json.loads(result.to_json())["explanation"]["backups"] == table["backups"].tolist()


@pytest.fixture(scope="module")
def with_base():
    """The base has every marker but those of the rare type. The last genes are copies of some."""
    X, y = atlas(500, 5300)
    X = sparse.hstack([X, X[:, :32]], format="csr")
    base = [*range(5100, 131, -1), *range(31, -1, -1)][1:]
    return X, y, base, selector(5010, keep=base).fit(X, y).result_


def test_new_picks_add_what_a_large_base_lacks(with_base):
    _, _, base, result = with_base
    assert result.selected[:5000].tolist() == base
    new = result.selected[5000:]
    assert len(new) == 10
    assert type_of(new[:2]) == ["rare", "rare"]
    assert new.max() < 5300
    assert len(summary_of(result).covariance.candidates) == 2000
    assert result.explain()["expression"].notna().all()


def test_a_panel_with_a_large_base_predicts_as_it_says(with_base):
    result, (X, y) = with_base[3], atlas(500, 5300, seed=1)
    X = sparse.hstack([X, X[:, :32]], format="csr")
    found = result.predict(X[:, np.sort(result.selected)])
    assert (found == y).mean() == pytest.approx(result.groups()["recall"].mean(), abs=0.02)
    assert (found == y).mean() > 0.95


def test_the_report_lists_the_new_picks_after_a_large_base(with_base, tmp_path):
    result = with_base[3]
    page = page_of(result, tmp_path)
    picks = page.split('<div id="picks"')[1].split("</table>")[0]
    assert re.findall(r'<td class="name"><bdi>(.*?)<', picks) == result.names[5000:]
    assert "leaves out 5,000 kept columns" in page
    drawn = dfs.plot.markers(result, ax=Figure().subplots()).get_xticklabels()
    assert {it.get_text() for it in drawn} > set(result.names[5000:])


def test_a_marker_that_more_rows_lack_is_not_blamed_on_their_batches():
    X, y = atlas()
    X, batch, first = X.toarray(), np.arange(600) % 3, np.arange(600) < 500
    X[~first, 0] = 0
    found = selector(10).fit(X[first], y[first], batch=batch[first])
    found.partial_fit(X[~first], y[~first], batch=batch[~first])
    assert found.result_.diagnostics["batch_columns"] == []


def test_a_large_base_stays_through_reselect_and_more_rows(with_base):
    X, y, base, result = with_base
    assert result.reselect(5004).names == result.names[:5004]
    assert result.reselect(5000).selected.tolist() == base
    with pytest.raises(InputError, match="so 5010 would add 10"):
        result.reselect(10)
    found = selector(5010, keep=base).fit(X[:300], y[:300]).partial_fit(X[300:], y[300:])
    assert found.selected_[:5000].tolist() == base
    assert found.result_.groups()["recall"].min() > 0.9


def test_random_labels_read_as_chance_with_a_large_base():
    X, y = atlas(200, 4500)
    labels = np.random.default_rng(5).permutation(y)
    result = selector(4010, keep=range(4000)).fit(X, labels).result_
    assert result.groups()["recall"].mean() < 0.32


@pytest.mark.parametrize("kept", [MOST_STAND_INS, 700])
def test_picks_after_hundreds_of_kept_genes_are_still_greedy(kept):
    X, y = atlas(300, 900)
    result = selector(kept + 80, keep=range(100, 100 + kept)).fit(X, y).result_
    assert set(type_of(result.selected[kept : kept + 5])) == set(TYPES)
    assert result.explain()["gain"].iloc[result.selected[kept:]].notna().all()
    paid = result.reselect(budget=2 * (kept + 5), costs=np.full(900, 2))
    assert paid.names == result.names[: kept + 5]


def test_batches_and_checkpoints_leave_the_raw_counts_as_they_are(tmp_path):
    X, y = atlas()
    with dask.config.set({"dfs.work-dir": str(tmp_path)}):
        fits = [selector(10).fit(X, y, batch=np.arange(600) % 2).result_ for _ in range(2)]
    assert "groups" in fits[1].diagnostics["resumed"]
    for result in fits:
        assert_allclose(result.explain()[["expression", "detected"]].T, levels_of(X, y))
