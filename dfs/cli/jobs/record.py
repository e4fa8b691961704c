"""The file by which a job holds its output folder, until it has saved the run."""

from __future__ import annotations

import json
from dataclasses import asdict, dataclass

from dfs.blocks.folder import JOB_RECORD
from dfs.errors import FormatError, explained
from dfs.files import File

FORMAT = {"format": "dfs-job", "version": 1}


@dataclass(frozen=True)
class Record:
    key: str
    """Of the job's task."""
    scheduler: str
    state: str = "submitted"
    """It becomes "failed" or "cancelled"."""
    cause: str | None = None

    @classmethod
    def read(cls, run: File) -> Record | None:
        file = run / JOB_RECORD
        with explained(f"read {file}"):
            file.system()[0].invalidate_cache()
            try:
                content = json.loads(file.read())
            except (FileNotFoundError, NotADirectoryError):
                return None
            if {name: content[name] for name in FORMAT} != FORMAT:
                raise FormatError(f"{file} is no job's record that this release reads.")
            return cls(content["key"], content["scheduler"], content["state"], content["cause"])

    def write(self, run: File) -> None:
        (run / JOB_RECORD).write(json.dumps(FORMAT | asdict(self)).encode())

    @staticmethod
    def remove(run: File) -> None:
        (run / JOB_RECORD).remove()
