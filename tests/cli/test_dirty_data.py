"""What select warns of, inspect lists; and what select refuses, inspect --strict does too."""

import json

import anndata
import numpy as np
import pandas as pd
import pytest

from tests.preprocessing import dirt

DIRT = {
    "duplicate_rows": dirt.repeated,
    "nearly_constant_columns": dirt.with_flags,
    "rounding": dirt.with_rounding,
}
MARKOV = "--method", "markov", "-k", 4


@pytest.mark.filterwarnings("default")
@pytest.mark.parametrize("kind", DIRT)
def test_inspect_reports_what_select_warns_of(kind, run, tmp_path):
    np.save(path := tmp_path / "a.npy", DIRT[kind]())
    inspected = run("inspect", path, *MARKOV, "--json", "--strict")
    (problem,) = json.loads(inspected.out)["problems"]
    assert (inspected.status, problem["kind"], problem["refused"]) == (0, kind, False)
    assert problem["message"] in run("inspect", path).out
    assert problem["message"] in run("select", path, *MARKOV).err


@pytest.mark.filterwarnings("default")
def test_the_output_says_whether_counts_were_normalised_and_why_not(run, tmp_path):
    def told(values, *flags, command="select"):
        anndata.AnnData(values).write_h5ad(path := tmp_path / "a.h5ad")
        finished = run(command, path, *MARKOV, *flags)
        return finished.out + finished.err

    counts = dirt.counts(100)
    assert "were normalised as raw counts" in told(counts)
    assert "because this selector has normalize=None" in told(counts, "--normalize", "none")
    assert "because none is above 2" in told(counts % 3)
    counts[70, 9] = -1
    for command in ("inspect", "select"):
        assert "negative values in these columns: 9" in told(counts, command=command)


@pytest.mark.parametrize(
    ("cells", "value", "flags", "status"),
    [
        ((3, 5), np.nan, [], 2),
        ((3, 5), np.nan, ["--nan-policy", "mean"], 0),
        ((3, 5), np.nan, ["--nan-policy", "drop_empty"], 2),
        ((..., 5), np.nan, ["--nan-policy", "drop_empty"], 0),
        ((3, 5), np.inf, ["--nan-policy", "mean"], 2),
        ((3, 5), np.inf, ["--exclude", 5], 0),
        ((3, 5), -1, ["--normalize", "counts"], 2),
        ((3, 5), 1, ["--prior", "f_stat"], 2),
        (..., 1, [], 2),
    ],
)
def test_strict_fails_where_select_does(cells, value, flags, status, values, run, tmp_path):
    values = np.abs(values)
    values[cells] = value
    np.save(path := tmp_path / "a.npy", values)
    assert run("select", path, *MARKOV, *flags).status == status
    strict = run("inspect", path, *MARKOV, *flags, "--strict", "--json")
    assert (strict.status, bool(json.loads(strict.out)["refusal"])) == (status, bool(status))
    assert run("inspect", path, *MARKOV, *flags).status == 0


def test_the_json_has_the_shape_and_the_plan(run, store):
    found = json.loads(run("inspect", store, *MARKOV, "--json", "--quick").out)
    assert (found["format"], found["n_samples"], found["n_features"]) == ("dfs-inspection", 120, 12)
    assert (found["values_read"], found["problems"], found["plan"]["fits"]) == (False, [], True)
    assert found["plan"]["stages"][0].items() >= {"stage": "moments", "passes": 1}.items()


@pytest.mark.filterwarnings("default")
def test_a_column_of_numbers_can_be_the_batch(run, values, tmp_path):
    day = np.arange(120) % 2
    values[:, 7] += 30 * day
    table = pd.DataFrame(values).add_prefix("c").assign(day=day)
    table.to_csv(path := tmp_path / "a.csv", index=False)
    selected = run("select", path, "--method", "variance", "-k", 4, "--batch", "day", "--json")
    assert set(json.loads(selected.out)["names"]) == {"c0", "c1", "c2", "c3"}
    message = "Columns that the batch explains: 1, namely c7"
    assert message in selected.err
    assert message in run("inspect", path, "--batch", "day").out
