"""OGBench's official dataset files, kept where OGBench itself keeps them."""

import os
import zipfile
from pathlib import Path

import pooch
from filelock import FileLock

from sr_agents.common.extras import require_ogbench
from sr_agents.common.files import atomic_write
from sr_agents.data.sources.ogbench_names import GENERATED_NAMES, require_official

URL_VARIABLE = "SR_AGENTS_OGBENCH_URL"
TIMEOUT_SECONDS = 30.0  # Of silence from the server, not for the whole file.


def official_file(
    name: str,
    *,
    validation: bool = False,
    dataset_dir: str | Path | None = None,
    base_url: str | None = None,
    progress_bar: bool = False,
) -> Path:
    """The path of an official `.npz` file, which is downloaded unless `dataset_dir` already has it.

    `dataset_dir` defaults to OGBench's own cache folder, and `base_url` to the variable `SR_AGENTS_OGBENCH_URL`,
    else OGBench's own host. A failed download raises `OSError` and leaves no partial file.
    """
    require_official(name)
    require_ogbench()
    import ogbench.utils

    file_name = f"{name}-val.npz" if validation else f"{name}.npz"
    path = Path(dataset_dir or ogbench.utils.DEFAULT_DATASET_DIR).expanduser() / file_name
    if path.exists():  # Before the lock, so that a read-only folder serves.
        return path
    base_url = base_url or os.environ.get(URL_VARIABLE) or ogbench.utils.DATASET_URL
    if not base_url.lower().startswith(("http://", "https://")):
        raise ValueError(f"The base URL {base_url!r} is not http(s). Pass a local folder as dataset_dir.")
    url = f"{base_url.rstrip('/')}/{file_name}"
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(path.with_suffix(".lock")):
            if not path.exists():
                _download(url, path, progress_bar)
    except OSError as error:  # The errors of `requests` are among these.
        cause = " ".join(str(error).split())
        generate = (
            f"Dataset.generate({name!r}) makes similar data locally"
            if name in GENERATED_NAMES
            else "Dataset.generate does not cover this dataset"
        )
        raise OSError(
            f"The download of {url} failed ({cause}). "
            f"Put the file in {path.parent}, or set {URL_VARIABLE} to a mirror; {generate}."
        ) from error
    return path


def _download(url: str, path: Path, progress_bar: bool) -> None:
    downloader = pooch.HTTPDownloader(progressbar=progress_bar, chunk_size=2**16, timeout=TIMEOUT_SECONDS)
    with atomic_write(path) as file:
        downloader(url, file, None)  # urllib3 raises if the body is shorter than its Content-Length.
        # A zip's index is at its end, so this catches a cut in a reply of no stated length, and an error page too.
        if not zipfile.is_zipfile(file.name):
            raise OSError(f"the {file.tell()} bytes received are not a whole .npz file")
