"""The user's files that a run reads. They travel with it, and their checksums are part of its identity."""

import hashlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from sr_agents.bench.config.schema import Run

_LONGEST_PATH = 255


class UserFiles:
    """Finds the datasets, maps and modules that runs name, beside the config file."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._checksums: dict[str, str] = {}

    def stamped(self, run: Run) -> Run:
        """`run` with the checksums of its files."""
        if run.data and run.data.file and not self._path(run.data.file).is_file():
            raise ValueError(f"There is no dataset {self._path(run.data.file)}; paths start at the config's folder.")
        names = sorted({name for text in _texts(run.plain()) for name in self._named_by(text)})
        for name in names:
            if name not in self._checksums:
                with self._path(name).open("rb") as file:
                    self._checksums[name] = hashlib.file_digest(file, "sha256").hexdigest()
        files = {name: self._checksums[name] for name in names}
        return run.model_copy(
            update={"files": files, "same_time_as": run.same_time_as and self.stamped(run.same_time_as)}
        )

    def contents(self, run: Run) -> dict[str, bytes]:
        return {name: self._path(name).read_bytes() for name in run.files}

    def located(self, run: Run) -> Run:
        """`run` with paths that hold in any folder."""
        return Run.model_validate(_replaced(run.plain(), {name: str(self._path(name)) for name in run.files}))

    def _path(self, name: str) -> Path:
        return self.folder / os.path.expanduser(name)

    def _named_by(self, text: str) -> list[str]:
        if len(text) > _LONGEST_PATH:
            return []
        if os.path.isfile(self._path(text)):
            return [text]
        top = text.partition(":")[0].partition(".")[0]
        if ":" not in text or not top.isidentifier() or top == "sr_agents":
            return []
        if not (self._path(f"{top}.py").is_file() or self._path(top).is_dir()):
            return []
        # A module may import its neighbours.
        sources = [*self.folder.glob("*.py"), *self._path(top).rglob("*.py")]
        return [source.relative_to(self.folder).as_posix() for source in sources]


def unpack(run: Run, contents: dict[str, bytes], folder: Path) -> Run:
    """Write a run's files into `folder`, and return the run with its paths pointing there."""
    places = {}
    for number, (name, data) in enumerate(contents.items()):
        is_module = name.endswith(".py") and not Path(name).is_absolute() and ".." not in Path(name).parts
        place = folder / name if is_module else folder / f"file-{number}" / Path(name).name
        place.parent.mkdir(parents=True, exist_ok=True)
        place.write_bytes(data)
        places[name] = str(place)
    return Run.model_validate(_replaced(run.plain(), places))


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict):
        yield from (key for key in value if ":" in key)  # a score of the user's own
        yield from _texts(list(value.values()))
    elif isinstance(value, list):
        for item in value:
            yield from _texts(item)


def _replaced(value: Any, places: dict[str, str]) -> Any:
    if isinstance(value, dict):
        return {key: _replaced(item, places) for key, item in value.items()}
    if isinstance(value, list):
        return [_replaced(item, places) for item in value]
    return places.get(value, value) if isinstance(value, str) else value
