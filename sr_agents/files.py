"""Finding and writing the package's files, so that a kill or a full disk leaves the old one whole."""

import os
import uuid
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

MAX_ARCHIVE_BYTES = 64 * 2**30


def with_default_suffix(path: Path, suffix: str) -> Path:
    path = path.expanduser()
    return path if path.suffix else path.with_suffix(suffix)


def existing_file(path: Path, suffix: str) -> Path:
    """`path` as it was saved: with `suffix` added if it had none."""
    for candidate in (with_default_suffix(path, suffix), path.expanduser(), Path(f"{path}{suffix}").expanduser()):
        if candidate.is_file():
            return candidate
    raise FileNotFoundError(f"There is no file {with_default_suffix(path, suffix)}; check the path.")


def require_within_size_limit(archive: zipfile.ZipFile) -> None:
    size = sum(member.file_size for member in archive.infolist())
    if size > MAX_ARCHIVE_BYTES:
        raise ValueError(f"It unpacks to {size / 2**30:.0f} GiB, past the limit of {MAX_ARCHIVE_BYTES // 2**30} GiB.")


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
