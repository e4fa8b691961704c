"""Figures beside their targets, as Markdown."""

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Target:
    """A bound on a figure: `relation` is "at least", "above", "at most" or "under"."""

    relation: str
    bound: float

    def verdict(self, figure: float) -> str:
        met = {
            "at least": figure >= self.bound,
            "above": figure > self.bound,
            "at most": figure <= self.bound,
            "under": figure < self.bound,
        }[self.relation]
        return f"{self.relation} {self.bound:g}: {'met' if met else 'missed'}"


def print_header(title: str, columns: Sequence[str]) -> None:
    print(f"\n{title}\n")
    print_row(*columns)
    print("|---" * len(columns) + "|")


def print_row(*cells: str) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)
