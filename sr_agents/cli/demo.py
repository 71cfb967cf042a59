"""`sr-agents demo`."""

import time
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import gymnasium as gym
import numpy as np
import typer

from sr_agents.cli.arguments import Picture, Seed, save_figure
from sr_agents.common.extras import is_installed
from sr_agents.common.names import make_env

if TYPE_CHECKING:
    from sr_agents.evaluation import Episode

DATASET, ENV_ID, REGION_TASK = "pointmaze-giant-navigate-v0", "SR/pointmaze-giant-v0", "regions-1"
#: Without OGBench: the maze, and the steps of one episode of its data.
OWN_ENV_ID, _OWN_EPISODE_STEPS = "SR/LargeMaze-v0", 300
_PATHS_SHOWN, _DATA_EPISODES = 3, 500
#: A title, the env to draw and the episodes. The model has that task while it is handled.
type Solved = Iterator[tuple[str, gym.Env, list[Episode]]]


def demo(
    out: Picture = Path("demo.png"),
    episodes: Annotated[int, typer.Option(min=1, help="Episodes for each task.")] = 50,
    data_episodes: Annotated[int, typer.Option(min=1, help="Episodes of data.")] = _DATA_EPISODES,
    steps: Annotated[int | None, typer.Option(min=1, help="Gradient steps; default: the agent's own.")] = None,
    seed: Seed = 0,
) -> None:
    """Train FBPiSwitch once on a large maze, then solve five goals and a region task with that one model."""
    from sr_agents import Dataset, FBPiSwitch
    from sr_agents.plots.canvas import new_figure
    from sr_agents.plots.paths import add_legend, draw_task

    if is_installed("ogbench"):
        env, tasks = make_env(ENV_ID), _ogbench_tasks
        data = Dataset.generate(DATASET, seed, episodes=data_episodes, progress_bar=True)
    else:
        print(f"OGBench is not installed, so the demo runs on our own {OWN_ENV_ID}, from a random walk.")
        env, tasks = make_env(OWN_ENV_ID, max_episode_steps=_OWN_EPISODE_STEPS), _own_tasks
        data = Dataset.collect(env, data_episodes * _OWN_EPISODE_STEPS, seed=seed)
    print(f"Training FBPiSwitch on {len(data):,} transitions of {data.label} data, with no rewards.")
    start = time.perf_counter()
    model = FBPiSwitch("MlpPolicy", env, seed=seed).learn_offline(data, steps, progress_bar=True)
    print(f"Trained in {time.perf_counter() - start:.0f} s. Scores with no more training ({data.origin} data):")

    title = f"One FBPiSwitch model, six tasks, no retraining ({data.label} data)"
    figure, axes = new_figure(6, columns=3, panel_size=(4.8, 3.3), title=title)
    for ax, (score, shown, runs) in zip(axes, tasks(model, env, episodes, seed), strict=True):
        print(f"  {score} in {len(runs)} episodes")
        ax.set_title(f"{score} in {len(runs)} episodes")
        draw_task(ax, model, shown, runs[:_PATHS_SHOWN])
    add_legend(figure)
    save_figure(figure, out)


def _ogbench_tasks(model: Any, env: gym.Env, episodes: int, seed: int) -> Solved:
    from sr_agents import evaluation

    for task, runs in evaluation.official_goals(model, ENV_ID, episodes, seed).items():
        model.set_task(goal=runs[0].goal)
        yield f"Goal {task}: {evaluation.success_rate(runs):.0%} success", env, runs
    regions = make_env(ENV_ID, task=REGION_TASK)
    runs = evaluation.region_task(model, ENV_ID, REGION_TASK, episodes, seed)
    model.set_task(reward=regions.get_wrapper_attr("reward_function"))
    yield f"Region task: return {evaluation.mean_return(runs):.0f}", regions, runs


def _own_tasks(model: Any, env: gym.Env, episodes: int, seed: int) -> Solved:
    from sr_agents import evaluation
    from sr_agents.envs.topdown import cell_distances

    grid: Any = env.unwrapped
    distances, rng = cell_distances(grid.walls), np.random.default_rng(seed)
    *goals, best, decoy = rng.choice(len(distances), 7, replace=False).tolist()

    def far_from(state: int) -> list[dict[str, Any] | None]:
        far = np.flatnonzero(distances[state] >= np.quantile(distances[state], 2 / 3))
        return [{"start": grid.cell_of(start)} for start in rng.choice(far, episodes)]

    for task, goal in enumerate(goals, 1):
        runs = evaluation.run_episodes(model.set_task(goal=goal), lambda: make_env(OWN_ENV_ID), far_from(goal), seed)
        for run in runs:
            run.goal, run.observations = goal, run.observations[: 1 + 2 * int(distances[run.observations[0], goal])]
            run.success = goal in run.observations
        yield f"Goal {task}: {evaluation.success_rate(runs):.0%} success", env, runs
    rewards = 5.0 * (distances[best] <= 1) + (distances[decoy] <= 2)
    paying = {grid.cell_of(state): rewards[state] for state in np.flatnonzero(rewards)}
    model.set_task(reward=lambda states: rewards[states])
    runs = evaluation.run_episodes(model, lambda: make_env(OWN_ENV_ID, rewards=paying), far_from(best), seed)
    yield f"Region task: return {evaluation.mean_return(runs):.0f}", env, runs
