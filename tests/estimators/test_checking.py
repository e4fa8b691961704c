import dask.array as da
import numpy as np
import pandas as pd
import pytest

import dfs
from dfs.estimators.checking import check

SHAPES = {
    "normal": lambda values: values,
    "skewed": lambda values: np.exp(1.5 * values),
    "half zeros": lambda values: np.maximum(values, 0),
}


def rows(n_rows, seed, shape="normal", copies=3):
    random = np.random.default_rng(seed)
    values = np.repeat(SHAPES[shape](random.normal(size=(n_rows, 12 // copies))), copies, axis=1)
    return values * (1 + 0.05 * random.normal(size=values.shape))


def broken(result, values):
    return {(it.kind, it.name) for it in check(result, values).broken}


@pytest.mark.parametrize("shape", SHAPES)
def test_few_sound_rows_pass(shape):
    result = dfs.ReconstructionSelector(min_r2=0.95).fit(rows(1000, 0, shape)).result_
    assert not any(broken(result, rows(20, seed, shape)) for seed in range(1, 31))


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize(("factor", "kind"), [(100, "unit"), (0, "varies"), (np.nan, "present")])
@pytest.mark.parametrize("selector", [dfs.ReconstructionSelector, dfs.SeparationSelector])
def test_a_spoilt_pick_is_named_though_the_picks_rebuild_nothing(selector, shape, factor, kind):
    result = selector(3).fit(rows(600, 0, shape, copies=1), np.arange(600) % 2).result_
    new = rows(60, 1, shape, copies=1)
    assert not broken(result, new)
    new[:, result.selected[1]] *= factor
    assert (kind, result.names[1]) in broken(result, new)


def test_the_figures_are_those_of_the_saved_least_squares_for_any_chunks():
    old, new = rows(500, 0), rows(90, 1)
    selector = dfs.ReconstructionSelector(4).fit(old)
    lost = np.setdiff1d(range(12), selector.selected_)[0]
    new[:, lost] = np.random.default_rng(2).normal(size=90)
    errors = new - selector.result_.reconstruct(selector.transform(new))
    r2, stated = 1 - np.square(errors).mean(axis=0) / old.var(axis=0), selector.result_.explain()
    for values in (new, da.from_array(new, (7, -1))):
        promises = [it for it in check(selector.result_, values).promises if it.kind == "r2"]
        assert [it.name for it in promises if it.broken] == [f"x{lost}"]
        for it in promises:
            assert (it.expected, it.found) == pytest.approx(
                (stated["r2"][it.name], r2[int(it.name[1:])])
            )


def test_separation_promises_nothing_of_the_other_columns():
    result = dfs.SeparationSelector(3).fit(old := rows(300, 0), old[:, 0] > 0).result_
    new = rows(100, 1)
    new[:, np.setdiff1d(range(12), result.selected)] *= 100
    assert not broken(result, new)


def mostly_missing(seed, share):
    """Return a table whose label is told by whether a test was made, and not by its outcome."""
    random = np.random.default_rng(seed)
    table = pd.DataFrame(random.normal(size=(3000, 3)), columns=["a", "b", "test"])
    is_made = random.random(3000) < share
    table["test"] = table["test"].where(is_made)
    return table, is_made ^ (random.random(3000) < 0.05)


@pytest.mark.parametrize("share", [0.01, 0.2])
@pytest.mark.parametrize(
    "selector",
    [dfs.SeparationSelector(1), dfs.ReconstructionSelector(1, keep=["test"], nan_policy="mean")],
)
def test_a_pick_that_is_mostly_missing_holds_until_it_is_empty(selector, share):
    result, (new, _) = selector.fit(*mostly_missing(0, share)).result_, mostly_missing(1, share)
    assert result.names == ["test"]
    assert not broken(result, new)
    assert not broken(result, new[:3].assign(test=np.nan))
    assert broken(result, new.assign(test=np.nan)) == {("present", "test")}


def test_a_copy_with_gaps_is_held_to_the_r2_of_its_filled_values():
    old, new = rows(3000, 0), rows(3000, 1)
    for values in (old, new):
        values[np.arange(3000) % 10 < 7, 1] = np.nan
    result = dfs.ReconstructionSelector(4, keep=[0], nan_policy="mean").fit(old).result_
    assert 0.2 < result.explain()["r2"]["x1"] < 0.4
    assert not broken(result, new)
