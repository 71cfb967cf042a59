"""Starting Python, the commands and the plots. Their files go to the current folder."""

import io
import runpy
import subprocess
import sys
import time
from contextlib import redirect_stderr, redirect_stdout
from functools import partial
from unittest.mock import patch

import numpy as np

from sr_agents.bench.config.lookup import needs_ogbench
from sr_agents.bench.speed import inputs
from sr_agents.bench.speed.timing import Rows, beside, once
from sr_agents.common.names import make_env
from sr_agents.evaluation import run_episodes
from sr_agents.plots.switching import plot_projection, plot_switching

_MAKE = "import gymnasium; gymnasium.make({!r}).reset()"
#: Python's arguments, for us and for a peer.
STARTS: dict[str, tuple[list[str], ...]] = {
    "import sr_agents (peer: gymnasium)": (["-c", "import sr_agents"], ["-c", "import gymnasium"]),
    "sr-agents --help": (["-m", "sr_agents", "--help"],),
    "make SR/FourRooms-v0 (peer: FrozenLake)": (
        ["-c", _MAKE.format("sr_agents:SR/FourRooms-v0")],
        ["-c", _MAKE.format("FrozenLake-v1")],
    ),
    "make SR/antmaze-large-v0 (peer: the bare env)": (
        ["-c", _MAKE.format("sr_agents:SR/antmaze-large-v0")],
        ["-c", _MAKE.format("ogbench:antmaze-large-v0")],
    ),
    "make SR/MiniGrid-FourRooms-v0 (peer: the bare env)": (
        ["-c", _MAKE.format("sr_agents:SR/MiniGrid-FourRooms-v0")],
        ["-c", _MAKE.format("minigrid:MiniGrid-FourRooms-v0")],
    ),
    "import ChainSwitch (peer: SAC)": (
        ["-c", "from sr_agents import ChainSwitch"],
        ["-c", "from stable_baselines3 import SAC"],
    ),
}

#: Each command may read what those before it wrote.
GRID_COMMANDS = [
    "data collect SR/FourRooms-v0 --steps 20000",
    "data info data.npz",
    "train SR SR/FourRooms-v0 --data data.npz",
    "eval model.zip SR/FourRooms-v0",
    "plot paths model.zip SR/FourRooms-v0 --goal 1,1",
    "plot values model.zip SR/FourRooms-v0 --goal 1,1",
    "plot place-fields model.zip SR/FourRooms-v0",
    "plot eigenvectors model.zip SR/FourRooms-v0",
    "plot options model.zip SR/FourRooms-v0",
    "plot advantage SR/FourRooms-v0 --start 1,1 --goal 11,11",
    "plot error SR/FourRooms-v0",
]
MAZE_COMMANDS = [
    "data generate pointmaze-giant-navigate-v0 --out giant.npz",
    "data info giant.npz",
    "train ChainSwitch SR/pointmaze-giant-v0 --data giant.npz --steps 300 --out giant.zip",
    "eval giant.zip SR/pointmaze-giant-v0 --episodes 2",
    "eval giant.zip SR/pointmaze-giant-v0 --task 1 --episodes 1 --gif giant.gif",
    "plot paths giant.zip SR/pointmaze-giant-v0",
    "demo --episodes 1 --steps 300",
]


@needs_ogbench
def starts(seed: int) -> Rows:
    rows = {}
    for label, arguments in STARTS.items():
        times, modules = zip(*map(start_python, arguments), strict=True)
        rows[label] = beside(*times) | {"Imports torch (1 or 0)": float("torch" in modules[0])}
    return rows


def start_python(arguments: list[str]) -> tuple[float, set[str]]:
    """The wall time that a new Python takes over `arguments`, and the modules that it imports."""
    start = time.perf_counter()
    done = subprocess.run([sys.executable, "-X", "importtime", *arguments], capture_output=True, text=True, check=True)
    return time.perf_counter() - start, {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}


@needs_ogbench
def commands(seed: int) -> Rows:
    inputs.POINT.data(seed)  # `datasets` times generation; here the file comes from the cache
    rows = {f"sr-agents {line}": once(partial(_run, line)) for line in [*GRID_COMMANDS, *MAZE_COMMANDS]}
    rows |= _plots(inputs.GRID, seed) | _plots(inputs.POINT, seed)
    return {label: {"Time, s": seconds} for label, seconds in rows.items()}


def _plots(problem: inputs.Problem, seed: int) -> dict[str, float]:
    """The plots that have no command."""
    data, env = problem.data(seed), make_env(problem.env_id)
    model = problem.trained("FBPiSwitch", data, seed).set_task(goal=inputs.drawn_states(data, 1, seed)[0])
    (episode,) = run_episodes(model, partial(make_env, problem.env_id), [None], seed)

    def reward(states: np.ndarray) -> np.ndarray:
        return states.reshape(len(states), -1).sum(1)

    return {
        f"plot_switching, {problem.label}": once(lambda: plot_switching(model, env, episode).savefig("plot.png")),
        f"plot_projection, {problem.label}": once(lambda: plot_projection(model, env, reward).savefig("plot.png")),
    }


def _run(line: str) -> None:
    """Run a command in this process, so that the imports, which `starts` times, are not counted for each."""
    output = io.StringIO()
    try:
        with patch.object(sys, "argv", ["sr-agents", *line.split()]), redirect_stdout(output), redirect_stderr(output):
            runpy.run_module("sr_agents", run_name="__main__")
    except SystemExit as end:
        if end.code:
            raise RuntimeError(f"sr-agents {line} failed: {end.code} {output.getvalue()}") from None
