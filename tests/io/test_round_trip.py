"""A random table, in any format and any parts, reads back the same or is refused."""

import anndata
import dask
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import sparse

import dfs
from tests.io.formats import values_of, write_10x, write_10x_h5, write_anndata

NAMES = ["CD4", "mt-Co1", "größe", "温度", "a b", "a,b", "5'UTR", "NA", "400", "1.5", "x0", "=A1"]
KINDS = ["T cell", "B, naive", "None", "温", None]


def random_table(random):
    """Its values under their names, and its labels."""
    n_rows, width = random.integers(4, 25), random.integers(3, 8)
    values = random.normal(size=(n_rows, width)) * 10.0 ** random.integers(-3, 6, width)
    values[:, ::3] = values[:, ::3].round()
    values[random.random(values.shape) < 0.3] = 0
    values[1:][random.random((n_rows - 1, width)) < 0.15] = np.nan
    kinds = ["first", *random.choice(KINDS, n_rows - 1)]
    labels = {"kind": kinds, "dose": random.choice([1, 2, np.nan], n_rows)}
    names = random.choice(NAMES, width, replace=False).tolist()
    return pd.DataFrame(values, columns=names), pd.DataFrame(labels)


def _csv(values, labels, path):
    values.join(labels).to_csv(path, index=False)


def _transposed(values, labels, path):
    values.join(labels).T.add_prefix("s").to_csv(path, sep="\t", index_label="gene")


def _parquet(values, labels, path):
    values.join(labels).to_parquet(path, index=False, row_group_size=3)


def _anndata(convert):
    def write(values, labels, path):
        obs = labels.astype({"kind": "category"}).rename(index="cell{}".format)
        var = pd.DataFrame(index=values.columns)
        write_anndata(anndata.AnnData(convert(values.to_numpy()), obs, var), path)

    return write


def _xarray(save):
    def write(values, labels, path):
        coordinates = {
            "time": ("time", values.index.to_numpy(float), {"units": "days since 2000-01-01"}),
            "band": values.columns.to_numpy(object),
            "kind": ("time", labels.kind.fillna("").to_numpy(object)),
            "dose": ("time", labels.dose.to_numpy()),
        }
        save(xr.Dataset({"level": (("time", "band"), values.to_numpy())}, coordinates), path)

    return write


def _10x(write):
    return lambda values, labels, path: write(values.to_numpy(), path, list(values))


# The end of a part's name, how to write one, and the options that read them.
WRITERS = {
    ".csv": (_csv, {"labels": ["kind", "dose"]}),
    ".csv.gz": (_csv, {"labels": ["kind", "dose"]}),
    ".tsv": (_transposed, {"labels": ["kind", "dose"], "sample_dim": 1}),
    ".parquet": (_parquet, {"labels": ["kind", "dose"]}),
    ".h5ad": (_anndata(sparse.csc_matrix), {}),
    "-dense.h5ad": (_anndata(np.asarray), {}),
    ".zarr": (_anndata(sparse.csr_matrix), {}),
    "-xarray.zarr": (_xarray(lambda field, path: field.to_zarr(path, consolidated=False)), {}),
    ".nc3": (_xarray(lambda field, path: field.to_netcdf(path, engine="scipy")), {}),
    ".nc4": (_xarray(lambda field, path: field.to_netcdf(path, engine="h5netcdf")), {}),
    "-10x": (_10x(write_10x), {}),
    ".h5": (_10x(write_10x_h5), {}),
}
SEEDS = range(4)


def read_back(ending, seed, folder):
    """The table, and what its parts open as. None, if they are refused."""
    random = np.random.default_rng([seed, *ending.encode()])
    (values, labels), (write, options) = random_table(random), WRITERS[ending]
    cuts = np.sort(random.choice(np.arange(1, len(values)), random.integers(3), replace=False))
    paths = []
    for rows in np.split(np.arange(len(values)), cuts):
        paths.append(folder / f"{seed}-{len(paths)}{ending}")
        columns = random.permutation(values.columns) if seed % 2 else values.columns
        write(values.loc[rows, columns], labels.loc[rows], paths[-1])
    with dask.config.set({"dfs.block-size": int(random.choice([100, 1000, 2**20]))}):
        try:
            data = dfs.open_dataset(paths, **options)
            return values, labels, data, values_of(data)
        except dfs.InputError:
            return None


@pytest.mark.parametrize("ending", WRITERS)
def test_a_random_table_reads_back_the_same_or_is_refused(ending, tmp_path):
    opened = list(filter(None, (read_back(ending, seed, tmp_path) for seed in SEEDS)))
    assert len(opened) >= len(SEEDS) / 2
    for values, labels, data, found in opened:
        assert sorted(data.feature_names) == sorted(values)
        np.testing.assert_array_equal(found, values[data.feature_names])
        if ending not in ("-10x", ".h5"):
            assert data.labels("kind").compute().tolist() == labels.kind.fillna("").tolist()
            np.testing.assert_array_equal(data.labels("dose"), labels.dose)
