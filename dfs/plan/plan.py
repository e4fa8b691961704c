"""The plan of a job, as its user sees it."""

from __future__ import annotations

from dataclasses import dataclass
from html import escape
from typing import TYPE_CHECKING

from dask.utils import format_bytes

from dfs.plan.memory import SPILLS, Costing, client_peak, is_local, obstacle, worker_peak
from dfs.plan.shape import Cost, Shape

if TYPE_CHECKING:
    import pandas as pd

SIZES = ["held", "worker_peak", "client_peak", "scratch"]


@dataclass(frozen=True, repr=False)
class Plan:
    """The blocks, passes and peak memory of a fit. A selector's `plan` makes one.

    Attributes
    ----------
    refusal : str or None
        Why `fit` would refuse the job, and the settings under which it would fit.
    """

    _method: str
    _shape: Shape
    _costs: tuple[Cost, ...]
    refusal: str | None

    @property
    def fits(self) -> bool:
        """Whether `fit` would take the job on."""
        return self.refusal is None

    @property
    def worker_peak(self) -> int:
        """The most bytes that any worker is expected to take. It is 0 without a cluster."""
        return max(worker_peak(self._shape, cost) for cost in self._costs)

    @property
    def client_peak(self) -> int:
        """The same for this process, besides what it holds already."""
        return max(client_peak(self._shape, cost) for cost in self._costs)

    def to_frame(self) -> pd.DataFrame:
        """For each stage: its passes over X, whether those are for each round, and its bytes."""
        import pandas as pd

        rows = {
            cost.stage: (
                cost.passes,
                cost.each_round,
                int(cost.held),
                worker_peak(self._shape, cost),
                client_peak(self._shape, cost),
                int(cost.scratch),
            )
            for cost in self._costs
        }
        columns = ["passes", "each_round", *SIZES]
        return pd.DataFrame.from_dict(rows, orient="index", columns=columns).rename_axis("stage")

    def __repr__(self) -> str:
        table = self._readable().to_string(index=False)
        return "\n".join([*self._heading(), "", table, "", *self._verdict()])

    def _repr_html_(self) -> str:
        above, below = (
            "<br>".join(map(escape, part)) for part in (self._heading(), self._verdict())
        )
        return f"<p>{above}</p>{self._readable().to_html(index=False)}<p>{below}</p>"

    def _readable(self) -> pd.DataFrame:
        frame = self.to_frame()
        table = frame[SIZES].map(lambda size: format_bytes(size) if size else "-")
        rounds = frame["each_round"].map({True: " a round", False: ""})
        table.insert(0, "passes", frame["passes"].astype(str) + rounds)
        return table.rename(columns=lambda name: name.replace("_", " ")).reset_index()

    def _heading(self) -> list[str]:
        shape, resources = self._shape, self._shape.resources
        place = f"{resources.threads} thread(s)"
        if not is_local(shape):
            memory = format_bytes(resources.memory)
            place = f"{resources.workers} worker(s) with {place} and {memory} each"
        return [
            f"Plan for {self._method} on {'this process' if shape.in_process else place}",
            f"{shape.n:,} × {shape.d:,}, {format_bytes(int(shape.nbytes))} in memory, in "
            f"{shape.n_blocks:,} block(s) of up to {shape.block_rows:,} rows "
            f"({format_bytes(int(shape.block_bytes))})",
        ]

    def _verdict(self) -> list[str]:
        if self.refusal is not None:
            return [f"It does not fit. {self.refusal}"]
        resources = self._shape.resources
        room = SPILLS * resources.workers * resources.memory
        spills = not is_local(self._shape) and any(cost.held > room for cost in self._costs)
        return ["It fits, but the workers will spill to their disks." if spills else "It fits."]


def make_plan(method: str, shape: Shape, costing: Costing) -> Plan:
    return Plan(method, shape, tuple(costing(shape)), obstacle(shape, costing))
