"""The commands and their arguments."""

import sys
from argparse import (
    SUPPRESS,
    Action,
    ArgumentParser,
    ArgumentTypeError,
    BooleanOptionalAction,
    Namespace,
)
from typing import Any, NoReturn

from dfs.cli.options import GROUPS, INPUT, OPTIONS, TEXT, Flag, number_or_word
from dfs.errors import InputError
from dfs.registry import METHODS, SELECTORS, parameters_of
from dfs.version import __version__

DEFAULT_METHODS = ["auto", "bsfs", "markov", "laplacian"]
"""Those that `evaluate` compares."""
IN_SHORT_HELP = (
    "help help_all input labels batch where method n_features_to_select min_r2 keep exclude out "
    "picks overwrite json csv scheduler detach workers memory_limit work_dir"
)
CHANGEABLE = (
    "n_features_to_select keep exclude column_groups costs budget min_r2 min_expression "
    "max_expression"
)
OVERWRITE = Flag("--overwrite", "replace an earlier output of dfs")
JSON = Flag("--json", "print one JSON object, not text")


class UsageError(InputError):
    """The command line itself is wrong."""


class Parser(ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.print_usage(sys.stderr)
        raise UsageError(message)


class AskForHelp(Action):
    """Note the wish, and parse on: a --method may follow."""

    def __call__(self, parser: ArgumentParser, namespace: Namespace, *_: Any, **__: Any) -> None:
        for action in parser._actions:
            action.required = False
        namespace.help, namespace.help_all = parser, namespace.help_all or self.dest == "help_all"


def demo(parser: ArgumentParser) -> None:
    """Find three rare groups in 100,000 rows on a local cluster, and see a sample miss them."""
    parser.epilog = "It downloads nothing, writes 200 MB to a temporary folder, and removes that."


def inspect(parser: ArgumentParser) -> None:
    """Describe an input, its problems, and the plan of a selection from it."""
    parser.usage = "%(prog)s INPUT [--quick] [--json] [--strict] [-k M] [--method NAME] [options]"
    _add_input(parser)
    _add(parser, Flag("--quick", "skip the pass over the values"), JSON)
    _add(parser, Flag("--strict", "exit with status 2 if select would refuse the input"))
    _add_cluster(parser)
    _add_method(parser)


def convert(parser: ArgumentParser) -> None:
    """Write any input as a checksummed Zarr store with good chunks."""
    parser.usage = "%(prog)s INPUT OUT.zarr [options]"
    _add_input(parser)
    output = _add(parser.add_argument_group("output"), OVERWRITE)
    output.add_argument("out", metavar="OUT.zarr", help="a new or empty folder, or a URL")
    output.add_argument("--dtype", choices=("float32", "float64"), help="(default: the input's)")
    _add_cluster(parser)


def select(parser: ArgumentParser) -> None:
    """Select the most informative columns of a matrix."""
    parser.usage = "%(prog)s INPUT [-k M] [--labels NAME] [--out RUN] [options]"
    asking: dict[str, Any] = {"action": AskForHelp, "nargs": 0}
    parser.add_argument("-h", "--help", help="show the main options and any --method's", **asking)
    parser.add_argument("--help-all", help="show every option", **asking)
    _add_input(parser)
    _add_method(parser)
    _add_result(parser)
    _add(_add_cluster(parser), Flag("--detach", "leave the job to the cluster; see `dfs status`"))


def status(parser: ArgumentParser) -> None:
    """Tell how a job of `dfs select --detach` stands, wait for it, or cancel it."""
    parser.epilog = "Exit status: 0 if finished, 4 while it goes on, and else 1."
    _add_run(parser)
    _add(parser, Flag("--wait", "return only once the job has ended"))
    _add(parser, Flag("--cancel", "stop the job; its checkpoints stay"))
    _add(parser, Flag("--scheduler ADDRESS", "the job's scheduler, if now elsewhere"), JSON)


def reselect(parser: ArgumentParser) -> None:
    """Select again from a saved result, with other options and no data."""
    parser.usage = "%(prog)s RUN [-k M] [--exclude COLUMNS] [--out RUN2] [options]"
    _add_run(parser)
    _add_result(parser)
    about = "An option that is omitted is inherited. With none, the result is printed."
    _add(parser.add_argument_group("selection", about), *(OPTIONS[it] for it in CHANGEABLE.split()))
    about = "the run's input or new rows, on which the groups are measured with the new picks"
    parser.add_argument("--data", dest="input", nargs="+", metavar="INPUT", help=about)
    _add_input(parser, with_operand=False)
    _add_cluster(parser)


def update(parser: ArgumentParser) -> None:
    """Add rows to a saved result, and update its figures. Only the new rows are read."""
    parser.usage = "%(prog)s RUN NEW_ROWS --out RUN2 [--reselect] [options]"
    _add_new_rows(parser)
    _add(parser, Flag("--reselect", "take the best picks for all rows, not the run's"))
    _add_result(parser)
    _add_cluster(parser)


def check(parser: ArgumentParser) -> None:
    """Say whether new rows keep a run's promises. The status is 0 if so, and 3 if not."""
    parser.usage = "%(prog)s RUN NEW_ROWS [--tolerance T] [options]"
    _add_new_rows(parser)
    about = "how far a column's R² or a group's recall may fall, beyond chance (default: 0.05)"
    _add(parser, Flag("--tolerance T", about, float), JSON).set_defaults(tolerance=0.05)
    _add_cluster(parser)


def apply(parser: ArgumentParser) -> None:
    """Write the columns that a saved result selected, with their names and the labels."""
    parser.usage = "%(prog)s RUN INPUT OUT [options]"
    _add_run(parser)
    _add_input(parser)
    output = parser.add_argument_group("output")
    output.add_argument("out", metavar="OUT", help="a path or URL: .zarr, .parquet or .h5ad")
    _add(output, Flag("-k --n-features-to-select M", "only the first M picks", int), OVERWRITE)
    _add_cluster(parser)


def predict(parser: ArgumentParser) -> None:
    """Write each row's group, as told by the picked columns alone."""
    parser.usage = "%(prog)s RUN INPUT --out FILE [options]"
    _add_run(parser)
    _add_input(parser)
    output = parser.add_argument_group("output")
    about = "a new .csv or .parquet, for each row's name, group and confidence"
    output.add_argument("--out", required=True, metavar="FILE", help=about)
    _add(output, OVERWRITE)
    _add_cluster(parser)


def evaluate(parser: ArgumentParser) -> None:
    """Compare methods over the number of columns, or test how stable their picks are."""
    parser.usage = "%(prog)s INPUT [--labels NAME] [--method A,B] [-k M] [options]"
    _add_input(parser)
    methods = f"any of {', '.join(SELECTORS)} (default: {','.join(DEFAULT_METHODS)})"
    about = "Curves go up to -k columns (default: 200), and include the baselines."
    group = _add(
        parser.add_argument_group("evaluation", about),
        Flag("--method A,B", methods, with_commas, "extend"),
        Flag("--run RUN", "a saved result, measured as it is", action="append"),
        Flag("--columns COLUMNS", "a list of your own, such as @FILE", action="append"),
        Flag("-m M,N", "measure at just these counts", with_commas, "extend"),
        Flag("--measures A,B", "only these columns", with_commas, "extend"),
    )
    _add(
        group.add_mutually_exclusive_group(),
        Flag("--per-group", "instead, each group's recall from --columns"),
        Flag("--stability", "instead, the overlap across samples of rows"),
        Flag("--sweep PARAMETER", "instead, the overlap across the values of any option"),
    )
    _add(group, Flag("--values A,B", "the values of the sweep", with_commas, "extend"))
    _add(group, Flag("--split-by NAME", "for --per-group: hold out whole donors, or the like"))
    printed = parser.add_argument_group("output").add_mutually_exclusive_group()
    _add(printed, JSON, Flag("--csv", "print the table as CSV"))
    _add_cluster(parser)
    _add_parameters(parser)


def report(parser: ArgumentParser) -> None:
    """Write one HTML page about a saved result, for review."""
    _add_run(parser)
    _add(parser, Flag("--out FILE", "the page (default: RUN.html, next to RUN)"), OVERWRITE)
    about = "if each row is an image, such as 28x28 or 32x32x3: show the picks on it"
    _add(parser, Flag("--image-shape HxW", about, image_shape))


# What adds each command's arguments, and the module whose function of the same name runs it.
MODULES = {
    demo: "demo",
    inspect: "inspect",
    convert: "writing",
    select: "runs",
    status: "jobs.watching",
    reselect: "runs",
    update: "runs",
    check: "check",
    apply: "writing",
    predict: "writing",
    evaluate: "evaluate",
    report: "writing",
}


def build_parser() -> ArgumentParser:
    parser = Parser(
        prog="dfs",
        description="Feature selection for matrices too big for one machine.",
        epilog="Exit status: 0 on success, 2 for bad input, 3 if `check` fails, 4 while the "
        "job of `status` goes on, and 1 for any other failure.",
        allow_abbrev=False,  # one that works today could become ambiguous with the next option
    )
    parser.add_argument("--version", action="version", version=f"dfs {__version__}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for add_arguments, module in MODULES.items():
        name, summary = add_arguments.__name__, add_arguments.__doc__
        command = commands.add_parser(
            name, help=summary, description=summary, allow_abbrev=False, add_help=name != "select"
        )
        add_arguments(command)
        _add(command, Flag("--verbose", "log a line for each stage"))
        _add(command, Flag("--traceback", "show where an error arose"))
        command.set_defaults(function=f"dfs.cli.{module}:{name}")
    return parser


def show_help(parser: ArgumentParser, is_all: bool, method: str) -> NoReturn:
    """Print all of the help, or else one screen and the options of the method that is named."""
    shown = {*IN_SHORT_HELP.split(), *(() if method == "auto" else parameters_of(method))}
    for group in () if is_all else parser._action_groups:
        for action in group._group_actions:
            action.help = action.help if action.dest in shown else SUPPRESS
        if all(action.help == SUPPRESS for action in group._group_actions):
            group.description = None
    parser.print_help()
    parser.exit()


def _add(group: Any, *flags: Flag) -> Any:
    for flag in flags:
        flag.add_to(group)
    return group


def _add_run(parser: ArgumentParser) -> None:
    parser.add_argument("run", metavar="RUN", help="the folder that `dfs select --out` wrote")


def _add_input(parser: ArgumentParser, with_operand: bool = True) -> None:
    general = parser.add_argument_group("input")
    if with_operand:
        about = (
            "a path or URL: Zarr, .h5ad, 10x, .mtx, NetCDF, Parquet, CSV, TSV, .npy, .npz, .mat or "
            "IDX. Tables, NetCDF, AnnData and 10x may be several, or a folder of them"
        )
        general.add_argument("input", nargs="+", metavar="INPUT", help=about)
    about = "only the rows with one of these values, separated by commas; repeat it for several"
    _add(general, Flag("--where LABEL=VALUES", about, condition, "append"), *INPUT)
    about = "Taken from the file where it leaves no doubt."
    _add(parser.add_argument_group("CSV and TSV", about), *TEXT)


def _add_new_rows(parser: ArgumentParser) -> None:
    _add_run(parser)
    _add_input(parser)
    _add(parser, Flag("--batch NAME", "the label column (default: the run's)"))
    _add(parser, Flag("--nan-policy HOW", "raise, mean or drop_empty (default: the run's)"))


def _add_method(parser: ArgumentParser) -> None:
    about = f"auto, the default, takes one of these and says why: {', '.join(METHODS)}"
    Flag("--method NAME", about, str.lower).add_to(parser, choices=SELECTORS, default="auto")
    _add_parameters(parser)


def _add_parameters(parser: ArgumentParser) -> None:
    _add(
        parser, Flag("--batch NAME", "a label column, such as the donor, whose shifts are removed")
    )
    for title, flags in GROUPS.items():
        _add(parser.add_argument_group(title), *flags)


def _add_result(parser: ArgumentParser) -> None:
    output = parser.add_argument_group("output")
    _add(output, Flag("--out RUN", "save the result in this new or empty folder"))
    _add(output, Flag("--picks FILE", "write a row for each pick to this new CSV"), OVERWRITE)
    as_csv = Flag("--csv", "print every column's rank, status and R², as CSV")
    _add(output.add_mutually_exclusive_group(), JSON, as_csv)


def _add_cluster(parser: ArgumentParser) -> Any:
    group = parser.add_argument_group("where it runs", "By default, on this process's threads.")
    _add(
        group.add_mutually_exclusive_group(),
        Flag("--scheduler ADDRESS", "use a running Dask cluster"),
        Flag("--scheduler-file FILE", "find that cluster by its file"),
    )
    return _add(
        group,
        Flag("--workers N", "start N local worker processes", int),
        Flag("--threads-per-worker N", "(default: 1)", int),
        Flag("--memory-limit SIZE", "memory of each local worker, such as 2GB"),
        Flag("--work-dir FOLDER", "a path or URL that all workers reach, for checkpoints"),
        Flag("--progress", "show bars; by default in a terminal", action=BooleanOptionalAction),
    )


def condition(text: str) -> tuple[str, str]:
    name, equals, values = text.partition("=")
    if not equals:
        raise ArgumentTypeError(f"must be LABEL=VALUES, as in tissue=lung; got {text!r}")
    return name, values


def with_commas(text: str) -> list[Any]:
    return [number_or_word(item.strip()) for item in text.split(",")]


def image_shape(text: str) -> tuple[int, ...]:
    sides = text.lower().split("x")
    if not all(side.isdecimal() for side in sides):
        raise ArgumentTypeError(f"must be like 28x28 or 32x32x3; got {text!r}")
    return tuple(map(int, sides))
