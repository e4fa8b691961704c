"""Write reference.md from the signatures, the docstrings and the argument parser."""

import argparse
import inspect
import re
import textwrap
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Any

import dfs
from dfs.cli.arguments import build_parser
from dfs.estimators.transform import LazyTransforms
from dfs.graph.graph import GraphOperator
from dfs.registry import SELECTORS, selector_class

INTRODUCTION = """\
# Reference

Every public name and every option. Whatever is not here is private, and may change. `help()` on a
name adds its formula and an example. `dfs.__version__` is the release. The settings in Dask's
configuration are under [clusters](clusters.md#settings).

`python docs/write_reference.py` writes this page from the code. To change it, edit a docstring."""

SELECTOR_METHODS = ("fit", "plan", *vars(LazyTransforms), "score_features")
DATASET_MEMBERS = ("X", "obs", "feature_names", "shape", "labels", "where")
"""Its other public names are under Attributes in its docstring."""
TOPICS = {
    "Data": ("open_dataset", "Dataset", "convert", "apply"),
    "Results and plans": ("Result", "load_result", "write_report", "Plan"),
}
SAID_ONCE = "Common to all selectors: see `Selector`."
EVERYWHERE = ("help", "traceback", "verbose")
UNNAMED_GROUPS = ("positional arguments", "options")

Blocks = Iterator[str]


def reference() -> str:
    public = {name: getattr(dfs, name) for name in dfs.__all__ if name != "__version__"}
    selectors = {method: public.pop(selector_class(method).__name__) for method in SELECTORS}
    del public["Selector"]
    errors = [public.pop(name) for name in list(public) if is_error(public[name])]
    sections = {"Selectors": selector_entries(selectors)}
    for title, names in TOPICS.items():
        sections[title] = entries(dfs, names)
        public = {name: item for name, item in public.items() if name not in names}
    for title, name in (("Evaluation", "evaluation"), ("Pictures", "plot")):
        package = public.pop(name)
        sections[title] = entries(package, package.__all__)
    sections["Building blocks"] = chain(entries(dfs, public), operator_entry())
    sections["Errors and warnings"] = error_table(errors)
    sections["Command line"] = command_line(build_parser())

    blocks = [INTRODUCTION, " · ".join(map(link, sections))]
    for title, section in sections.items():
        blocks += [f"## {title}", *section]
    return "\n\n".join(filter(None, blocks)) + "\n"


def selector_entries(selectors: dict[str, type]) -> Blocks:
    rows = ((link(f"`dfs.{it.__name__}`"), f"`{name}`") for name, it in selectors.items())
    yield table(("class", "`--method`"), rows)
    yield "### `dfs.Selector`"
    yield summary(dfs.Selector)
    yield "Every selector has these, and scikit-learn's own, such as `get_support`."
    yield from fields(dfs.Selector)
    yield from members(dfs.Selector, SELECTOR_METHODS)
    for selector in selectors.values():
        yield f"### `dfs.{selector.__name__}`"
        yield from described(selector, selector.__name__)


def entries(package: Any, names: Iterable[str]) -> Blocks:
    for name in names:
        item = getattr(package, name)
        yield f"### `{package.__name__}.{name}`"
        if inspect.isclass(item):  # functions make these, so their constructors are private
            yield summary(item)
            yield from fields(item)
            yield from members(item, DATASET_MEMBERS if item is dfs.Dataset else vars(item))
        else:
            yield from described(item, name)


def operator_entry() -> Blocks:
    yield "### `GraphOperator`"
    yield "What a graph's `transition` and `laplacian` return."
    yield inspect.getdoc(GraphOperator).partition("\n\n")[2]


def described(item: Callable[..., Any], name: str) -> Blocks:
    yield summary(item)
    lines = textwrap.wrap(call(item, name), 100, subsequent_indent="    ", break_on_hyphens=False)
    yield "\n".join(["```text", *lines, "```"])
    yield from fields(item)


def members(owner: type, names: Iterable[str]) -> Blocks:
    rows = []
    for name in names:
        member = None if name.startswith("_") else getattr(owner, name, None)
        if isinstance(member, property | cached_property):
            rows.append((f"`{name}`", summary(member)))
        elif inspect.isroutine(member) and member.__doc__:
            meanings = [f"`{it}`: {text}" for it, _, text in section(member, "Parameters") if text]
            rows.append((f"`{call(member, name)}`", " ".join([summary(member), *meanings])))
    yield table(("member", "meaning"), rows)


