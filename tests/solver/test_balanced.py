import numpy as np
import pytest
from sklearn.metrics import adjusted_rand_score

from dfs.kernels import kmeans as balanced
from tests import planted
from tests.oracles import bsfs


def test_the_cost_from_sums_is_that_of_the_rows_even_with_an_empty_cluster():
    Y = np.linalg.qr(planted.factors(60, 4))[0]
    labels = np.random.default_rng(0).choice([0, 1, 3], 60, p=[0.6, 0.3, 0.1])
    members = np.eye(4)[labels]
    found = balanced.cluster_cost(members.T @ Y, members.sum(axis=0), 5)
    assert found == pytest.approx(bsfs.cluster_cost(Y, labels, 4, 5))


def test_the_first_labels_follow_direction_and_not_length():
    random = np.random.default_rng(0)
    truth = np.arange(90) % 3
    rows = (np.eye(3)[truth] + random.normal(0, 0.05, (90, 3))) * random.uniform(0.1, 9, (90, 1))
    labels = balanced.first_labels(rows, balanced.first_centres(rows, 3, seed=0))
    assert adjusted_rand_score(truth, labels) == 1


@pytest.mark.parametrize(("weight", "least", "most"), [(0, 200, 200), (0.3, 250, 500)])
def test_prices_move_rows_to_the_smaller_cluster(weight, least, most):
    rows, means = np.linspace(0, 1, 1000)[:, None], np.array([[0.0], [0.4]])
    prices = balanced.cluster_prices(rows, means, weight)
    labels = (np.square(rows - means.T) + prices).argmin(axis=1)
    assert least <= (labels == 0).sum() <= most
