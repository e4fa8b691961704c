"""What `dfs` raises and warns of."""

from contextvars import ContextVar

heard_warnings: ContextVar[list[str] | None] = ContextVar("heard_warnings", default=None)


def note_warning(message: str) -> None:
    """Keep a warning for the result of the fit that is running, whatever the filters do to it."""
    if (heard := heard_warnings.get()) is not None:
        heard.append(message)


class InputError(ValueError):
    """The data or a parameter is wrong. The message names the cause and the remedy."""


class TooLargeError(InputError):
    """The job cannot fit in the memory at hand, and was refused before it ran."""


class FormatError(InputError):
    """A saved result or graph is damaged, unfinished, or from a newer release."""


class ClusterError(RuntimeError):
    """The cluster cannot do the work: it is gone, or a worker lacks something."""


class SelectionWarning(UserWarning):
    """The job finished, but its answer deserves a second look."""

    def __init__(self, *message: object) -> None:
        super().__init__(*message)
        note_warning(str(self))
