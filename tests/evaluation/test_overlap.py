from itertools import combinations

import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose

import dfs
from dfs.evaluation import stability, sweep
from tests import planted
from tests.blocks.test_passes import Log, logged
from tests.oracles.draws import sample_rows

X = planted.factors(80, 14)


def watched(tmp_path):
    log = Log(tmp_path / "reads")
    return da.from_array(X, chunks=(20, -1)).map_blocks(logged, log, meta=np.empty((0, 0))), log


def test_stability_is_the_overlap_of_separate_fits(stored):
    frame = stability(stored(X), dfs.MarkovSelector(5), n_draws=3, fraction=0.5)
    draws = [stored(X[sample_rows(80, 40, seed)]) for seed in range(3)]
    picks = [dfs.MarkovSelector(5).fit(draw).selected_ for draw in draws]
    shares = [[len({*a[:m]} & {*b[:m]}) / m for a, b in combinations(picks, 2)] for m in frame.m]
    assert frame.m.tolist() == [1, 2, 3, 5]
    assert_allclose(frame.overlap, np.mean(shares, axis=1))
    assert_allclose(frame.least_overlap, np.min(shares, axis=1))
    assert_allclose(frame.chance, frame.m / 14)


def test_planted_columns_are_stable_and_noise_is_not():
    values, labels, _ = planted.clusters(n_columns=60)
    lazy, selector = da.from_array(values, chunks=(50, -1)), dfs.FisherSelector()
    assert stability(lazy, selector, labels, m=6).overlap.item() == 1
    assert stability(values, selector, np.sort(labels), m=6, fraction=0.4).overlap.item() < 0.6


@pytest.mark.parametrize(
    ("kind", "parameter", "values"),
    [
        (dfs.LaplacianSelector, "bandwidth_scale", [0.2, 0.4, 3]),
        (dfs.LaplacianSelector, "n_neighbors", [2, 30]),
        (dfs.LaplacianSelector, "scale", ["zscore", "center"]),
        (dfs.MarkovSelector, "threshold", [0.6, 0.1, 0.4, None]),
    ],
)
def test_a_sweep_picks_what_separate_fits_do(placement, kind, parameter, values):
    frame = sweep(X, kind(8, selection="top"), parameter, values)
    fits = [kind(8, selection="top", **{parameter: value}).fit(X) for value in values]
    picks = [fit.selected_.tolist() for fit in fits]
    assert frame.selected.tolist() == picks
    assert len(set(map(tuple, picks))) > 1
    assert_allclose(frame.overlap[:2], [np.nan, len({*picks[0]} & {*picks[1]}) / 8])


@pytest.mark.parametrize("wide", [False, True])
def test_a_sweep_of_thresholds_reads_no_more_than_one_fit(tmp_path_factory, wide, shrink):
    if wide:
        shrink(WIDEST_HELD_GRAM=4)
    selector = dfs.MarkovSelector(4, threshold=0.3, selection="top" if wide else "cover")
    (once, one_fit), (often, swept) = (watched(tmp_path_factory.mktemp("log")) for _ in range(2))
    selector.fit(once)
    assert len(sweep(often, selector, "threshold")) == 6
    assert 1 <= swept.passes() <= one_fit.passes()


def test_a_sweep_of_bandwidths_reads_once_for_moments_and_once_for_neighbours(placement, tmp_path):
    lazy, log = watched(tmp_path)
    sweep(lazy, dfs.LaplacianSelector(4), "bandwidth_scale", [0.5, 1, 2])
    assert log.passes() == 2 + 3  # and once a value for the scores


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: sweep(X, dfs.MarkovSelector(), "bandwidth_scale"), "must be one of"),
        (lambda: sweep(X, dfs.MarkovSelector(), "damping"), "at least two values"),
        (lambda: sweep(X, dfs.MarkovSelector(), "threshold", [0.5, "high"]), "must be a number"),
        (lambda: sweep(X, "markov", "threshold"), "Expected a selector"),
        (lambda: stability(X, dfs.MarkovSelector(), fraction=1), "fraction"),
        (lambda: stability(X, dfs.MarkovSelector(), n_draws=1), "n_draws"),
        (lambda: stability(X, dfs.LaplacianSelector(graph=planted.path(80))), "all the rows"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(dfs.InputError, match=message):
        call()
