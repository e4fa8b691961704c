import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from dfs.solver import irls
from tests import planted
from tests.oracles import bsfs, columns


def problem(n_rows, n_columns, beta):
    both = columns.design(planted.factors(n_rows, n_columns + 3), "zscore")
    Z, Y = both[:, 3:], np.linalg.qr(both[:, :3])[0]
    return Z, Y, beta * 2 * np.linalg.norm(Z.T @ Y, axis=1).max()


def solve(Z, Y, penalty, ridge):
    """W, and the objective after each step."""
    G, B = Z.T @ Z, Z.T @ Y
    design = irls.Design(len(Z), np.diag(G), lambda some: G[np.ix_(some, some)], G.__matmul__)
    regression, costs = irls.SparseRegression(design, B, penalty, ridge), []
    while len(costs) < 4 or costs[-3] - costs[-1] > 1e-15:
        for step in (lambda: regression.improve(B, 0), lambda: regression.admit(B)):
            step()
            costs.append(bsfs.regression_cost(Z, Y, regression.weights, penalty, ridge))
    assert regression.cost(B) + np.square(Y).sum() == pytest.approx(costs[-1])
    return regression.weights, costs


@pytest.mark.parametrize("shape", [(80, 15), (10, 60)], ids=["tall", "wide"])
@pytest.mark.parametrize(("beta", "ridge"), [(0.05, 1e-4), (0.3, 1e-4), (0.9, 0), (0.3, 0.5)])
def test_it_descends_to_the_multi_task_elastic_net(shape, beta, ridge):
    Z, Y, penalty = problem(*shape, beta)
    weights, costs = solve(Z, Y, penalty, ridge)
    expected = bsfs.best_weights(Z, Y, penalty, ridge)
    assert np.diff(costs).max() <= 1e-12
    assert_allclose(weights, expected, atol=1e-4)
    assert_array_equal(weights.any(axis=1), expected.any(axis=1))


def test_rows_outside_the_first_working_set_are_admitted(monkeypatch):
    Z, Y, penalty = problem(80, 60, 0.3)
    expected = bsfs.best_weights(Z, Y, penalty, 1e-4)
    support = np.flatnonzero(expected.any(axis=1))
    size = len(support) + 2
    assert not np.isin(support, np.argsort(-np.linalg.norm(Z.T @ Y, axis=1))[:size]).all()
    monkeypatch.setattr(irls, "WORKING_SET", size)
    assert_allclose(solve(Z, Y, penalty, 1e-4)[0], expected, atol=1e-4)
