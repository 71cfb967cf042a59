"""What is in the generated maze data: the body's speed, its falls and its coverage of the maze."""

from typing import Any

import numpy as np

from sr_agents.bench.config.lookup import needs_ogbench
from sr_agents.bench.speed.timing import Rows
from sr_agents.common.names import make_env
from sr_agents.data.generate import generated_file
from sr_agents.data.sources.maze_recipe import Recipe
from sr_agents.data.sources.ogbench_names import GENERATED_NAMES, env_id_of
from sr_agents.envs.topdown import cell_numbers, values_at
from sr_agents.envs.walker import uprightness

_LONGEST_STRIDE = 2.0  # anything longer is a teleport
_STILL_STEPS = 200  # a body that spends this long in one cell has stopped making progress


@needs_ogbench
def navigate(seed: int) -> Rows:
    rows = {}
    for name in (name for name in GENERATED_NAMES if "navigate" in name):
        recipe = Recipe.of(name)
        with np.load(generated_file(name, seed)) as file, make_env(env_id_of(name)) as env:
            episodes = file["observations"].reshape(recipe.episodes, recipe.steps, -1)
            rows[name] = quality(episodes, env.unwrapped, can_fall=recipe.body == "ant")
    return rows


def quality(episodes: np.ndarray, maze: Any, can_fall: bool) -> dict[str, float]:
    """Figures for the observations of `episodes` (episodes, steps, size)."""
    strides = np.linalg.norm(np.diff(episodes[..., :2], axis=1), axis=-1)
    positions = maze.positions_of(np.concatenate(episodes))
    cells = values_at(cell_numbers(maze.walls), positions).reshape(len(episodes), -1)
    visits = np.bincount(cells[cells >= 0], minlength=np.sum(~maze.walls))
    figures = {
        "Units a step": strides[strides < _LONGEST_STRIDE].mean(),
        "Cells visited, %": 100 * np.mean(visits > 0),
        "Rarest cell, % of an even share": 100 * visits.min() / visits.mean(),
        "Episodes that stall, %": 100 * (cells[:, -_STILL_STEPS:] == cells[:, -1:]).all(axis=1).mean(),
    }
    if can_fall:
        fallen = 100 * (uprightness(episodes) < 0)
        figures |= {"Episodes that end on the back, %": fallen[:, -1].mean(), "Rows on the back, %": fallen.mean()}
    return figures
