"""The commands that the manual shows are ones that `dfs` takes."""

import re
import shlex

import pytest

from dfs.cli import main
from dfs.cli.arguments import MODULES, build_parser
from dfs.cli.options import OPTIONS
from dfs.registry import METHODS, parameters_of
from tests.docs.pages import NOTEBOOKS, PAGES, blocks, for_each, spans

COMMANDS = [add_arguments.__name__ for add_arguments in MODULES]
# The recipes in deploy/ take the arguments of dfs after a double dash.
COMMAND = re.compile(r"(?:^|\s)(?:(?:\S*bin/)?dfs|--) +(\S.*?)(?: [|>&#].*)?$")
FLAG = re.compile(r"(?<![\w-])--?[a-z][a-z-]*")


def command_lines(text):
    lines = text.replace("\\\n", " ").splitlines()
    commands = (COMMAND.search(line.partition("# ")[0]) for line in lines)
    return [shlex.split(command[1]) for command in commands if command]


def check(words):
    try:
        arguments = build_parser().parse_args(words)
    except SystemExit as ending:  # --help and --version end well
        if ending.code:
            pytest.fail(f"dfs refuses: {shlex.join(words)}")
        return
    if arguments.command == "select":
        given = [name for name in OPTIONS if getattr(arguments, name) is not None]
        methods = METHODS if arguments.method == "auto" else [arguments.method]
        assert any(set(given) <= set(parameters_of(method)) for method in methods), words


def flags_of(command, capsys):
    with pytest.raises(SystemExit):
        main([*command, "--help-all" if command == ["select"] else "--help"])
    return set(FLAG.findall(capsys.readouterr().out))


@for_each(PAGES + NOTEBOOKS)
def test_command_lines_parse(page):
    for block in blocks(page):
        if block.type in ("code_block", "fence") and block.info in ("", "sh"):
            for words in command_lines(block.content):
                check(words)


@for_each(PAGES + NOTEBOOKS)
def test_commands_in_prose_have_the_flags_named(page, capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "1000")  # or the help would break lines at a flag's hyphen
    for span in spans(page):
        if span.type == "code_inline" and span.content.startswith("dfs "):
            word = span.content.split()[1]
            assert word in COMMANDS or word.startswith("-") or word == "COMMAND", span.content
            known = flags_of([word] if word in COMMANDS else [], capsys)
            assert set(FLAG.findall(span.content)) <= known, span.content


def test_commands_are_found_however_they_are_shown():
    text = """
        dfs report run    # writes run.html
        make demo         # runs dfs demo
        docker compose run job \\
            dfs select 'a b.zarr' --csv > ranks.csv
        python on_slurm.py --jobs 4 -- inspect data.zarr
    """
    assert command_lines(text) == [
        ["report", "run"],
        ["select", "a b.zarr", "--csv"],
        ["inspect", "data.zarr"],
    ]