def call(item: Callable[..., Any], name: str) -> str:
    parameters = inspect.signature(item).parameters.values()
    bare = [it.replace(annotation=it.empty) for it in parameters if it.name != "self"]
    return f"{name}{inspect.Signature(bare)}"


def summary(item: Any) -> str:
    return one_line((inspect.getdoc(item) or "").split("\n\n")[0])


def fields(item: Any) -> Blocks:
    for title in ("Parameters", "Attributes", "Returns"):
        if found := [entry for entry in section(item, title) if entry[2] != SAID_ONCE]:
            yield f"{title}:"
            yield "\n".join(
                f"- `{name}`" + (kind and f" ({kind})") + (text and f": {text}")
                for name, kind, text in found
            )


def section(item: Any, title: str) -> list[tuple[str, str, str]]:
    """The name, the type and the description of each entry under a numpydoc heading."""
    parts = re.split(r"^(\w[\w ]*)\n-{3,}\n", inspect.getdoc(item) or "", flags=re.MULTILINE)
    body = dict(zip(parts[1::2], parts[2::2], strict=True)).get(title, "")
    found = re.findall(r"^(\S.*?)(?: : (.*))?$((?:\n+ .*)*)", body, flags=re.MULTILINE)
    return [(name, kind, one_line(with_terms(text))) for name, kind, text in found]


def with_terms(text: str) -> str:
    """Mark the terms of a list of definitions, whose indentation one line cannot keep."""
    return re.sub(r"^    (\S.*)(?=\n {8})", r"`\1`:", text, flags=re.MULTILINE)


def is_error(item: Any) -> bool:
    return inspect.isclass(item) and issubclass(item, Exception)


def error_table(errors: Iterable[type]) -> Blocks:
    rows = ((f"`dfs.{it.__name__}`", f"`{it.__bases__[0].__name__}`", summary(it)) for it in errors)
    yield table(("class", "is a", "meaning"), rows)


def command_line(program: argparse.ArgumentParser) -> Blocks:
    """Options that several commands share are listed once, after the commands."""
    yield (
        "Each command takes `--help`, `--verbose` to log each stage, and `--traceback` to show "
        "where an error arose. "
        f"`dfs --version` prints the release. {program.epilog}"
    )
    (commands,) = (action.choices for action in program._actions if action.dest == "command")
    groups = {name: option_groups(parser) for name, parser in commands.items()}
    uses = Counter(group for its in groups.values() for group in its)
    shared = [it for it, count in uses.items() if count > 1 and it[0] not in UNNAMED_GROUPS]
    for name, parser in commands.items():
        operands = [it.metavar for it in parser._actions if not it.option_strings]
        yield f"### `{' '.join(['dfs', name, *operands])}`"
        yield " ".join(filter(None, (parser.description, parser.epilog)))
        yield from option_tables([group for group in groups[name] if group not in shared])
        if titles := [group[0] for group in groups[name] if group in shared]:
            links = (link(title, f"Options: {title}") for title in titles)
            yield f"It also takes these options: {' · '.join(links)}."
    for group in shared:
        yield f"### Options: {group[0]}"
        yield from option_tables([group])


def option_groups(parser: argparse.ArgumentParser) -> list[tuple[Any, ...]]:
    groups = []
    for group in parser._action_groups:
        actions = (action for action in group._group_actions if action.dest not in EVERYWHERE)
        if rows := tuple(map(option_row, actions)):
            groups.append((group.title, group.description, rows))
    return groups


def option_row(action: argparse.Action) -> tuple[str, str]:
    usage = " ".join(filter(None, (", ".join(action.option_strings), action.metavar)))
    choices = ", ".join(action.choices or ())
    return f"`{usage}`", f"{choices} {action.help or ''}".strip()


def option_tables(groups: Collection[tuple[Any, ...]]) -> Blocks:
    yield " ".join(description for _, description, _ in groups if description)
    if groups:
        yield table(("argument", "meaning"), (row for *_, rows in groups for row in rows))


def table(header: Collection[str], rows: Iterable[Iterable[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    cells = ((cell.replace("|", r"\|") for cell in line) for line in lines)
    return "\n".join(f"| {' | '.join(line)} |" for line in cells)


def link(text: str, heading: str | None = None) -> str:
    anchor = re.sub(r"[^\w\- ]", "", (heading or text).lower()).replace(" ", "-")
    return f"[{text}](#{anchor})"


def one_line(text: str) -> str:
    return " ".join(text.split())


if __name__ == "__main__":
    Path(__file__).with_name("reference.md").write_text(reference(), "utf-8", newline="\n")
