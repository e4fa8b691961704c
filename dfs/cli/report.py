"""Write one HTML page about a saved result, for review."""

from argparse import ArgumentParser, ArgumentTypeError, Namespace

import dfs


def image_shape(text: str) -> tuple[int, ...]:
    sides = text.lower().split("x")
    if not all(side.isdecimal() for side in sides):
        raise ArgumentTypeError(f"must be like 28x28 or 32x32x3; got {text!r}")
    return tuple(map(int, sides))


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("run", metavar="RUN", help="the folder that `dfs select --out` wrote")
    parser.add_argument("--out", metavar="FILE", help="the page (default: RUN.html, next to RUN)")
    parser.add_argument("--overwrite", action="store_true", help="replace an earlier report there")
    parser.add_argument(
        "--image-shape",
        type=image_shape,
        metavar="HxW",
        help="if each row is an image, such as 28x28 or 32x32x3: show the picks on it",
    )


def run(arguments: Namespace) -> None:
    from dfs.files import File

    result = dfs.load_result(arguments.run)
    page = File.at(arguments.out or f"{File.at(arguments.run).url}.html")
    dfs.write_report(
        result, page.url, image_shape=arguments.image_shape, overwrite=arguments.overwrite
    )
    print(page)
