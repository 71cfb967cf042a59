"""Finding and writing the package's files, so that a kill or a full disk leaves the old one whole."""

import io
import os
import tokenize
import uuid
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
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


def existing_file(path: Path, suffix: str) -> Path:
    """`path` as it was saved: with `suffix` added if it had none."""
    for candidate in (with_default_suffix(path, suffix), path.expanduser(), Path(f"{path}{suffix}").expanduser()):
        if candidate.is_file():
            return candidate
    raise FileNotFoundError(f"There is no file {with_default_suffix(path, suffix)}; check the path.")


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
