"""Tell how a job of `dfs select --detach` stands, wait for it, or cancel it."""

from argparse import ArgumentParser, Namespace

from dfs.cli.picks import add_run_argument
from dfs.cli.terminal import harmless, tell

EXIT_STATUS = {"finished": 0, "waiting": 4, "running": 4}


def add_arguments(parser: ArgumentParser) -> None:
    parser.epilog = (
        "Exit status: 0 if finished, 4 while it goes on, 1 if failed, cancelled or lost."
    )
    add_run_argument(parser)
    parser.add_argument("--wait", action="store_true", help="return only once the job has ended")
    parser.add_argument("--cancel", action="store_true", help="stop the job; its checkpoints stay")
    parser.add_argument(
        "--scheduler", metavar="ADDRESS", help="the job's scheduler, if now at another address"
    )
    parser.add_argument("--json", action="store_true", help="print one JSON object")


def run(arguments: Namespace) -> int:
    from dfs.cli.jobs.watching import cancel, statuses
    from dfs.files import File

    folder, told = File.at(arguments.run), None
    if arguments.cancel:
        cancel(folder, arguments.scheduler)
    for status in statuses(folder, arguments.scheduler):
        line = ": ".join(filter(None, (status.state, status.stage, status.cause)))
        if not (arguments.wait and status.goes_on):
            break
        if line != told:
            tell(told := line)
    print(status.to_json() if arguments.json else harmless(line))
    return EXIT_STATUS.get(status.state, 1)
