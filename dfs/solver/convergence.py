"""The warning for a solver that stops before it converges."""

from dfs.errors import warn
from dfs.types import Convergence


def warn_unless_converged(convergence: Convergence, solver: str, remedy: str) -> None:
    if not convergence.converged:
        from sklearn.exceptions import ConvergenceWarning  # workers import this module

        message = f"{solver} did not converge in {len(convergence.history)} rounds. {remedy}"
        warn(message, ConvergenceWarning)
