"""One matrix, written in each format by that format's own library."""

import gzip
import shutil
import struct

import anndata
import h5py
import numpy as np
import pandas as pd
import xarray as xr
import zarr
from scipy import io, sparse


def names_of(X):
    return [f"c{column}" for column in range(X.shape[1])]


def frame_of(X):
    return pd.DataFrame(X, columns=names_of(X))


def annotated(X, kinds=None):
    rows = [f"cell{row}" for row in range(X.shape[0])]
    kinds = np.arange(X.shape[0]) % 3 if kinds is None else kinds
    obs = pd.DataFrame({"kind": pd.Categorical([f"k{kind}" for kind in kinds])}, index=rows)
    obs["depth"] = np.arange(X.shape[0])
    var = pd.DataFrame({"length": np.arange(X.shape[1])}, index=names_of(X))
    return anndata.AnnData(X, obs=obs, var=var)


def write_anndata(adata, path):
    with anndata.settings.override(allow_write_nullable_strings=True):
        if path.suffix == ".h5ad":
            adata.write_h5ad(path)
        else:
            anndata.io.write_elem(zarr.create_group(path, zarr_format=2), "/", adata)
    return path


def _zarr(**options):
    return lambda X, path: zarr.create_array(path, data=X, **{"chunks": (16, 5), **options})


def _consolidated_group(X, path):
    group = zarr.create_group(path, zarr_format=2)
    group.create_array("inner/values", data=X, chunks=(16, 5))
    group.create_array("other", data=X[:9] + 1)
    zarr.consolidate_metadata(path)


def _zipped(X, path):
    zarr.create_array(path.parent / "packed.zarr", data=X, chunks=(16, 5))
    shutil.make_archive(path.with_suffix(""), "zip", path.parent, "packed.zarr")


def _xarray(zarr_format):
    def write(X, path):
        array = xr.DataArray(X.T, dims=("band", "site"), coords={"band": names_of(X)})
        array["band"] = array["band"].astype(object)
        array.to_dataset(name="level").to_zarr(path, zarr_format=zarr_format, consolidated=False)

    return write


def _parts(write, ending):
    def write_parts(X, path):
        path.mkdir()
        (path / "_SUCCESS").touch()
        for index, rows in enumerate(np.array_split(X, 12)):
            write(frame_of(rows), path / f"part-{index}.{ending}", index=False)

    return write_parts


def _table(**options):
    return lambda X, path: frame_of(X).to_csv(path, index=False, **options)


def _mat_73(X, path):
    """MATLAB's own layout: a 512-byte header, then HDF5 with each array transposed."""
    with h5py.File(path, "w", userblock_size=512) as root:
        if sparse.issparse(X):
            group, X = root.create_group("X"), X.tocsc()
            group.attrs["MATLAB_sparse"] = np.uint64(X.shape[0])
            group["data"] = X.data
            group["ir"], group["jc"] = X.indices.astype("u8"), X.indptr.astype("u8")
        else:
            root.create_dataset("X", data=X.T, chunks=(4, 16), compression="gzip")
        root["Y"] = np.arange(X.shape[0], dtype=float)[None]
    with path.open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM")


def write_idx(X, path, code=14):
    with (gzip.open if path.suffix == ".gz" else open)(path, "wb") as file:
        file.write(struct.pack(f">HBB{X.ndim}I", 0, code, X.ndim, *X.shape))
        file.write(X.astype(X.dtype.newbyteorder(">")).tobytes())


def barcodes_of(X):
    return [f"ACGT{row}-1" for row in range(X.shape[0])]


def write_mtx(X, path, layout="csc", **options):
    """Its entries come in the order of the layout."""
    with (gzip.open if path.suffix == ".gz" else open)(path, "wb") as file:
        io.mmwrite(file, sparse.coo_array(X).asformat(layout).tocoo(), precision=17, **options)


