import json
import re
from inspect import signature

import numpy as np
import pytest

import dfs
from tests.public import SELECTORS


@pytest.fixture
def selected(run):
    def report(*arguments):
        outcome = run("select", *arguments, "--json")
        assert outcome.status == 0, outcome.err
        return json.loads(outcome.out)

    return report


@pytest.mark.parametrize("selector", SELECTORS)
def test_each_parameter_has_a_flag_whose_help_gives_the_true_default(help_of, selector):
    for name, parameter in signature(SELECTORS[selector]).parameters.items():
        stated = re.search(r"\(default: (.*)\)", help_of[f"--{name.replace('_', '-')}"])
        assert stated is None or stated[1] == str(parameter.default)


@pytest.mark.parametrize(("k", "count"), [("1", 1), ("5", 5), ("0.5", 6), (".01", 1)])
def test_k_is_a_count_or_a_fraction(selected, store, k, count):
    assert len(selected(store, "--method", "markov", "-k", k)["selected"]) == count


@pytest.mark.parametrize("k", ["0", "13", "1.5", "many"])
def test_an_impossible_k_is_refused_with_both_numbers(refusal, store, k):
    message = refusal("select", store, "-k", k)
    assert k in message
    assert "12" in message


def test_flags_reach_the_selector(selected, store):
    flags = "--clusters 3 --beta 0.2 --subspace TRUE --bandwidth 2.5 --n-neighbors 7 --seed 4"
    expected = {
        "n_clusters": 3,
        "beta": 0.2,
        "subspace": True,
        "bandwidth": 2.5,
        "n_neighbors": 7,
        "random_state": 4,
    }
    assert selected(store, "-k", 4, *flags.split())["parameters"].items() >= expected.items()


@pytest.mark.parametrize(
    ("method", "flag", "owner"), [("bsfs", "--damping", "markov"), ("laplacian", "--beta", "bsfs")]
)
def test_another_methods_option_is_refused_by_name(refusal, store, method, flag, owner):
    message = refusal("select", store, "--method", method, flag, 0.5)
    assert f"{flag} is not an option of {method}" in message
    assert f"--method {owner}" in message


def test_columns_by_name_or_number(selected, write_store):
    store = write_store(["a,b", "7", *"cdefghijkl"])
    flags = ["--keep", "a,b", "--keep", "7, l,10", "--exclude", "c,d"]
    report = selected(store, "--method", "markov", "-k", 10, *flags)
    assert report["selected"][:4] == [0, 1, 11, 10]
    assert not {2, 3} & set(report["selected"])


def test_an_unknown_column_is_named(refusal, store):
    assert "absent" in refusal("select", store, "--keep", "c1,absent")


def test_a_prior_from_a_file(selected, store, tmp_path):
    prior = np.arange(1.0, 13)
    np.savetxt(tmp_path / "prior.txt", prior)
    flags = ["--method", "markov", "--damping", 0, "--prior", tmp_path / "prior.txt"]
    np.testing.assert_allclose(selected(store, *flags)["scores"], prior / prior.sum())


def test_a_prior_that_is_not_numbers(refusal, store, tmp_path):
    (tmp_path / "prior.txt").write_text("weight\n1\n")
    flags = ["--method", "markov", "--prior", tmp_path / "prior.txt"]
    assert "one number a line" in refusal("select", store, *flags)


def test_a_saved_graph(selected, store, values, tmp_path):
    graph = dfs.sample_graph(values, 3)
    graph.save(tmp_path / "graph")
    report = selected(store, "--method", "laplacian", "--graph", tmp_path / "graph")
    expected = dfs.LaplacianSelector(graph=graph).fit(values).scores_
    np.testing.assert_allclose(report["scores"], expected)
