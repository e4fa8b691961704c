"""Help that fits one screen, and that grows by the options of the method that is named."""

from __future__ import annotations

from argparse import SUPPRESS, Action, ArgumentParser, Namespace
from typing import Any

from dfs.registry import parameters_of

ESSENTIAL = {
    *("help", "help_all", "input", "labels", "batch", "where", "method"),
    *("n_features_to_select", "min_r2", "keep", "exclude"),
    *(
        "out",
        "picks",
        "overwrite",
        "json",
        "csv",
        "scheduler",
        "detach",
        "workers",
        "memory_limit",
        "work_dir",
    ),
}


class AskForHelp(Action):
    """Note the wish, and parse on: a --method may follow."""

    def __call__(self, parser: ArgumentParser, namespace: Namespace, *_: Any, **__: Any) -> None:
        for action in parser._actions:
            action.required = False
        setattr(namespace, self.dest, parser)


def add_help_arguments(parser: ArgumentParser) -> None:
    asking: dict[str, Any] = {"action": AskForHelp, "nargs": 0}
    parser.add_argument("-h", "--help", help="show the main options and any --method's", **asking)
    parser.add_argument("--help-all", help="show every option", **asking)


def show_any_help(arguments: Namespace) -> None:
    """Print the help and exit, if it was asked for."""
    if (parser := arguments.help_all or arguments.help) is None:
        return
    if not arguments.help_all:
        shown = ESSENTIAL.union(
            () if arguments.method == "auto" else parameters_of(arguments.method)
        )
        for action in parser._actions:
            action.help = action.help if action.dest in shown else SUPPRESS
        for group in parser._action_groups:
            if all(action.help == SUPPRESS for action in group._group_actions):
                group.description = None
    parser.print_help()
    parser.exit()
