"""A run's record: one JSON file, named after everything that decides its results, and the release that made it."""

import json
from importlib import metadata
from pathlib import Path
from typing import Any

from sr_agents.bench.config.schema import Run
from sr_agents.common.files import atomic_write

FORMAT_VERSION = 1
Record = dict[str, Any]


class Records:
    def __init__(self, folder: Path) -> None:
        self.folder, self.release = folder, metadata.version("sr-agents")

    def write(self, run: Run, results: dict[str, Any]) -> None:
        with atomic_write(self._path(run)) as file:
            file.write(json.dumps({"format": FORMAT_VERSION, "run": run.plain()} | results).encode() + b"\n")

    def read(self, run: Run) -> Record | None:
        """This release's record, or else another's, or None. A failed run's has an `error`."""
        path = self._path(run)
        if not path.exists():
            if not (others := list(self.folder.glob(f"{run.key}-*.json"))):
                return None
            path = max(others, key=lambda other: other.stat().st_mtime)
        try:
            record = json.loads(path.read_bytes())
            version = record["format"]
        except ValueError, KeyError, TypeError:
            raise ValueError(f"{path} is not a benchmark record; delete it to repeat that run.") from None
        if version != FORMAT_VERSION:
            raise ValueError(f"{path} has format {version}, from a later release; upgrade sr-agents.")
        return record

    def finished(self, run: Run) -> Record | None:
        """The record that spares the run from being made again."""
        record = self.read(run) if self._path(run).exists() else None
        return None if record is None or "error" in record else record

    def _path(self, run: Run) -> Path:
        return self.folder / f"{run.key}-{self.release}.json"
