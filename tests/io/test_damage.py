"""A damaged store gives a clear error, or else exactly what was written."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import zarr
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from zarr.core import codec_pipeline

import dfs
from tests.io.formats import annotated, frame_of, values_of

X = np.arange(36.0).reshape(12, 3) % 5
FIXTURES = Path(__file__).parents[1] / "fixtures"


def everything(path):
    data = dfs.open_dataset(path)
    labels = {name: data.labels(name).compute().tolist() for name in data.label_names}
    return values_of(data).tolist(), data.feature_names.tolist(), labels


def damage(file, how, place):
    content = bytearray(file.read_bytes())
    if how == "delete":
        file.unlink()
        return
    if how == "flip":
        content[place // 8 % len(content)] ^= 1 << place % 8
    file.write_bytes(content[: place % len(content)] if how == "cut" else content)


@pytest.fixture(scope="module", params=["table", "sparse", "anndata"])
def original(request, tmp_path_factory):
    table = pd.concat([frame_of(X), annotated(X).obs.reset_index(drop=True)], axis=1)
    data = {
        "table": dfs.open_dataset(table, labels=["kind", "depth"]),
        "sparse": sparse.csr_array(X),
        "anndata": annotated(X),
    }[request.param]
    path = tmp_path_factory.mktemp("original") / "a.zarr"
    dfs.convert(data, path)
    return path, everything(path)


@settings(max_examples=30)
@given(data=st.data(), how=st.sampled_from(["delete", "cut", "flip", "flip"]))
def test_any_damage_is_noticed_or_harmless(original, data, how, tmp_path):
    source, expected = original
    shutil.rmtree(tmp_path / "a.zarr", ignore_errors=True)
    path = shutil.copytree(source, tmp_path / "a.zarr")
    files = sorted(file.relative_to(path) for file in path.rglob("*") if file.is_file())
    damage(path / data.draw(st.sampled_from(files)), how, data.draw(st.integers(0, 2**16)))
    try:
        found = everything(path)
    except dfs.InputError as error:
        found = expected if str(path) in str(error) else error
    assert found == expected


@pytest.mark.parametrize(("how", "place"), [("delete", 0), ("cut", 0), ("cut", 30), ("flip", 200)])
def test_a_lost_or_cut_chunk_names_the_path_and_the_rows(how, place, tmp_path):
    dfs.convert(X, tmp_path / "a.zarr")
    damage(tmp_path / "a.zarr/X/c/1/0", how, place)
    with pytest.raises(dfs.InputError, match=r"rows 3 to 5 of .*a\.zarr"):
        dfs.MarkovSelector(1).fit(dfs.open_dataset(tmp_path / "a.zarr", missing_chunks="fill"))


def test_a_lost_chunk_is_noticed_by_the_synchronous_pipeline_too(tmp_path):
    pipeline = getattr(codec_pipeline, "FusedCodecPipeline", codec_pipeline.BatchedCodecPipeline)
    dfs.convert(X, tmp_path / "a.zarr")
    (tmp_path / "a.zarr/X/c/1/0").unlink()
    with (
        zarr.config.set({"codec_pipeline.path": f"{pipeline.__module__}.{pipeline.__name__}"}),
        pytest.raises(dfs.InputError, match="X/c/1/0 is missing"),
    ):
        dfs.open_dataset(tmp_path / "a.zarr").X.compute()


def test_a_newer_version_asks_for_an_upgrade(tmp_path):
    dfs.convert(X, tmp_path / "a.zarr")
    root = tmp_path / "a.zarr" / "zarr.json"
    document = json.loads(root.read_text())
    document["attributes"]["dfs"]["version"] = 3
    root.write_text(json.dumps(document))
    with pytest.raises(dfs.FormatError, match=r"version 3.*Upgrade"):
        dfs.open_dataset(tmp_path / "a.zarr")


def test_stored_times_and_lists_stay_readable(tmp_path):
    store = dfs.open_dataset(FIXTURES / "store-v1-typed")
    dfs.apply(dfs.RandomSelector(1).fit(store), store, tmp_path / "a.parquet")
    found = pd.read_parquet(tmp_path / "a.parquet")
    assert found["when"].tolist() == [pd.Timestamp("2020-01-01 12:00+02:00"), pd.NaT]
    assert str(found["when"][0]).endswith("+02:00")
    assert [row.tolist() for row in found["v"]] == [[1.5, 2], [3, 4]]


def test_stores_of_version_1_stay_readable():
    dense = [[1.5, 0], [0, 2]], ["a", "温度"], {"kind": ["x", "y"]}
    assert everything(FIXTURES / "store-v1-dense") == dense
    assert everything(FIXTURES / "store-v1-sparse") == (dense[0], ["x0", "x1"], {})


def test_stores_of_version_2_stay_readable(tmp_path):
    shutil.unpack_archive(FIXTURES / "store-v2.zip", tmp_path)
    obs = dfs.open_dataset(tmp_path / "table.zarr").obs.compute()
    assert obs["site"].tolist() == [2**60 + 1, None]
    assert obs["kind"].cat.categories.tolist() == ["y", "x"]
    assert str(obs["when"][0]) == "2020-01-01 12:00:00+02:00"
    result = dfs.VarianceSelector(1).fit(tmp_path / "grid.zarr").result_
    assert result.explain()[["lat", "lon"]].values.tolist() == [
        [1.5, 0],
        [1.5, 10],
        [2.5, 0],
        [2.5, 10],
    ]
