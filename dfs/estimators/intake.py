"""Which rows of X a fit reads, and how."""

from dataclasses import dataclass
from functools import cached_property
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.utils import check_random_state

from dfs.io.dataset import check_two_rows
from dfs.io.matrix import Matrix
from dfs.io.target import Target
from dfs.kernels.block import sample_rows
from dfs.parameters import check_choice, check_count
from dfs.preprocessing.data import SCALES


@dataclass(frozen=True)
class Intake:
    scale: str
    nan_policy: str
    max_samples: int | None
    random_state: Any

    def __post_init__(self) -> None:
        check_choice("nan_policy", self.nan_policy, ("raise", "mean"))
        check_choice("scale", self.scale, SCALES)
        if self.max_samples is not None:
            check_count("max_samples", self.max_samples, least=2)
        if not isinstance(self.random_state, np.random.Generator | np.random.RandomState | None):
            check_count("random_state, unless a generator or None,", self.random_state, least=0)

    @cached_property
    def seed(self) -> int:
        """Drawn once for the whole fit."""
        if isinstance(self.random_state, Integral):
            return int(self.random_state)
        if isinstance(self.random_state, np.random.Generator):
            return int(self.random_state.integers(2**31))
        return int(check_random_state(self.random_state).randint(2**31 - 1))

    def sampled(self, matrix: Matrix, target: Target | None) -> tuple[Matrix, Target | None]:
        if (size := self.max_samples) is not None:
            target = target and target.subset(sample_rows(matrix.n_rows, size, self.seed))
            matrix = matrix.sampled(size, self.seed)
        check_two_rows(matrix.n_rows)
        return matrix, target and target.beside(matrix.blocks)
