"""Tasks that come after training. An agent with `set_task` is told each one; any other trains afresh for each."""

from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from typing import Any

import gymnasium as gym
import numpy as np

from sr_agents import evaluation
from sr_agents.bench.config.lookup import agent_class, imported, open_env
from sr_agents.bench.config.schema import EnvSpec, Run
from sr_agents.bench.config.sources import is_lone_maze
from sr_agents.envs.gridworld import GridWorld
from sr_agents.envs.layout import Cell
from sr_agents.envs.topdown import cell_distances, cell_numbers, far_pairs

_REWARD_EPISODES, _MAZE_EPISODES = 10, 3
#: Short episodes from random starts let a learner meet a sparse goal often.
_TRAINING_EPISODE = 200
_FIRST_SEED = 10_000


@dataclass(frozen=True)
class NewTask:
    name: str
    #: The arguments of `set_task`, and the env in which the task is the reward.
    arguments: dict[str, Any]
    training_env: Callable[[], gym.Env]
    score: Callable[[Any], float]
    #: A score at which training for the task can stop.
    enough: float = np.inf


class Repaid(gym.Wrapper):
    """Pays `reward` of each observation arrived in, or else nothing, in place of the env's own reward."""

    def __init__(self, env: gym.Env, reward: Callable[[np.ndarray], np.ndarray] | None = None) -> None:
        super().__init__(env)
        self.reward = reward

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        observation, _, terminated, truncated, info = self.env.step(action)
        paid = float(self.reward(_batch_of(observation))[0]) if self.reward else 0.0
        return observation, paid, terminated, truncated, info


def _batch_of(observation: Any) -> Any:
    if isinstance(observation, dict):
        return {key: np.array([part]) for key, part in observation.items()}
    return np.array([observation])


class _FromAnywhere(gym.Wrapper):
    """A grid or a maze with one goal, whose episodes start in any other cell."""

    def __init__(self, env: gym.Env, goal: Cell) -> None:
        super().__init__(env)
        cells = np.argwhere(~env.get_wrapper_attr("walls"))
        self.goal, self.cells = goal, cells[(cells != goal).any(1)]

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        start = tuple((self.np_random if seed is None else np.random.default_rng(seed)).choice(self.cells))
        if isinstance(self.unwrapped, GridWorld):
            return self.env.reset(seed=seed, options={"start": start})
        return self.env.reset(seed=seed, options={"task_info": {"init_ij": start, "goal_ij": self.goal}})


def new_tasks(run: Run) -> list[NewTask]:
    assert run.env and run.agent
    if run.rewards:
        return [_reward_task(run.env, name, imported(reward)) for name, reward in run.rewards.items()]
    with closing(open_env(run.env)) as env:
        inner: Any = env.unwrapped
        if run.env.wrapper or not (isinstance(inner, GridWorld) or is_lone_maze(env)):
            raise ValueError("goals needs one of the SR/ gridworlds or mazes, with no wrapper.")
        pairs = far_pairs(inner.walls, run.goals, np.random.default_rng(run.seed))
        if isinstance(inner, GridWorld):
            return [_grid_task(run.env, inner, *pair) for pair in pairs]
        options = {"goal_conditioned": getattr(agent_class(run.agent), "goal_conditioned", False)}
        return [_maze_task(run.env, options, inner.observation_of(goal), start, goal) for start, goal in pairs]


def _reward_task(spec: EnvSpec, name: str, reward: Callable[[np.ndarray], np.ndarray]) -> NewTask:
    def make() -> gym.Env:
        return Repaid(open_env(spec), reward)

    def score(model: Any) -> float:
        return evaluation.mean_return(evaluation.run_episodes(model, make, [None] * _REWARD_EPISODES, _FIRST_SEED))

    return NewTask(name, {"reward": reward}, make, score)


def _grid_task(spec: EnvSpec, grid: GridWorld, start: Cell, goal: Cell) -> NewTask:
    numbers = cell_numbers(grid.walls)
    limit = 2 * int(cell_distances(grid.walls)[numbers[start], numbers[goal]])

    def score(model: Any) -> float:
        test = {"start": start, "goal": goal, "max_episode_steps": limit}
        return 100 * evaluation.success_rate(evaluation.run_episodes(model, lambda: open_env(spec, **test), [None]))

    def make() -> gym.Env:
        return _FromAnywhere(open_env(spec, goal=goal), goal)

    return NewTask("Success, %", {"goal": grid.observation_of(goal)}, make, score, 100)


def _maze_task(spec: EnvSpec, options: dict[str, Any], observation: np.ndarray, start: Cell, goal: Cell) -> NewTask:
    def make() -> gym.Env:
        return _FromAnywhere(open_env(spec, **options, max_episode_steps=_TRAINING_EPISODE), goal)

    def score(model: Any) -> float:
        resets = [{"task_info": {"init_ij": start, "goal_ij": goal}}] * _MAZE_EPISODES
        episodes = evaluation.run_episodes(model, lambda: open_env(spec, **options), resets, _FIRST_SEED)
        return 100 * evaluation.success_rate(episodes)

    return NewTask("Success, %", {"goal": observation}, make, score, 100)


# Rewards for Pendulum. Each pays at most 1, and about 0 for ignoring it, so that a ratio of returns has a meaning.


def spin_left(observations: np.ndarray) -> np.ndarray:
    return observations[:, 2] / 8


def spin_right(observations: np.ndarray) -> np.ndarray:
    return -observations[:, 2] / 8


def hang_still(observations: np.ndarray) -> np.ndarray:
    return np.exp(-2 * (1 + observations[:, 0]) - observations[:, 2] ** 2 / 2)
