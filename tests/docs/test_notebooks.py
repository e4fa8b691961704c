from textwrap import dedent

import nbformat
import pytest
from nbclient import NotebookClient
from nbformat.v4 import new_code_cell

from tests.docs.pages import NOTEBOOKS, for_each
from tests.published import published

STRICT = """
import warnings
warnings.simplefilter("error", UserWarning)
warnings.filterwarnings("default", "Columns that the batch explains: 20, namely DONOR")
warnings.filterwarnings("default", "Set aside as not features: 'encounter_id'")
"""

# What each notebook's prose says of its outputs, run as its last cell.
CLAIMS = {
    "1-first-selection": """
        assert not any(name.startswith("decoy") for name in result.names)
        assert 0 < fooled < 16
        best = curves[curves["m"] >= 16].set_index("method")
        assert best.loc["bsfs", "redundancy"] < 0.25
        for measure in ("nmi", "accuracy"):
            assert best.loc["bsfs", measure] > best.loc[["variance", "random"], measure].max() + 0.1
            assert best.loc["bsfs", measure] > best.loc["all", measure] - 0.1
        assert (overlaps["overlap"] > 4 * overlaps["chance"]).all()
    """,
    "2-larger-than-memory": """
        assert data.X.nbytes > memory
        assert sorted(selector.selected_ // SENSORS) == list(range(SIGNALS))
        assert too_large.refusal and large_enough.fits
        assert wider.result_.diagnostics["resumed"] == ["moments", "graph", "walk"]
        assert small.shape == (ROWS, SIGNALS)
        assert not folder.exists()
    """,
    "3-gene-panel": """
        def programs(result):
            return {name.partition("-")[0] for name in result.names}

        assert programs(unlabelled.result_) - {"MEMORY"} == {"T", "B", "NK", "MONO", "DC"}
        dendritic = found.loc[:, found.idxmax() == "DC"]
        assert dendritic.loc["DC"].sum() > 0.9 * max(dendritic.sum().sum(), found.loc["DC"].sum())
        assert programs(panel) == {"T", "B", "NK", "MONO", "DC", "MEMORY"}
        worst, second = panel.confusions().head(2).itertuples()
        assert {worst.group_a, worst.group_b} == {"T naive", "T memory"}
        assert worst.confusion > 0.05 > second.confusion
        assert panel.names[:3] == base and sheet["expression"].between(0.5, 6).all()
        assert set(ordered.names) == set(panel.names) - {failed} | {backup}
        assert (ordered.groups()["recall"] - panel.groups()["recall"]).abs().max() < 0.1
        assert (ordered.groups()["recall"] - recall).abs().max() < 0.1
        assert of_base.loc[["MONO", "DC"], "markers"].str.len().sum() == 0
        assert small.shape == (3000, 12) and "cell_type" in small.obs
    """,
    "4-choosing-and-tuning": """
        means = curves.groupby("method")["explained_variance"].mean()
        assert means["laplacian, top"] < means["random"]
        assert explained.drop("laplacian, top").min() > means["laplacian, top"] + 0.05
        assert len(kept) <= 10 and set(kept) <= set(X.columns)
        assert accuracy > accuracy_on_all - 0.05
    """,
    "5-sensors-on-a-field": """
        assert rebuilt.dims == future.dims and (rebuilt.isnull() == future.isnull()).all()
        assert np.sqrt(((rebuilt - future) ** 2).mean()) < 1.5 * NOISE
        errors = dict(zip(counts, placed))
        assert errors[8] > 2 * errors[10] and errors[10] < 2 * NOISE
        assert (np.array(placed) < at_random).all()
        assert costs[cheap.selected].sum() <= 14
        assert (costs[cheap.selected] == 1).mean() > 0.8 > (costs[result.selected] == 1).mean()
    """,
    "6-table-to-model": """
        assert result.names[:2] == ["num_medications", "diag_1"]
        assert "discharge_disposition_id" in result.diagnostics["categories"]
        assert {"encounter_id", "patient_nbr"}.isdisjoint(result.feature_names)
        assert picked[-1] > with_all - 0.02 and (np.array(picked) > at_random).all()
    """,
}


@pytest.mark.slow
@for_each(NOTEBOOKS)
def test_runs_and_says_what_is_true(page, tmp_path, monkeypatch):
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path / "ipython"))
    monkeypatch.delenv("MPLBACKEND", raising=False)
    if page.stem == "6-table-to-model":
        monkeypatch.setenv("STAYS", str(published("diabetes.csv.gz")))
    notebook = nbformat.read(page, as_version=4)
    claims = new_code_cell(dedent(CLAIMS[page.stem]))
    notebook.cells = [new_code_cell(STRICT), *notebook.cells, claims]
    NotebookClient(notebook, resources={"metadata": {"path": tmp_path}}).execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    assert any("image/png" in output.get("data", ()) for output in outputs)


@for_each(NOTEBOOKS)
def test_is_valid_and_saved_without_outputs(page):
    notebook = nbformat.read(page, as_version=4)
    nbformat.validate(notebook)
    assert not any(cell.get("outputs") or cell.get("execution_count") for cell in notebook.cells)
