import json
import re

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import LogisticRegression

import dfs
from tests import planted
from tests.public import SELECTORS

X, LABELS, _ = planted.clusters(60, 8)
FRAME = pd.DataFrame(X, columns=list("abcdefgh"))
KINDS = np.where(np.arange(60) % 5, LABELS, -1)


@pytest.fixture
def table(tmp_path):
    FRAME.assign(kind=KINDS).to_parquet(tmp_path / "table.parquet")
    return tmp_path / "table.parquet"


@pytest.fixture
def scores(run, table):
    def of(method, *flags):
        outcome = run("select", table, "--labels", "kind", "--json", "--method", method, *flags)
        assert outcome.status == 0, outcome.err
        return json.loads(outcome.out)["scores"]

    return of


@pytest.mark.parametrize("name", ["SPEC", "Variance", "Fisher", "Random"])
def test_other_methods(scores, name):
    assert_allclose(scores(name.lower()), SELECTORS[f"{name}Selector"]().fit(X, KINDS).scores_)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_every_selector_is_a_method(run):
    offered = re.findall(r"\w+", re.search(r"says why:(.*?)--", run("select", "-h").out, re.S)[1])
    fitted = (selector(1).fit(np.abs(X), LABELS) for selector in SELECTORS.values())
    assert set(offered) == {selector.result_.method for selector in fitted}


@pytest.mark.parametrize(
    ("flags", "options"),
    [
        ("--prior f_stat --missing-label -1", {"prior": "f_stat", "missing_label": -1}),
        ("--feedback logistic", {"feedback": LogisticRegression()}),
        ("--modality 0:3,h --modality d,4", {"modalities": [0, 0, 0, 1, 1, 2, 2, 0]}),
    ],
)
def test_flags(scores, flags, options):
    expected = dfs.MarkovSelector(**options).fit(X, KINDS).scores_
    assert_allclose(scores("markov", *flags.split()), expected)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("edges.csv", "\ufeffsource,target,weight\r\na,c,2\r\nh,a,0.5\r\n\r\n"),
        ("edges.tsv", "a\tc\t2\nh\ta\t0.5"),
        ("edges.csv", "0, 2, 2\n7, 0, 0.5\n"),
    ],
)
def test_a_file_of_edges(scores, tmp_path, name, text):
    (tmp_path / name).write_bytes(text.encode())
    expected = dfs.MarkovSelector(domain_graph=[("a", "c", 2), ("h", "a", 0.5)]).fit(FRAME).scores_
    assert_allclose(scores("markov", "--domain-graph", tmp_path / name), expected)


def test_edges_between_semicolons_are_refused(refusal, table, tmp_path):
    (tmp_path / "edges.csv").write_text("a;c\n")
    flags = ["--method", "markov", "--domain-graph", tmp_path / "edges.csv"]
    assert "between commas" in refusal("select", table, *flags)


def test_a_method_that_needs_labels_names_the_flag(refusal, table):
    assert "--labels" in refusal("select", table, "--method", "fisher")
