"""What results and graphs share on disk: nothing is lost, and damage never passes for data."""

import json
import shutil
from pathlib import Path
from tempfile import TemporaryDirectory
from uuid import uuid4

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_equal

import dfs
from tests.cluster.faults import plant

FIXTURES = Path(__file__).parents[1] / "fixtures"
LOADERS = {"result": dfs.load_result, "graph": dfs.Graph.load}
JSON_VALUES = st.sampled_from([None, True, 0, -1, 1.5, "", "text", [], [[]], {}, {"name": 1}])


@pytest.fixture(params=LOADERS)
def kind(request):
    return request.param


@pytest.fixture
def folder(kind, tmp_path):
    return shutil.copytree(FIXTURES / f"{kind}-v1", tmp_path / "saved")


def contents(kind, path):
    loaded = LOADERS[kind](path)
    if kind == "result":
        return vars(loaded) | {"_record": vars(loaded._record)}
    return loaded.to_scipy().toarray()


def files_in(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def assert_refused_or_unharmed(kind, damage):
    original = FIXTURES / f"{kind}-v1"
    with TemporaryDirectory() as copy:
        damage(shutil.copytree(original, Path(copy), dirs_exist_ok=True))
        try:
            outcome = contents(kind, copy)
        except dfs.FormatError as error:
            outcome = error
    if isinstance(outcome, dfs.FormatError):
        assert copy in str(outcome)
    else:
        assert_equal(outcome, contents(kind, original))


@settings(max_examples=50)
@given(data=st.data(), harm=st.sampled_from(["flip", "cut", "append", "delete"]))
def test_damaged_bytes(kind, placement, data, harm):
    def damage(folder):
        path = data.draw(st.sampled_from(sorted(folder.iterdir())).map(lambda path: path.name))
        content = bytearray((folder / path).read_bytes())
        place = data.draw(st.integers(0, len(content) - 1))
        if harm == "delete":
            return (folder / path).unlink()
        if harm == "flip":
            content[place] ^= 1 << data.draw(st.integers(0, 7))
        changed = {"cut": content[:place], "append": content + content[place:]}.get(harm, content)
        return (folder / path).write_bytes(changed)

    assert_refused_or_unharmed(kind, damage)


@settings(max_examples=40)
@given(data=st.data(), value=JSON_VALUES, inner=st.booleans())
def test_an_edited_manifest(kind, data, value, inner):
    def damage(folder):
        manifest = json.loads((folder / "dfs.json").read_text())
        part = manifest["content"] if inner else manifest
        part[data.draw(st.sampled_from(sorted(part)))] = value
        (folder / "dfs.json").write_text(json.dumps(manifest))

    assert_refused_or_unharmed(kind, damage)


def test_a_manifest_that_an_editor_only_reformatted_is_read(kind, folder):
    expected, manifest = contents(kind, folder), json.loads((folder / "dfs.json").read_text())
    text = json.dumps(manifest, sort_keys=True, indent=4, ensure_ascii=False)
    (folder / "dfs.json").write_text(text, encoding="utf-8-sig", newline="\r\n")
    assert_equal(contents(kind, folder), expected)


@pytest.mark.parametrize(("version", "cause"), [(99, "version 99.*Upgrade"), (None, "damaged")])
def test_another_version(kind, folder, version, cause):
    manifest = json.loads((folder / "dfs.json").read_text())
    (folder / "dfs.json").write_text(json.dumps({**manifest, "version": version}))
    with pytest.raises(dfs.FormatError, match=cause):
        LOADERS[kind](folder)


def test_a_missing_folder_is_not_created(kind, tmp_path):
    with pytest.raises(FileNotFoundError, match="mistyped"):
        LOADERS[kind](tmp_path / "mistyped")
    assert not files_in(tmp_path)


def test_a_file_is_not_mistaken_for_its_folder(kind, folder):
    with pytest.raises(dfs.FormatError, match=r"is a file.*folder"):
        LOADERS[kind](folder / "dfs.json")


def test_one_kind_neither_reads_nor_replaces_the_other(kind, folder):
    other = "graph" if kind == "result" else "result"
    with pytest.raises(dfs.FormatError, match=f"holds no {other}"):
        LOADERS[other](folder)
    with pytest.raises(dfs.InputError, match=f"holds no {other}"):
        LOADERS[other](FIXTURES / f"{other}-v1").save(folder, overwrite=True)


def test_an_earlier_save_is_replaced_only_on_request(kind, folder):
    loaded, before = LOADERS[kind](folder), files_in(folder)
    with pytest.raises(dfs.InputError, match="overwrite"):
        loaded.save(folder)
    assert files_in(folder) == before
    loaded.save(folder, overwrite=True)
    assert files_in(folder).keys() & before.keys() == {"dfs.json"}
    assert_equal(contents(kind, folder), contents(kind, FIXTURES / f"{kind}-v1"))


@pytest.mark.parametrize("target", [".", "notes.txt", "notes.txt/run"])
def test_other_files_are_never_replaced(kind, folder, target):
    (folder / "notes.txt").write_text("mine")
    before = files_in(folder)
    with pytest.raises(dfs.InputError, match=r"notes\.txt"):
        LOADERS[kind](folder).save(folder / target, overwrite=True)
    assert files_in(folder) == before


def test_an_interrupted_save_leaves_the_earlier_one_whole(kind, folder):
    expected = contents(kind, folder)
    plant("full", folder, "*.json")
    with pytest.raises(OSError, match="No space left"):
        LOADERS[kind](folder).save(f"faulty://{folder}", overwrite=True)
    assert_equal(contents(kind, folder), expected)


@pytest.mark.parametrize("name", ["run", "run/", "run [1]", "what?"])
def test_a_url(kind, folder, name):
    url = f"memory://{uuid4().hex}/{name}"
    for _ in range(2):
        LOADERS[kind](folder).save(url, overwrite=True)
    assert_equal(contents(kind, url), contents(kind, folder))


@pytest.mark.parametrize("name", ["run", "温度 #1 100%", "a::b"])
def test_a_relative_path(kind, folder, name, monkeypatch):
    monkeypatch.chdir(folder.parent)
    LOADERS[kind](folder).save(name)
    assert_equal(contents(kind, folder.parent / name), contents(kind, folder))
    assert (folder.parent / name / "dfs.json").exists()


def test_an_unknown_kind_of_url_is_named():
    with pytest.raises(dfs.InputError, match="s4://"):
        dfs.Graph.load("s4://bucket/graph")
