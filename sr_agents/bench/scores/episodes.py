"""The scores that a config can ask for. Each is `score(model, env, episodes, seed) -> {column: number}`."""

from collections.abc import Callable
from contextlib import closing
from copy import copy
from functools import partial
from typing import Any

import numpy as np

from sr_agents import evaluation
from sr_agents.agents.base import Agent
from sr_agents.agents.loop import OnlineRun
from sr_agents.bench.config.lookup import look_up, open_env
from sr_agents.bench.config.schema import EnvSpec
from sr_agents.common.names import make_env
from sr_agents.envs.driver import MazeDriver
from sr_agents.envs.gridworld import GridWorld

Scores = dict[str, float]
OGBENCH_SCORES = ("official_goals", "official_goals_as_rewards", "regions", "regions_vs_driver")
SCORES = {
    "return": f"{__name__}:env_return",
    **{name: f"{__name__}:{name}" for name in (*OGBENCH_SCORES, "far_goals")},
    **{
        name: f"sr_agents.bench.scores.exact:{name}"
        for name in ("grid_goals", "grid_rewards", "switching", "measure_error")
    },
}
_REGION_TASKS = [f"regions-{number}" for number in range(1, 6)]


def take_scores(model: Any, env: EnvSpec, asked: dict[str, int], seed: int) -> Scores:
    first = 10_000 * (seed + 1)  # apart from the episodes that training saw
    found: Scores = {}
    for name, episodes in asked.items():
        score = look_up("score", name, SCORES)
        if name in SCORES:
            found |= score(model, env, episodes, first)
        else:
            with open_env(env) as opened:
                found |= score(model, opened, episodes, first)
    return {str(name): float(value) for name, value in found.items()}


def env_return(model: Any, env: EnvSpec, episodes: int, seed: int) -> Scores:
    if isinstance(model, Agent) and model._run is None and not model._active.can_plan(None, model.replay_buffer):
        # A run that never met a reward acts at random, as during training. As a failure it would drop out of the table.
        model = copy(model)
        model._run = OnlineRun(model, None)
    runs = evaluation.run_episodes(model, partial(open_env, env), [None] * episodes, seed)
    return {"Return": evaluation.mean_return(runs)}


def official_goals(model: Any, env: EnvSpec, episodes: int, seed: int) -> Scores:
    by_task = evaluation.official_goals(model, env.id, episodes, seed)
    return {"Official goals, %": 100 * evaluation.success_rate([run for runs in by_task.values() for run in runs])}


def official_goals_as_rewards(model: Any, env: EnvSpec, episodes: int, seed: int) -> Scores:
    """The paper infers a goal's `z` from its reward, as for any task, and not from the one goal observation."""
    make = partial(make_env, env.id, goal_conditioned=True)
    with make() as opened, evaluation.keeping_task(model):
        agent = _GoalAsReward(model, opened.get_wrapper_attr("compute_reward"))
        # One episode at a time, since the model holds one task.
        runs = [
            evaluation.run_episodes(agent, make, [{"task_id": task}], seed + number)[0]
            for number, task in enumerate(np.repeat(range(1, 6), episodes).tolist())
        ]
    return {"Official goals as rewards, %": 100 * evaluation.success_rate(runs)}


class _GoalAsReward:
    def __init__(self, model: Any, compute_reward: Callable[[np.ndarray, np.ndarray], np.ndarray]) -> None:
        self.model, self.compute_reward, self.goal = model, compute_reward, np.zeros(0)

    def predict(self, observations: dict[str, np.ndarray], **arguments: Any) -> Any:
        if not np.array_equal(goal := observations["desired_goal"], self.goal):
            self.goal = goal
            self.model.set_task(reward=lambda states: self.compute_reward(states, goal.repeat(len(states), 0)))
        return self.model.predict(observations["observation"], **arguments)


def far_episodes(model: Any, env: EnvSpec, episodes: int, seed: int) -> list[evaluation.Episode]:
    with open_env(env) as opened:
        if isinstance(opened.unwrapped, GridWorld):
            return evaluation.far_grid_goals(model, opened, episodes, seed)
    return evaluation.far_maze_goals(model, env.id, episodes, seed)


def far_goals(model: Any, env: EnvSpec, episodes: int, seed: int) -> Scores:
    return {"Far goals, %": 100 * evaluation.success_rate(far_episodes(model, env, episodes, seed))}


def regions(model: Any, env: EnvSpec, episodes: int, seed: int) -> Scores:
    return {
        f"Regions {number}": evaluation.mean_return(evaluation.region_task(model, env.id, task, episodes, seed))
        for number, task in enumerate(_REGION_TASKS, 1)
    }


def regions_vs_driver(model: Any, env: EnvSpec, episodes: int, seed: int) -> Scores:
    shares = {}
    for task, (name, ours) in zip(_REGION_TASKS, regions(model, env, episodes, seed).items(), strict=True):
        make = partial(make_env, env.id, task=task)
        with make() as opened:
            driven = evaluation.run_episodes(_ScriptedDriver(opened.unwrapped), make, [None] * episodes, seed)
        shares[f"{name}, % of driver"] = 100 * ours / evaluation.mean_return(driven)
    return shares


class _ScriptedDriver:
    """Knows the map: it drives to the best cell's centre by the shortest path, and stays."""

    def __init__(self, maze: Any) -> None:
        self.driver, self.cell = MazeDriver(maze.bare), maze.region_task.best_cell

    def predict(self, observations: np.ndarray, **_: Any) -> tuple[np.ndarray, None]:
        return self.driver.act(observations, self.cell), None


def subgoal_trace(model: Any, env: EnvSpec) -> dict[str, Any]:
    """For a picture: one far episode's path and subgoals, as (row, col). It is the same episode for every agent."""
    (episode,) = far_episodes(model, env, 1, 0)
    observations = np.array(episode.observations)
    observations = observations[:: -(-len(observations) // 100)]
    with closing(open_env(env)) as opened, evaluation.keeping_task(model):
        place = opened.get_wrapper_attr("positions_of")
        subgoals = model.set_task(goal=episode.goal).subgoal(observations)
        parts = {"path": observations, "subgoals": subgoals, "goal": np.array([episode.goal])}
        return {name: place(part).round(2).tolist() for name, part in parts.items()}
