from textwrap import dedent

import nbformat
import pytest
from nbclient import NotebookClient
from nbformat.v4 import new_code_cell

from tests.docs.pages import NOTEBOOKS, for_each

STRICT = "import warnings; warnings.simplefilter('error', UserWarning)"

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
    "3-genes-and-priors": """
        unguided, by_labels, by_list, by_graph = (
            genes["program"].iloc[run.selected_].tolist() for run in runs.values()
        )
        assert "NOISE" not in unguided and not set(TYPES) <= set(unguided)
        assert len({"RIBO", "CYCLE", "STRESS", "MITO"} & set(unguided)) >= 2
        assert set(TYPES) <= set(by_labels)
        assert by_list[0] == "LIGAND" and "RECEPTOR" not in by_list
        assert "RECEPTOR" in by_graph
        assert shares["no guidance"].idxmax() == "NOISE"
        assert shares.loc[TYPES, "prior from labels"].sum() > 0.9
        assert panel.shape == (CELLS, 6) and "cell_type" in panel.obs
    """,
    "4-choosing-and-tuning": """
        means = curves.groupby("method")["explained_variance"].mean()
        assert means["laplacian, top"] < means["random"]
        assert explained.drop("laplacian, top").min() > means["laplacian, top"] + 0.05
        assert len(kept) <= 10 and set(kept) <= set(X.columns)
        assert accuracy > accuracy_on_all - 0.05
    """,
}


@pytest.mark.slow
@for_each(NOTEBOOKS)
def test_runs_and_says_what_is_true(page, tmp_path, monkeypatch):
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path / "ipython"))
    monkeypatch.delenv("MPLBACKEND", raising=False)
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
