"""The public data sets, read from the user's folders, and generated stores."""

import gzip
from argparse import ArgumentParser, ArgumentTypeError
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import zarr
from scipy.io import loadmat

from dfs.types import Array

DEBIAN_FASHION = "/usr/share/datasets/fashion-mnist"
FASHION_ROWS = 70_000
CHUNK_ROWS = 5_000
GROUPS = 10


def existing_folder(text: str) -> Path:
    if not Path(text).is_dir():
        raise ArgumentTypeError(f"{text} is not a folder")
    return Path(text)


def add_fashion_argument(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--fashion",
        type=existing_folder,
        default=DEBIAN_FASHION,
        metavar="FOLDER",
        help="Fashion-MNIST's gzipped IDX files, as Debian's dataset-fashion-mnist installs them",
    )


def load_mat(folder: Path, name: str) -> tuple[Array, Array]:
    """The rows and labels of a set from the scikit-feature collection (Li et al., 2017)."""
    content = loadmat(str(folder / f"{name}.mat"))
    return content["X"].astype(np.float64), content["Y"].ravel()


def load_fashion(folder: Path, n_rows: int) -> tuple[Array, Array]:
    """The first uint8 images and labels of Fashion-MNIST (Xiao, Rasul and Vollgraf, 2017).

    The 60,000 training rows come before the 10,000 test rows.
    """

    def read(kind: str, header_bytes: int) -> Array:
        files = (folder / f"{part}-{kind}-ubyte.gz" for part in ("train", "t10k"))
        contents = (gzip.decompress(file.read_bytes()) for file in files)
        return np.concatenate([np.frombuffer(c, np.uint8, offset=header_bytes) for c in contents])

    images, labels = read("images-idx3", 16).reshape(-1, 28 * 28), read("labels-idx1", 8)
    return images[:n_rows], labels[:n_rows]


def write_store(path: Path, X: Array) -> None:
    zarr.create_array(path, data=X, chunks=(CHUNK_ROWS, X.shape[1]))


@contextmanager
def temporary_store(X: Array) -> Iterator[Path]:
    with TemporaryDirectory(prefix="dfs-benchmark-") as folder:
        write_store(Path(folder), X)
        yield Path(folder)


def generated_chunks(n_rows: int, n_columns: int, noise: float = 1) -> Iterator[Array]:
    """Overlapping groups on 16 hidden factors, plus noise. More rows begin as fewer do."""
    random = np.random.default_rng(0)
    centres = random.standard_normal((GROUPS, 16), np.float32)
    loadings = random.standard_normal((16, n_columns), np.float32) / 4
    for start in range(0, n_rows, CHUNK_ROWS):
        factors = centres[random.integers(GROUPS, size=CHUNK_ROWS)]
        factors += random.standard_normal(factors.shape, np.float32)
        errors = random.standard_normal((CHUNK_ROWS, n_columns), np.float32)
        yield (factors @ loadings + noise * errors)[: n_rows - start]


@contextmanager
def generated_store(n_rows: int, n_columns: int) -> Iterator[Path]:
    """A temporary float32 store of `generated_chunks`."""
    with TemporaryDirectory(prefix="dfs-benchmark-") as folder:
        shape, chunks = (n_rows, n_columns), (CHUNK_ROWS, n_columns)
        store = zarr.create_array(folder, shape=shape, chunks=chunks, dtype=np.float32)
        for place, chunk in enumerate(generated_chunks(n_rows, n_columns)):
            store.blocks[place] = chunk
        yield Path(folder)