def write_10x(X, folder, names=None, types=None, prefix="", is_old=False):
    """As Cell Ranger's documentation lays it out: from version 3 on, or before."""
    folder.mkdir(exist_ok=True, parents=True)
    ending, names = "" if is_old else ".gz", names or names_of(X)
    features = pd.DataFrame({"id": [f"ENSG{at}" for at in range(len(names))], "name": names})
    if not is_old:
        features["type"] = types or "Gene Expression"
    tables = {"genes" if is_old else "features": features, "barcodes": pd.Series(barcodes_of(X))}
    for name, table in tables.items():
        table.to_csv(folder / f"{prefix}{name}.tsv{ending}", sep="\t", header=False, index=False)
    write_mtx(X.T, folder / f"{prefix}matrix.mtx{ending}", symmetry="general")
    return folder


def write_10x_h5(X, path, names=None, types=None, genome=None):
    """With a `genome`, in the layout before version 3."""
    matrix, names = sparse.csc_array(X.T), names or names_of(X)
    ids = [f"ENSG{at}" for at in range(len(names))]
    texts = {"genes": ids, "gene_names": names}
    if genome is None:
        texts = {"features/id": ids, "features/name": names, "features/genome": ["hg"] * len(ids)}
        texts["features/feature_type"] = types or ["Gene Expression"] * len(ids)
    with h5py.File(path, "a") as root:
        group = root.create_group(genome or "matrix")
        for name, values in {**texts, "barcodes": barcodes_of(X)}.items():
            group[name] = np.strings.encode(values, "utf-8")
        for name in ("data", "indices", "indptr"):
            group.create_dataset(name, data=getattr(matrix, name), compression="gzip")
        group["shape"] = np.array(matrix.shape, np.int32)
    return path


