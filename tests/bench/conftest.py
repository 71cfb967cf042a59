import textwrap

import pytest

from sr_agents.bench.running.runner import Benchmark


@pytest.fixture
def configured(tmp_path):
    """Writes a config, and returns its benchmark."""

    def configure(text):
        path = tmp_path / "mine.toml"
        path.write_text(textwrap.dedent(text), "utf-8")
        return Benchmark(path, tmp_path / "results")

    return configure
