"""Finding and writing the package's files, so that a kill or a full disk leaves the old one whole."""

import io
import os
import tokenize
import uuid
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

MAX_ARCHIVE_BYTES = 64 * 2**30
#: What zipfile and NumPy raise, depending on which byte is wrong.
_DAMAGE = (zipfile.BadZipFile, zlib.error, tokenize.TokenError, EOFError, KeyError, OSError, RuntimeError)


def with_default_suffix(path: Path, suffix: str) -> Path:
    path = path.expanduser()
    if path.name in ("", ".."):
        raise ValueError(f"{path} is a folder; give a file's name.")
    return path if path.suffix else path.with_suffix(suffix)


Location = str | os.PathLike[str] | io.BufferedIOBase


@dataclass(frozen=True)
class FileKind:
    """A kind of zip, known by the name of a member. Beside a file of another kind, it takes its own suffix as well."""

    what: str
    suffix: str
    members: tuple[str, ...]

    def source(self, location: Location) -> Path | io.BufferedIOBase:
        """The file that `writing` made for `location`."""
        if not isinstance(location, str | os.PathLike):
            return location
        path = with_default_suffix(Path(location), self.suffix)
        names = (path, Path(f"{path}{self.suffix}"), Path(location).expanduser())
        if not (found := [name for name in names if name.is_file()]):
            raise FileNotFoundError(f"There is no file {path}; check the path.")
        return next(filter(self._is_own, found), found[0]) if len(set(found)) > 1 else found[0]

    def target(self, location: str | os.PathLike[str]) -> Path:
        """Where `writing` puts it, which is never over a file of another kind."""
        path = with_default_suffix(Path(location), self.suffix)
        for name in (path, Path(f"{path}{self.suffix}"))[: 1 if path.suffix == self.suffix else 2]:
            if not name.is_file() or self._is_own(name):
                return name
        raise FileExistsError(f"{name} exists and is not a {self.what}; choose another name.")

    def writing(self, location: Location) -> AbstractContextManager[Any]:
        return atomic_write(self.target(location)) if isinstance(location, str | os.PathLike) else nullcontext(location)

    def _is_own(self, path: Path) -> bool:
        try:
            with zipfile.ZipFile(path) as archive:
                return not set(self.members).isdisjoint(archive.namelist())
        except _DAMAGE:
            return path.suffix == self.suffix or not path.stat().st_size


CHECKPOINT = FileKind("checkpoint", ".zip", ("checkpoint.json", "policy.pth"))
DATASET = FileKind("dataset", ".npz", ("actions.npy",))


@contextmanager
def reading_archive(source: Path | io.BufferedIOBase, damage: str) -> Iterator[zipfile.ZipFile]:
    """Yield an open zip. A failure in the block becomes a `ValueError` that names `source` and its `damage`."""
    opened: AbstractContextManager[Any] = source.open("rb") if isinstance(source, Path) else nullcontext(source)
    with opened as file:
        try:
            with zipfile.ZipFile(file) as archive:
                if (size := sum(member.file_size for member in archive.infolist())) > MAX_ARCHIVE_BYTES:
                    raise ValueError(
                        f"It unpacks to {size >> 30} GiB, past the limit of {MAX_ARCHIVE_BYTES >> 30} GiB."
                    )
                yield archive
        except _DAMAGE as error:
            raise ValueError(f"{source} {damage} ({error}); save or fetch it again.") from None
        except ValueError as error:
            raise ValueError(f"{source}: {error}") from None


@contextmanager
def atomic_write(path: Path) -> Iterator[BinaryIO]:
    """Yield a binary file that replaces `path` only once the block has finished."""
    path = path.resolve()  # write through a symbolic link, not over it
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
