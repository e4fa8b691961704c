"""A fit runs only the code that it needs, so that a newcomer can follow one."""

import sys
from pathlib import Path

import dask
import pytest

import dfs
from tests import planted

MOST_FILES = 50


@pytest.mark.parametrize("is_stored", [False, True])
def test_a_bsfs_fit_crosses_few_files(tmp_path, is_stored):
    X, called = planted.clusters().X, set()
    if is_stored:
        dfs.convert(X, tmp_path / "X.zarr")
        X = tmp_path / "X.zarr"
    selector = dfs.BalancedSpectralSelector(6, n_clusters=3).fit(X)  # this one imports and compiles
    sys.setprofile(lambda frame, *_: called.add(frame.f_code.co_filename))
    try:
        with dask.config.set(scheduler="synchronous"):
            selector.fit(X)
    finally:
        sys.setprofile(None)
    ours = [file for file in called if Path(file).is_relative_to(Path(dfs.__file__).parent)]
    assert 0 < len(ours) <= MOST_FILES, sorted(ours)
