"""Blocks that are cut out of a large row group."""

import dask
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import dfs
from dfs.blocks.tasks import evaluate
from dfs.io.parquet import ParquetFile
from dfs.io.roles import with_categories

VALUES = np.arange(3000.0).reshape(1000, 3)


@pytest.fixture
def table(tmp_path):
    frame = pd.DataFrame(VALUES).add_prefix("x").assign(colour=["red", "blue"] * 500)
    frame.to_parquet(tmp_path / "t.parquet", row_group_size=450)
    with dask.config.set({"dfs.block-size": 1000}):
        yield dfs.open_dataset(tmp_path / "t.parquet")


@pytest.mark.parametrize("seed", range(5))
def test_blocks_may_be_read_in_any_order_and_again(table, seed):
    blocks, steps = table.blocks, np.random.default_rng(seed).choice([1, 1, 1, 0, -1, 2, 5], 60)
    assert len(blocks.parts) > 10
    for place in np.cumsum(steps) % len(blocks.parts):
        assert_array_equal(evaluate(blocks.parts[place]), VALUES[slice(*blocks.spans[place])])


def test_blocks_in_order_decode_each_group_once_with_its_categories(table, monkeypatch):
    started, batches = [], ParquetFile.batches
    monkeypatch.setattr(
        ParquetFile, "batches", lambda *given: started.extend(given[-1]) or batches(*given)
    )
    blocks = evaluate(with_categories(table, ["colour"]).blocks.parts)
    assert_array_equal(np.vstack(blocks)[:, :3], VALUES)
    assert started == [0, 1, 2]
