"""The choices that a user makes about how input is read."""

from dataclasses import dataclass, fields
from typing import Any

from dfs.errors import InputError
from dfs.parameters import check_choice, check_count

MISSING_CHUNKS = ("warn", "raise", "fill")
OF_ARRAYS = ("key", "sample_dim")
OF_TABLES = ("as_features",)
OF_TEXT = ("separator", "decimal", "thousands", "encoding", "skip_rows", "header", "missing_values")


@dataclass(frozen=True)
class Reading:
    """The parameters of `open_dataset`. What was left out is None, or empty."""

    key: str | None = None
    sample_dim: int | str | None = None
    labels: tuple[str, ...] = ()
    as_features: tuple[str, ...] = ()
    missing_chunks: str = "warn"
    separator: str | None = None
    decimal: str | None = None
    thousands: str | None = None
    encoding: str | None = None
    skip_rows: int | None = None
    header: bool | None = None
    missing_values: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        check_choice("missing_chunks", self.missing_chunks, MISSING_CHUNKS)
        if self.skip_rows is not None:
            check_count("skip_rows", self.skip_rows, least=0)
        if self.header is not None and not isinstance(self.header, bool):
            raise InputError(f"header must be True or False; got {self.header!r}.")
        for name in ("separator", "decimal", "thousands"):
            mark = getattr(self, name)
            if mark is not None and not (isinstance(mark, str) and len(mark) == 1):
                raise InputError(f"{name} must be one character; got {mark!r}.")
        if self.separator is not None and not self.separator.isascii():
            raise InputError(f"separator must be an ASCII character; got {self.separator!r}.")

    def given(self) -> dict[str, Any]:
        values = {option: getattr(self, option.name) for option in fields(self)}
        return {option.name: value for option, value in values.items() if value != option.default}

    def allow(self, kind: str, *names: str) -> None:
        """Refuse an option that this kind of input would ignore."""
        for name in self.given().keys() - {"labels", "missing_chunks", *names}:
            flag = name.replace("_", "-")
            raise InputError(f"{name}= (--{flag}) does not apply to {kind}. Leave it out.")
