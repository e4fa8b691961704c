"""Power iteration for the stationary distribution of a damped random walk."""

import numpy as np

from dfs.types import Array, Convergence, Observer, Product, T, ignore


def power_iteration(
    step: Product[T],
    restart: T,
    dangling: T,
    *,
    damping: float,
    tol: float,
    max_iter: int,
    observe: Observer = ignore,
) -> tuple[T, Convergence]:
    """Iterate π ← damping · Pᵀπ + (1 − damping) · restart, until the L1 change is under `tol`.

    `step` is Pᵀ, and `dangling` marks the nodes that hand their mass to `restart`. Without
    damping the walk is made lazy, (I + P) / 2, or it would oscillate on a bipartite graph.
    """
    stay = 0.5 if damping == 1 else 0.0
    mass, history = restart, []
    _, dangling_mass = mass.reduce(_change_and_dangling_mass, mass, dangling)
    for _ in range(max_iter):
        restarting = 1 - damping + damping * dangling_mass
        moved = step(mass).map(_mix, mass, restart, damping, restarting, stay).persist()
        change, dangling_mass = moved.reduce(_change_and_dangling_mass, mass, dangling)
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


def _change_and_dangling_mass(mass: Array, earlier: Array, dangling: Array) -> tuple[float, float]:
    return float(np.abs(mass - earlier).sum()), float(mass[dangling].sum())
