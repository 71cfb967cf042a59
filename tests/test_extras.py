import sys
import tomllib
from pathlib import Path

import pytest
from small_agents import build

from sr_agents import Dataset, zoo

EXTRAS = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]["optional-dependencies"]


@pytest.mark.parametrize(
    ("module", "extra", "use"),
    [
        ("tensorboard", "tensorboard", lambda: build("SR", tensorboard_log="board").learn(1)),
        ("minari", "minari", lambda: Dataset.from_minari("any/name-v0")),
        ("rl_zoo3", "zoo", zoo.register),
    ],
)
def test_a_missing_extra_is_named(module, extra, use, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(ValueError, match=rf"\A.*pip install '\.\[{extra}\]'.*\Z"):
        use()
    assert EXTRAS[extra][0].startswith(module)
