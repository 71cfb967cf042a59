import os
import shlex
import shutil
import subprocess
import sys
import textwrap
import tomllib
from pathlib import Path

import pytest
from small_agents import build

from sr_agents import Dataset, zoo
from sr_agents.common import extras

ROOT = Path(__file__).parents[2]
PYPROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())
EXTRAS = PYPROJECT["project"]["optional-dependencies"]

HIDE = """
import sys
from importlib import metadata

sys.modules.update(ogbench=None, dm_control=None, mujoco=None, glfw=None)
version = metadata.version
metadata.version = lambda name: version("not-installed" if name in ("ogbench", "mujoco") else name)
"""
PRELUDE = """
import importlib, pkgutil, sys
import gymnasium as gym
import sr_agents
from sr_agents import Dataset
from sr_agents.cli import main
from sr_agents.common.extras import is_installed, require_ogbench

assert not is_installed("ogbench")

def cli(line):
    sys.argv[1:] = line.split()
    try:
        main()
    except SystemExit as end:
        return end.code

def refusal(call, *args):
    try:
        call(*args)
    except ValueError as error:
        return str(error)
"""
GRID_SUITE = """
seeds = [0]
[[experiments]]
name = "grid"
envs = ["SR/Open4x4-v0"]
agents = ["SR"]
data = { collect = 500 }
scores = { far_goals = 1 }
"""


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


@pytest.fixture
def without_ogbench(tmp_path):
    """Runs a script in a new Python where neither it nor its workers can find OGBench, dm_control or MuJoCo."""
    (tmp_path / "sitecustomize.py").write_text(HIDE)
    env = os.environ | {"PYTHONPATH": os.pathsep.join([str(tmp_path), str(ROOT)])}

    def run(script):
        command = [sys.executable, "-W", "error::DeprecationWarning", "-c", PRELUDE + textwrap.dedent(script)]
        done = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr

    return run


def test_the_rest_runs_without_ogbench_and_mujoco(without_ogbench, tmp_path):
    (tmp_path / "grid.toml").write_text(GRID_SUITE)
    without_ogbench("""
        for module in pkgutil.walk_packages(sr_agents.__path__, "sr_agents."):
            importlib.import_module(module.name)
        Dataset.collect("SR/MiniGrid-FourRooms-v0", 10, seed=0)
        sr_agents.SF("MlpPolicy", "Pendulum-v1", learning_starts=20).learn(30)
        assert "gymnasium[mujoco]" in cli("train SF Hopper-v5 --steps 1")
        for line in (
            "--help",
            "data collect SR/FourRooms-v0 --steps 5000",
            "data info data.npz",
            "train SR SR/FourRooms-v0 --data data.npz",
            "eval model.zip SR/FourRooms-v0 --episodes 1 --gif first.gif",
            "plot paths model.zip SR/FourRooms-v0 --goal 1,1",
            "bench grid.toml --jobs 1",
        ):
            assert not (error := cli(line)), (line, error)
    """)


def test_each_use_of_ogbench_gives_the_command_that_adds_it(without_ogbench, tmp_path):
    without_ogbench("""
        name = "pointmaze-large-navigate-v0"
        errors = [
            refusal(gym.make, "SR/pointmaze-large-v0"),
            refusal(gym.make, "SR/cube-single-v0"),
            refusal(Dataset.generate, name),
            refusal(Dataset.from_ogbench, name),
            cli(f"data generate {name}"),
            cli(f"data download {name}"),
            cli("train ChainSwitch SR/pointmaze-large-v0 --steps 1"),
            cli("eval model.zip SR/pointmaze-large-v0"),
            *(cli(f"bench {suite}") for suite in ("quick", "data", "speed")),
        ]
        for error in errors:
            assert error.endswith(refusal(require_ogbench)) and len(error.splitlines()) == 1, error
    """)
    assert not list(tmp_path.glob("results/records/*"))  # each suite was refused before its first run


@pytest.mark.parametrize(
    ("pip", "uv", "start"),
    [
        (True, False, "'/my env/python' -m pip install"),
        (False, True, "printf"),
        (False, False, "'/my env/python' -m ensurepip"),
    ],
)
def test_the_command_fits_the_interpreter_and_pyproject(pip, uv, start, monkeypatch):
    monkeypatch.setattr(sys, "executable", "/my env/python")
    monkeypatch.setattr(extras, "find_spec", lambda name: name == "pip" and pip)
    monkeypatch.setattr(shutil, "which", lambda _: uv)
    with pytest.raises(ValueError) as refusal:
        extras.require_ogbench()
    command = str(refusal.value).partition("run: ")[2]
    words = shlex.split(command)
    assert command.startswith(start) and words[words.index("--python") + 1] == sys.executable
    assert words[-1] == EXTRAS["ogbench"][0]
    assert set(words[words.index("printf") + 1].split(r"\n")) == {*PYPROJECT["tool"]["uv"]["exclude-dependencies"], ""}


def test_a_folder_named_ogbench_is_not_the_package(monkeypatch, tmp_path):
    assert extras.is_installed("ogbench")
    (tmp_path / "ogbench").mkdir()
    with monkeypatch.context() as patch:
        patch.delitem(sys.modules, "ogbench", raising=False)
        patch.setattr(sys, "path", [str(tmp_path)])
        assert not extras.is_installed("ogbench")
