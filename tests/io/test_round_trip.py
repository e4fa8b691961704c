"""A random table, in any format and any parts, reads back the same."""

from numbers import Number

import anndata
import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import xarray as xr
from scipy import sparse

import dfs
from tests.io.formats import values_of, write_10x, write_10x_h5, write_anndata, written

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


def _by_convert(values, labels, path):
    dfs.convert(dfs.open_dataset(values.join(labels), labels=list(labels)), path)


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
    "-own.zarr": (_by_convert, {}),
    "-xarray.zarr": (_xarray(lambda field, path: field.to_zarr(path, consolidated=False)), {}),
    ".nc3": (_xarray(lambda field, path: field.to_netcdf(path, engine="scipy")), {}),
    ".nc4": (_xarray(lambda field, path: field.to_netcdf(path, engine="h5netcdf")), {}),
    "-10x": (_10x(write_10x), {}),
    ".h5": (_10x(write_10x_h5), {}),
}
# These hold no names, and are never in parts.
BARE = [
    *("sharded.zarr", "store.zip", "fortran.npy", "dense.npz", "csc.npz", "coo.npz", "v5.mat"),
    *("v73.mat", "sparse-v73.mat", "dense.mtx", "by-columns.mtx", "images-idx3-ubyte.gz"),
]
SEEDS = range(4)


def read_back(ending, seed, folder):
    """The table, and what its parts open as."""
    random = np.random.default_rng([seed, *ending.encode()])
    (values, labels), (write, options) = random_table(random), WRITERS[ending]
    cuts = np.sort(random.choice(np.arange(1, len(values)), random.integers(3), replace=False))
    paths = []
    for rows in np.split(np.arange(len(values)), cuts):
        paths.append(folder / f"{seed}-{len(paths)}{ending}")
        columns = random.permutation(values.columns) if seed % 2 else values.columns
        write(values.loc[rows, columns], labels.loc[rows], paths[-1])
    with dask.config.set({"dfs.block-size": int(random.choice([100, 1000, 2**20]))}):
        data = dfs.open_dataset(paths, **options)
        return values, labels, data, values_of(data)


@pytest.mark.parametrize("ending", WRITERS)
def test_a_random_table_reads_back_the_same(ending, tmp_path):
    for values, labels, data, found in (read_back(ending, seed, tmp_path) for seed in SEEDS):
        assert sorted(data.feature_names) == sorted(values)
        np.testing.assert_array_equal(found, values[data.feature_names])
        if ending not in ("-10x", ".h5"):
            assert data.labels("kind").compute().tolist() == labels.kind.fillna("").tolist()
            np.testing.assert_array_equal(data.labels("dose"), labels.dose)


@pytest.mark.parametrize("name", BARE)
def test_a_random_matrix_reads_back_the_same(name, tmp_path_factory):
    for seed in SEEDS[:2]:
        random = np.random.default_rng([seed, *name.encode()])
        X = np.tile(random_table(random)[0].to_numpy(), (4, 2))  # as the writers' chunks need
        path, options = written(name, X, tmp_path_factory.mktemp("bare"))
        with dask.config.set({"dfs.block-size": int(random.choice([100, 1000]))}):
            data = dfs.open_dataset(path, missing_chunks="fill", **options)
        np.testing.assert_array_equal(values_of(data), X)


AWKWARD = [*NAMES, "a/b", "a_b", "_index", "obs_names", "X", "labels", "source", 'q"q', "a\\b", "."]
TEXTS = ["007", "1.50", "NA", "None", "B, naive", 'a "b"\nc', "温", "=1+1", "TRUE"]


