"""Scoring a trained agent on official goals, far goals and region tasks. Only this side knows the env's map."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector.utils import concatenate, create_empty_array

from sr_agents.common.names import make_env
from sr_agents.envs.topdown import cell_distances, cell_numbers, far_pairs

#: Episodes run side by side, so that the agent acts on batches.
_PARALLEL = 25
#: An env with no time limit, such as CliffWalking, is cut off here.
_LONGEST_EPISODE = 10_000


@dataclass
class Episode:
    #: Flat observations, the first one included.
    observations: list[Any]
    goal: Any = None
    total_reward: float = 0.0
    #: None where the env does not define it.
    success: bool | None = None


def success_rate(episodes: Sequence[Episode]) -> float:
    return float(np.mean([bool(episode.success) for episode in episodes]))


def mean_return(episodes: Sequence[Episode]) -> float:
    return float(np.mean([episode.total_reward for episode in episodes]))


def run_episodes(
    model: Any, make: Callable[[], gym.Env], options: Sequence[dict[str, Any] | None], seed: int = 0
) -> list[Episode]:
    """One deterministic episode for each of the reset `options`. `model` is anything with SB3's `predict`."""
    episodes: list[Episode] = []
    with ExitStack() as stack:
        envs = [stack.enter_context(make()) for _ in options[:_PARALLEL]]
        for first in range(0, len(options), _PARALLEL):
            starts = [
                env.reset(seed=seed + first + row, options=option)[0]
                for row, (env, option) in enumerate(zip(envs, options[first:], strict=False))
            ]
            episodes += _side_by_side(model, envs, starts)
    return episodes


def _side_by_side(model: Any, envs: list[gym.Env], current: list[Any]) -> list[Episode]:
    space = envs[0].observation_space
    goal = getattr(envs[0].unwrapped, "goal_observation", None)
    has_goals = isinstance(space, gym.spaces.Dict) and "desired_goal" in space.spaces
    episodes = [
        Episode([first["observation"]], first["desired_goal"]) if has_goals else Episode([first], goal)
        for first in current
    ]
    running, state = set(range(len(current))), None
    endless = envs[0].spec is None or envs[0].spec.max_episode_steps is None
    while running:
        empty: Any = create_empty_array(space, len(current))
        actions, state = model.predict(concatenate(space, current, empty), state=state, deterministic=True)
        for row in sorted(running):
            current[row], reward, terminated, truncated, info = envs[row].step(actions[row])
            episode = episodes[row]
            episode.observations.append(current[row]["observation"] if has_goals else current[row])
            episode.total_reward += float(reward)
            episode.success = info.get("is_success")
            if terminated or truncated or (endless and len(episode.observations) > _LONGEST_EPISODE):
                running.remove(row)
    return episodes


def official_goals(model: Any, env_id: str, n_episodes: int = 50, seed: int = 0) -> dict[int, list[Episode]]:
    """OGBench's protocol: `n_episodes` on each of its five tasks, with its goal noise, time limit and success flag."""
    options = [{"task_id": task} for task in range(1, 6) for _ in range(n_episodes)]
    episodes = run_episodes(model, lambda: make_env(env_id, goal_conditioned=True), options, seed)
    return {task: episodes[(task - 1) * n_episodes : task * n_episodes] for task in range(1, 6)}


def far_maze_goals(model: Any, env_id: str, n_episodes: int = 100, seed: int = 0) -> list[Episode]:
    """The same protocol, between cells drawn from the most distant third of all pairs."""
    with make_env(env_id) as env:
        pairs = far_pairs(env.get_wrapper_attr("walls"), n_episodes, np.random.default_rng(seed))
    options = [{"task_info": {"init_ij": start, "goal_ij": goal}} for start, goal in pairs]
    return run_episodes(model, lambda: make_env(env_id, goal_conditioned=True), options, seed)


def far_grid_goals(model: Any, env: gym.Env, n_episodes: int = 100, seed: int = 0) -> list[Episode]:
    """Far starts and goals in a gridworld. Success is arriving within twice the shortest path."""
    grid: Any = env.unwrapped
    distances, numbers = cell_distances(grid.walls), cell_numbers(grid.walls)
    episodes = []
    with keeping_task(model):
        for number, (start, goal) in enumerate(far_pairs(grid.walls, n_episodes, np.random.default_rng(seed))):
            observation, state = grid.reset(seed=seed + number, options={"start": start})[0], None
            episodes.append(episode := Episode([observation], grid.observation_of(goal)))
            with warnings.catch_warnings(action="ignore"):  # a goal that the data lacks is simply a failure
                model.set_task(goal=episode.goal)
            for _ in range(2 * int(distances[numbers[start], numbers[goal]])):
                action, state = model.predict(observation, state=state, deterministic=True)
                observation, reward, terminated, _, _ = grid.step(action)
                episode.total_reward += reward
                episode.observations.append(observation)
                episode.success = grid.cell_of(observation) == goal
                if episode.success or terminated:
                    break
    return episodes


def region_task(model: Any, env_id: str, task: str, n_episodes: int = 10, seed: int = 0) -> list[Episode]:
    """Episodes on a task such as "regions-1", given to the model as its reward function."""
    with closing(make_env(env_id, task=task)) as env, keeping_task(model):
        model.set_task(reward=env.get_wrapper_attr("reward_function"))
        return run_episodes(model, lambda: make_env(env_id, task=task), [None] * n_episodes, seed)


@contextmanager
def keeping_task(model: Any) -> Iterator[None]:
    """Put the model's task back afterwards, so that scoring can run in the middle of other work."""
    request, specialist = model._active.request, model._active.specialist
    try:
        yield
    finally:
        model._active.request, model._active.specialist = request, specialist
        model.forget_plans()
