"""What `dfs` raises and warns of."""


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