def field_of(X, first_day=0):
    """On a grid of two latitudes."""
    days = {"units": "days since 2000-01-01", "calendar": "noleap"}
    coordinates = {
        "time": ("time", first_day + np.arange(len(X), dtype=np.int32), days),
        "lat": [-1.5, 1.5],
        "lon": np.arange(X.shape[1] // 2) * 2.5,
    }
    return xr.Dataset({"sst": (("time", "lat", "lon"), X.reshape(len(X), 2, -1))}, coordinates)


def _netcdf(**options):
    return lambda X, path: field_of(X).to_netcdf(path, **options)


def _netcdf_parts(X, path):
    path.mkdir()
    for index, rows in enumerate(np.array_split(np.arange(len(X)), 3)):
        field_of(X[rows], rows[0]).to_netcdf(path / f"sst-{index}.nc", engine="scipy")


def _single_cell_parts(X, path):
    path.mkdir()
    first, second = np.array_split(X, 2)
    write_anndata(annotated(sparse.csr_matrix(first)), path / "a.h5ad")
    write_10x_h5(second[:, ::-1], path / "b.h5", names_of(X)[::-1])


def _transposed(**options):
    return lambda X, path: frame_of(X).T.add_prefix("s").to_csv(path, **options)


def _h5ad_or_zarr(convert):
    return lambda X, path: write_anndata(annotated(convert(X)), path)


def _npz(convert):
    return lambda X, path: sparse.save_npz(path, convert(X))


# The file's name, how to write it, and the options that read it.
DENSE = {
    "v3.zarr": (_zarr(), {}),
    "v2.zarr": (_zarr(zarr_format=2, order="F"), {}),
    "sharded.zarr": (_zarr(chunks=(4, 4), shards=(16, 8)), {}),
    "transposed.zarr": (lambda X, path: _zarr()(X.T, path), {"sample_dim": 1}),
    "group.zarr": (_consolidated_group, {"key": "inner/values"}),
    "store.zip": (_zipped, {}),
    "anndata.zarr": (_h5ad_or_zarr(np.asarray), {}),
    "dense.h5ad": (_h5ad_or_zarr(np.asarray), {}),
    "xarray2.zarr": (_xarray(2), {"sample_dim": "site"}),
    "xarray3.zarr": (_xarray(3), {"sample_dim": "site", "key": "level"}),
    "table.csv": (_table(), {}),
    "TABLE.TSV": (_table(sep="\t"), {}),
    "table.csv.gz": (_table(), {}),
    "table.csv.bz2": (_table(), {}),
    "table.csv.xz": (_table(), {}),
    "table.csv.zip": (_table(), {}),
    "utf16.txt": (_table(sep="\t", encoding="utf-16"), {"encoding": "utf-16"}),
    "unnamed": (_table(), {"format": "csv"}),
    "savetxt.txt": (lambda X, path: np.savetxt(path, X), {"header": False}),
    "csv-parts": (_parts(pd.DataFrame.to_csv, "csv"), {}),
    "genes.tsv": (_transposed(sep="\t", index_label="gene"), {"sample_dim": 1}),
    "genes.csv.gz": (_transposed(), {"sample_dim": 1}),
    "classic.nc": (_netcdf(engine="scipy", unlimited_dims=["time"]), {}),
    "v4.nc": (_netcdf(engine="h5netcdf", encoding={"sst": {"chunksizes": (4, 1, 3)}}), {}),
    "netcdf-parts": (_netcdf_parts, {}),
    "dense.mtx": (lambda X, path: io.mmwrite(path, X, precision=17), {}),
    "table.parquet": (lambda X, path: frame_of(X).to_parquet(path), {}),
    "groups.parquet": (lambda X, path: frame_of(X).to_parquet(path, row_group_size=7), {}),
    "parquet-parts": (_parts(pd.DataFrame.to_parquet, "parquet"), {}),
    "c.npy": (lambda X, path: np.save(path, X), {}),
    "fortran.npy": (lambda X, path: np.save(path, np.asfortranarray(X)), {}),
    "transposed.npy": (lambda X, path: np.save(path, X.T.copy()), {"sample_dim": 1}),
    "dense.npz": (lambda X, path: np.savez_compressed(path, X=X, y=np.arange(len(X))), {}),
    "v5.mat": (lambda X, path: io.savemat(path, {"X": X, "Y": np.arange(len(X))}), {}),
    "v73.mat": (_mat_73, {}),
    "images-idx3-ubyte.gz": (lambda X, path: write_idx(X.reshape(len(X), 2, -1), path), {}),
}
SPARSE = {
    "csr.zarr": (_h5ad_or_zarr(sparse.csr_matrix), {}),
    "csc.zarr": (_h5ad_or_zarr(sparse.csc_matrix), {}),
    "csr.h5ad": (_h5ad_or_zarr(sparse.csr_matrix), {}),
    "csc.h5ad": (_h5ad_or_zarr(sparse.csc_matrix), {}),
    "10x": (write_10x, {}),
    "10x-v2": (lambda X, path: write_10x(X, path, is_old=True), {}),
    "10x.h5": (write_10x_h5, {}),
    "10x-v2.h5": (lambda X, path: write_10x_h5(X, path, genome="mm10"), {}),
    "single-cell-parts": (_single_cell_parts, {}),
    "by-rows.mtx": (lambda X, path: write_mtx(X, path, "csr"), {}),
    "by-columns.mtx": (write_mtx, {}),
    "transposed.mtx.gz": (lambda X, path: write_mtx(X.T, path), {"sample_dim": 1}),
    "csr.npz": (_npz(sparse.csr_array), {}),
    "csc.npz": (_npz(sparse.csc_matrix), {}),
    "coo.npz": (_npz(sparse.coo_array), {}),
    "sparse-v5.mat": (lambda X, path: io.savemat(path, {"fea": sparse.csc_array(X)}), {}),
    "sparse-v73.mat": (lambda X, path: _mat_73(sparse.csc_array(X), path), {}),
}
FORMATS = DENSE | SPARSE


def written(name, X, folder):
    """The path of X in the named format, and the options of `open_dataset` for it."""
    write, options = FORMATS[name]
    write(X, folder / name)
    return folder / name, options


def values_of(dataset):
    values = dataset.X.compute()
    return values.toarray() if sparse.issparse(values) else values
