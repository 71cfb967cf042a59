"""How fast generated data is made, and what is in it: the body's speed, its falls and its coverage of the maze.

python benchmarks/data_quality.py pointmaze-giant-navigate-v0 antmaze-large-navigate-v0 --episodes 50
"""

import argparse
import tempfile
import time
from contextlib import closing

import numpy as np

from sr_agents.data.generate import generated_file
from sr_agents.data.maze_recipe import BODIES, Recipe, goal_cells
from sr_agents.data.ogbench_names import ogbench_env_id_of
from sr_agents.envs.ogbench_core import make_bare, maze_positions
from sr_agents.envs.walker import Walker, uprightness

LONGEST_STRIDE = 2.0  # Anything longer is a teleport.
STILL_STEPS = 200  # A body that spends this long in one cell has stopped making progress.


def plain_loop_rate(maze, body, steps=2000):
    """Rows per CPU second of the recipe written plainly, on OGBench's own `step` and oracle."""
    rng = np.random.default_rng(0)
    steer = Walker() if body == "ant" else lambda state, direction: direction
    goals = goal_cells(maze.maze_map)
    maze.set_goal(goal_xy=maze.ij_to_xy(goals[-1]))
    began = time.process_time()
    for _ in range(steps):
        offset = maze.get_oracle_subgoal(maze.get_xy(), maze.cur_goal_xy)[0] - maze.get_xy()
        action = steer(maze.get_ob(), offset / (np.linalg.norm(offset) + 1e-6))
        if maze.step(np.clip(rng.normal(action, BODIES[body].action_noise), -1, 1))[-1]["success"]:
            maze.set_goal(goal_xy=maze.ij_to_xy(rng.choice(goals)))
    return steps / (time.process_time() - began)


def quality(observations, maze, body):
    """Figures for observations shaped (episodes, steps, size)."""
    strides = np.linalg.norm(np.diff(observations[..., :2], axis=1), axis=-1)
    cells = np.round(maze_positions(maze, observations[..., :2])).astype(int)
    visits = np.zeros(maze.maze_map.shape)
    np.add.at(visits, tuple(cells.reshape(-1, 2).T), 1)
    visits = visits[maze.maze_map == 0]
    figures = {
        "units a step": f"{strides[strides < LONGEST_STRIDE].mean():.3f}",
        "cells visited": f"{np.count_nonzero(visits)} of {len(visits)}",
        "rarest cell, against an even share": f"{visits.min() / visits.mean():.0%}",
        f"episodes whose last {STILL_STEPS} steps are in one cell": (
            f"{(cells[:, -STILL_STEPS:] == cells[:, -1:]).all(axis=(1, 2)).mean():.0%}"
        ),
    }
    if body == "ant":
        fallen = uprightness(observations) < 0
        figures["episodes that end on the ant's back"] = f"{fallen[:, -1].mean():.0%}"
        figures["rows on its back"] = f"{fallen.mean():.1%}"
    return figures


def report(name, episodes, seed):
    recipe = Recipe.of(name)
    with tempfile.TemporaryDirectory() as folder, closing(make_bare(ogbench_env_id_of(name))) as maze:
        wall, cpu = time.perf_counter(), time.process_time()
        path = generated_file(name, seed, episodes=episodes, cache_dir=folder)
        wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
        with np.load(path) as file:
            rows = file["observations"]
        observations = rows.reshape(-1, recipe.steps, rows.shape[1])
        rate = len(rows) / cpu
        print(f"{name}, generated, {len(observations)} episodes, seed {seed}")
        print(f"  time: {wall:.1f} s, {cpu:.1f} s of CPU")
        print(f"  rows per CPU second: {rate:,.0f}, {rate / plain_loop_rate(maze, recipe.body):.1f} x the plain loop")
        for label, value in quality(observations, maze, recipe.body).items():
            print(f"  {label}: {value}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="+")
    parser.add_argument("--episodes", type=int, help="default: as many as OGBench's")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    for name in arguments.names:
        report(name, arguments.episodes, arguments.seed)
