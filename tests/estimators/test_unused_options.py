"""An option that takes no part in a fit is named, with the reason."""

import numpy as np
import pytest

import dfs
from tests import planted

X, LABELS, _ = planted.clusters()
ROWS, COLUMNS = planted.path(len(X)), planted.path(X.shape[1])
UNUSED = [
    (dfs.MarkovSelector, {}, {"max_redundancy": 0.3}),
    (dfs.ReconstructionSelector, {}, {"max_batch_variance": 1}),
    (dfs.LaplacianSelector, {"graph": ROWS}, {"n_neighbors": 7, "metric": "cosine"}),
    (dfs.LaplacianSelector, {"bandwidth": "binary"}, {"bandwidth_scale": 2}),
    (dfs.MarkovSelector, {"graph": COLUMNS}, {"similarity": "cosine"}),
    (dfs.MarkovSelector, {"domain_graph": COLUMNS, "domain_weight": 1}, {"graph": COLUMNS}),
    (dfs.MarkovSelector, {}, {"domain_weight": 0.2}),
    (dfs.MarkovSelector, {}, {"coupling": 0.5}),
    (dfs.MarkovSelector, {}, {"feedback_weight": 0.1, "feedback_rounds": 2}),
    (dfs.MarkovSelector, {}, {"missing_label": -1}),
    (dfs.SPECSelector, {}, {"n_clusters": 3}),
    (dfs.SeparationSelector, {}, {"n_clusters": 3, "grouping": "kmeans"}),
    (dfs.SeparationSelector, {}, {"n_neighbors": 7}),
    (dfs.VarianceSelector, {}, {"scale": "zscore"}),
]


@pytest.mark.parametrize(("kind", "used", "unused"), UNUSED)
def test_it_is_warned_of_and_changes_nothing(kind, used, unused):
    with pytest.warns(dfs.SelectionWarning, match=f"no effect: {', '.join(unused)}\\."):
        found = kind(4, **used, **unused).fit(X, LABELS)
    np.testing.assert_array_equal(found.scores_, kind(4, **used).fit(X, LABELS).scores_)
