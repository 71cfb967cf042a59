import os

import pytest

# Set before torch loads: the suite runs a worker on each core.
os.environ.setdefault("OMP_NUM_THREADS", "1")


@pytest.fixture(autouse=True, scope="session")
def private_folders(tmp_path_factory):
    """Keep generated data and SB3's logs out of the user's own folders."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SR_AGENTS_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("SB3_LOGDIR", str(tmp_path_factory.mktemp("logs")))
        yield
