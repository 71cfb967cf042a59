"""A run's record: one JSON file, named after everything that decides its results."""

import json
from pathlib import Path
from typing import Any

from sr_agents.bench.config import Run
from sr_agents.files import atomic_write

FORMAT_VERSION = 1
Record = dict[str, Any]


class Records:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def write(self, run: Run, results: dict[str, Any]) -> None:
        with atomic_write(self._path(run)) as file:
            file.write(json.dumps({"format": FORMAT_VERSION, "run": run.plain()} | results).encode() + b"\n")

    def read(self, run: Run) -> Record | None:
        """None if the run has not ended. A failed run's record has an `error`."""
        path = self._path(run)
        if not path.exists():
            return None
        try:
            record = json.loads(path.read_bytes())
            version = record["format"]
        except (ValueError, KeyError, TypeError):
            raise ValueError(f"{path} is not a benchmark record; delete it to repeat that run.") from None
        if version != FORMAT_VERSION:
            raise ValueError(f"{path} has format {version}, from a later release; upgrade sr-agents.")
        return record

    def finished(self, run: Run) -> Record | None:
        record = self.read(run)
        return None if record is None or "error" in record else record

    def _path(self, run: Run) -> Path:
        return self.folder / f"{run.key}.json"
