"""Saving and printing a result, for the commands that make one."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from dfs.cli.files import check_destination
from dfs.cli.terminal import print_table, table_lines, tell

if TYPE_CHECKING:
    from dfs.result.result import Result


def add_run_argument(parser: ArgumentParser) -> None:
    parser.add_argument("run", metavar="RUN", help="the folder that `dfs select --out` wrote")


def add_result_arguments(parser: ArgumentParser) -> None:
    output = parser.add_argument_group("output")
    output.add_argument("--out", metavar="RUN", help="save the result in this new or empty folder")
    output.add_argument("--picks", metavar="FILE", help="write a row for each pick to this new CSV")
    output.add_argument("--overwrite", action="store_true", help="replace an earlier output of dfs")
    printed = output.add_mutually_exclusive_group()
    printed.add_argument("--json", action="store_true", help="print one JSON object, not a table")
    printed.add_argument(
        "--csv", action="store_true", help="print every column's rank, status and R², as CSV"
    )


def check_result_destination(arguments: Namespace, inputs: Sequence[str] = ()) -> None:
    from dfs.result.result import result_folder

    check_destination("--out", arguments.out, outside={"the input": inputs})
    places = {"the input": inputs, "--out": [arguments.out]}
    check_destination("--work-dir", getattr(arguments, "work_dir", None), outside=places)
    if arguments.out is not None:
        result_folder(arguments.out).check_writable(arguments.overwrite)
    if arguments.picks is not None:
        _check_sheet(arguments, places)


def _check_sheet(arguments: Namespace, places: dict[str, Any]) -> None:
    from dfs.files import File
    from dfs.result.export import check_sheet

    given = vars(arguments)
    texts = [text for name in ("keep", "exclude") for text in given.get(name) or ()]
    lists = [it[1:] for text in texts for it in (text, *text.split(",")) if it.startswith("@")]
    places = places | {"the run": [given.get("run")], "a list that is read": lists}
    check_destination("--picks", arguments.picks, outside=places, is_file=True)
    check_sheet(File.at(arguments.picks), arguments.overwrite)


def save_and_print(result: Result, arguments: Namespace) -> None:
    try:
        if arguments.out is not None:
            result.save(arguments.out, overwrite=arguments.overwrite)
            tell(f"Saved in {arguments.out}")
        if arguments.picks is not None:
            from dfs.files import File
            from dfs.result.export import write_sheet

            write_sheet(result, File.at(arguments.picks), arguments.overwrite)
            tell(f"Wrote the picks to {arguments.picks}")
    finally:  # a full disk must not cost the user the answer
        if arguments.json or arguments.csv:
            print(result.to_json() if arguments.json else result.to_csv(), end="")
        else:
            _print_picks(result)


def _print_picks(result: Result) -> None:
    from dfs.result.views import extremes, group_profiles, listed_places, picks_of, reasons, remarks

    rows = [
        {"rank": pick.rank, "column": pick.column} | reasons(pick, result) | {"name": pick.name}
        for pick in picks_of(result, listed_places(result))
    ]
    align = "".join("<" if title in ("marks", "name") else ">" for title in rows[0])
    print_table(list(rows[0]), (list(row.values()) for row in rows), align)
    print(end="", flush=True)
    for line in remarks(result):
        tell(line)
    if groups := group_profiles(result):
        _tell_table("The groups; recall and precision are held out:", groups, "<>>><")
    elif others := extremes(result):
        _tell_table("Those explained worst and best; --csv lists all:", others, "<><<")


def _tell_table(title: str, rows: list[dict[str, str]], align: str) -> None:
    tell(title)
    for line in table_lines(list(rows[0]), (list(row.values()) for row in rows), align):
        tell(f"  {line}")
