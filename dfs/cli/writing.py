"""The commands that write a file or a store: `convert`, `apply`, `predict` and `report`."""

from argparse import Namespace
from collections.abc import Sequence

import dfs
from dfs.applying import first_picks
from dfs.cli.cluster import running_as_asked
from dfs.cli.inputs import open_input
from dfs.cli.places import check_destination
from dfs.cli.terminal import tell
from dfs.files import File
from dfs.io.writing import check_output, check_store, file_writer
from dfs.parameters import listed
from dfs.result.groups import verdict_of
from dfs.result.prediction import check_prediction_file, write_predictions


def convert(arguments: Namespace) -> None:
    out, overwrite = arguments.out, arguments.overwrite
    check_destination("The output", out, arguments, "input")
    check_store(File.at(out), overwrite)
    with running_as_asked(arguments):
        store = dfs.convert(open_input(arguments), out, dtype=arguments.dtype, overwrite=overwrite)
    _tell_written(store, out)


def apply(arguments: Namespace) -> None:
    result, count = dfs.load_result(arguments.run), arguments.n_features_to_select
    first_picks(result, count)
    out, overwrite = arguments.out, arguments.overwrite
    is_file = file_writer(File.at(out)) is not None
    check_destination("The output", out, arguments, "run", "input", is_file=is_file)
    check_output(File.at(out), overwrite)
    with running_as_asked(arguments):
        data = open_input(arguments, result)
        written = dfs.apply(result, data, out, n_features_to_select=count, overwrite=overwrite)
    _tell_written(written, out, result._record.categories)


def predict(arguments: Namespace) -> None:
    result, output = dfs.load_result(arguments.run), File.at(arguments.out)
    verdict_of(result)
    check_destination("--out", arguments.out, arguments, "run", "input", is_file=True)
    check_prediction_file(output, arguments.overwrite)
    with running_as_asked(arguments):
        data = open_input(arguments, result)
        write_predictions(result, data, output, arguments.overwrite)
    tell(f"Wrote the groups of {data.n_rows:,} rows to {arguments.out}")


def report(arguments: Namespace) -> None:
    result, shape = dfs.load_result(arguments.run), arguments.image_shape
    page = File.at(arguments.out or f"{File.at(arguments.run).url}.html")
    dfs.write_report(result, page.url, image_shape=shape, overwrite=arguments.overwrite)
    print(page)


def _tell_written(store: dfs.Dataset, place: str, categories: Sequence[str] = ()) -> None:
    """Say what was written. A picked category is stored as a label, but counts as a column."""
    names = [name for name in store.label_names if name not in categories]
    width = store.n_features + len(store.label_names) - len(names)
    labels = f", with the labels {listed(names)}," if names else ""
    tell(f"Wrote {store.n_rows:,} rows and {width:,} columns{labels} to {place}")
