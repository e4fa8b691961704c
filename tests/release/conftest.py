import shutil

import pytest

from tests.release.common import FIXTURES


@pytest.fixture(scope="session")
def stored_by_release(tmp_path_factory):
    """The folder of all that release 2 (commit 8d8d76f) stored."""
    folder = tmp_path_factory.mktemp("release-2")
    shutil.unpack_archive(FIXTURES / "release-2.zip", folder)
    return folder


@pytest.fixture(autouse=True)
def _in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
