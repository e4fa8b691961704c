"""Power iteration for the stationary distribution of a damped random walk."""

import numpy as np

from dfs.types import Array, Convergence, Observer, Operator, T, ignore


def power_iteration(
    step: Operator[T],
    restart: T,
    dead_ends: T,
    *,
    damping: float,
    tol: float,
    max_iter: int,
    observe: Observer = ignore,
) -> tuple[T, Convergence]:
    """Iterate π ← damping · Pᵀπ + (1 − damping) · restart, until the L1 change is under `tol`.

    `step` is Pᵀ, and `dead_ends` marks the nodes that hand their mass to `restart`. Without
    damping the walk is made lazy, (I + P) / 2, or it would oscillate on a bipartite graph.
    """
    stay = 0.5 if damping == 1 else 0.0
    mass, history = restart, []
    _, stranded = mass.reduce(_change_and_stranded, mass, dead_ends)
    for _ in range(max_iter):
        restarting = 1 - damping + damping * stranded
        moved = step.apply(mass).map(_mix, mass, restart, damping, restarting, stay).persist()
        change, stranded = moved.reduce(_change_and_stranded, mass, dead_ends)
        mass = moved
        history.append(change)
        observe(f"change {change:.1e}")
        if change < tol:
            break
    return mass, Convergence(history[-1] < tol, tuple(history))


def _mix(
    walked: Array, mass: Array, restart: Array, damping: float, restarting: float, stay: float
) -> Array:
    return (1 - stay) * (damping * walked + restarting * restart) + stay * mass


def _change_and_stranded(mass: Array, earlier: Array, dead_ends: Array) -> tuple[float, float]:
    return float(np.abs(mass - earlier).sum()), float(mass[dead_ends].sum())