def mixed_table(random):
    """Features, and a label of each type with gaps, under awkward names."""
    n_rows = int(random.integers(6, 20))

    def drawn(values, dtype):
        cells = [values[at] for at in random.integers(len(values), size=n_rows)]
        return pd.array([*values[:2], *cells[3:], None], dtype)

    labels = [
        drawn([2**53 + 1, -(2**62), 7], "Int64"),
        drawn([2**64 - 1, 3], "UInt64"),
        drawn([True, False], "boolean"),
        drawn([0.1, 1e300, -2.5], "float64"),
        drawn(TEXTS, "string"),
        drawn(TEXTS[::-1], "category"),
        drawn([30, 10, 20], "Int8"),
        drawn(list(pd.date_range("2020-03-29", periods=4, freq="61min", tz="Europe/Oslo")), None),
    ]
    names = random.choice(AWKWARD, 3 + len(labels), replace=False).tolist()
    values = random.normal(size=(n_rows, 3)) * 10.0 ** random.integers(-9, 9, 3)
    return pd.DataFrame(values, columns=names[:3]), pd.DataFrame(
        dict(zip(names[3:], labels, strict=True))
    )


def _as_anndata(values, labels, path=None):
    obs = labels.rename(index="cell{}".format)
    return anndata.AnnData(values.to_numpy(), obs, pd.DataFrame(index=values.columns))


def _saved(write):
    return lambda values, labels, path: (write(values.join(labels), path), path)[1]


def _by_dfs(values, labels, path):
    data = dfs.open_dataset(values.join(labels), labels=list(labels), as_features=list(values))
    dfs.apply(
        dfs.VarianceSelector(3).fit(dfs.open_dataset(values, as_features=list(values))), data, path
    )
    return path


READERS = {
    "frame": lambda values, labels, _: values.join(labels),
    "dask": lambda values, labels, _: dd.from_pandas(values.join(labels), 2),
    "arrow": lambda values, labels, _: pa.table(values.join(labels)),
    "anndata": _as_anndata,
    "in.csv": _saved(lambda frame, path: frame.to_csv(path, index=False)),
    "in.tsv": _saved(
        lambda frame, path: (
            frame.astype(object).T.add_prefix("s").to_csv(path, sep="\t", index_label="gene")
        )
    ),
    "in.parquet": _saved(lambda frame, path: frame.to_parquet(path, row_group_size=4)),
    "in.zarr": _by_dfs,
    "in.h5ad": _by_dfs,
}


def cells(column):
    """Numbers as numbers, and anything else as its text."""
    plain = (None if pd.isna(it) else it for it in column.astype(object))
    return [it if it is None or isinstance(it, Number) else str(it) for it in plain]


@pytest.mark.filterwarnings("ignore:AnnData has no type for")
@pytest.mark.parametrize("output", ["out.zarr", "out.parquet", "out.h5ad", "convert"])
@pytest.mark.parametrize("source", READERS)
def test_mixed_types_and_awkward_names_come_back_equal_or_are_refused(
    source, output, tmp_path_factory
):
    n_equal = 0
    for seed in range(3):
        random, folder = (
            np.random.default_rng([seed, *source.encode()]),
            tmp_path_factory.mktemp("pair"),
        )
        values, labels = mixed_table(random)
        if seed == 0:  # so that no pair passes by refusing all
            values, labels = (
                it.rename(columns=lambda name: f"{name.encode().hex()} é")
                for it in (values, labels)
            )
        options = {"labels": list(labels)} | ({"sample_dim": 1} if source == "in.tsv" else {})
        if source not in ("anndata", "in.zarr", "in.h5ad"):
            options["as_features"] = list(values)
        try:
            with dask.config.set({"dfs.block-size": int(random.choice([400, 2**20]))}):
                data = dfs.open_dataset(READERS[source](values, labels, folder / source), **options)
                if output == "convert":
                    out = dfs.convert(data, folder / "out.zarr")
                else:
                    out = dfs.apply(
                        dfs.VarianceSelector(3).fit(
                            dfs.open_dataset(values, as_features=list(values))
                        ),
                        data,
                        folder / output,
                    )
        except dfs.InputError as error:
            assert "cannot hold the name" in str(error)  # noqa: PT017
            continue
        n_equal, found = n_equal + 1, out.obs.compute()
        assert out.feature_names.tolist() == list(values)
        np.testing.assert_array_equal(values_of(out), values)
        for name, column in labels.items():
            # Text has no type for a number beyond int64, which is therefore kept as typed.
            is_typed = source.endswith("sv") and column.dtype == "UInt64"
            assert cells(found[name]) == cells(column.astype("string") if is_typed else column), (
                name
            )
    assert n_equal
