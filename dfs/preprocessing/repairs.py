"""Which kinds of dirt a fit repairs."""

from dataclasses import astuple, dataclass


@dataclass(frozen=True)
class Repairs:
    outliers: bool = True
    """Leave out the rows that are far from all others."""
    duplicates: bool = True
    """Count a repeated row once."""
    nearly_constant: bool = True
    """Set aside the columns that vary in a few rows, unless another column agrees."""

    def __bool__(self) -> bool:
        return any(astuple(self))


NO_REPAIRS = Repairs(outliers=False, duplicates=False, nearly_constant=False)
