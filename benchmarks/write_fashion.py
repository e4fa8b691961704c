"""Write the images of Fashion-MNIST to a Zarr store."""

from argparse import ArgumentParser
from pathlib import Path

from benchmarks.data import FASHION_ROWS, add_fashion_argument, load_fashion, write_store


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("store", type=Path, help="a path that does not exist yet")
    parser.add_argument("--rows", type=int, default=FASHION_ROWS, help="write only the first ones")
    add_fashion_argument(parser)
    arguments = parser.parse_args()
    if arguments.store.exists():
        parser.error(f"{arguments.store} already exists")
    X, _ = load_fashion(arguments.fashion, arguments.rows)
    write_store(arguments.store, X)
    print(f"Wrote {len(X):,} rows of {X.shape[1]} pixels to {arguments.store}")


if __name__ == "__main__":
    main()
