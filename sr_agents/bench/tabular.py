"""The `tabular` suite's score, and its measurements. Each of those maps a seed to table rows."""

import gc
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import minimum_spanning_tree
from stable_baselines3 import DQN

from sr_agents import SR, Dataset
from sr_agents.bench.running.worker import peak_memory_gb
from sr_agents.bench.speed.timing import Rows, once
from sr_agents.envs.topdown import neighbours
from sr_agents.tabular import optimal_values, policy_values, successor_matrix, toy_text_model

GAMMA = 0.99
#: The junctions along a side of each random maze, and the cells along a side of the large room.
MAZE_SIDE, LOOPED_SIDE, LARGE_MAZE_SIDE, LARGE_ROOM_SIDE = 31, 29, 224, 317
WALK_STEPS, SR_STEPS, DQN_STEPS = 1_000_000, 100_000, 4000


def toy_text_value(model: Any, env: Any, episodes: int, seed: int) -> dict[str, float]:
    """100 less the percentage by which the greedy policy's exact value misses the optimum, and at least 0."""
    (mdp, rewards), starts = toy_text_model(env), env.unwrapped.initial_state_distrib
    policy, _ = model.predict(np.arange(len(starts)), deterministic=True)
    ours, best = starts @ policy_values(mdp, rewards, GAMMA, policy), starts @ optimal_values(mdp, rewards, GAMMA)
    return {"Value, % of optimal": 100 * max(1 - (best - ours) / abs(best), 0)}


def new_tasks(seed: int) -> Rows:
    rng, rows = np.random.default_rng(seed), {}
    grids = {
        "FourRooms": _grid("FourRooms"),
        "Maze": _grid(_maze(MAZE_SIDE, rng)),
        "Maze with loops": _grid(_maze(LOOPED_SIDE, rng, loops=0.3)),
        "Maze with loops, slip 0.2": _grid(_maze(LOOPED_SIDE, rng, loops=0.3), slip=0.2),
    }
    for name, env in grids.items():
        data, mdp = _covering_walk(env, seed), env.unwrapped.transition_matrix()
        model, states, shares = SR("MlpPolicy", env).learn_offline(data), np.arange(len(mdp)), []
        goals = [1.0 * (states == goal) for goal in rng.choice(states, 3)]
        maps = [rng.normal(size=len(states)) * (rng.random(len(states)) < 0.05) for _ in range(3)]
        for rewards in goals + maps:
            policy, _ = model.set_task(observations=states, rewards=rewards).predict(states)
            shares.append(policy_values(mdp, rewards, GAMMA, policy).mean() / _value_iteration(mdp, rewards).mean())
        rows[name] = {"States": len(states), "Walk's steps": len(data), "Worst task, % of optimal": 100 * min(shares)}
    return rows


def matrix_error(seed: int) -> Rows:
    rows: Rows = {}
    for name, walls in {"Room": np.zeros((10, 20), bool), "Maze": _maze(10, np.random.default_rng(seed), 0.03)}.items():
        env = _grid(walls)
        data = Dataset.collect(env, WALK_STEPS, seed=seed)
        exact = successor_matrix(env.unwrapped.transition_matrix(), GAMMA)
        rows[name] = {"States": len(exact)}
        for method in ("closed_form", "td"):
            learned = SR("MlpPolicy", env, sr_method=method).learn_offline(data).successor_matrix()
            rows[name][f"{method}, error in %"] = float(100 * np.linalg.norm(learned - exact) / np.linalg.norm(exact))
    return rows


def online_speed(seed: int) -> Rows:
    SR("MlpPolicy", "FrozenLake-v1").learn(100)  # loads the compiled kernels
    rows = {}
    for env_id in ("SR/FourRooms-v0", "CliffWalking", "FrozenLake-v1", "Taxi"):
        ours, theirs = (
            steps / once(partial(agent("MlpPolicy", gym.make(env_id), seed=seed).learn, steps))
            for agent, steps in ((SR, SR_STEPS), (DQN, DQN_STEPS))
        )
        rows[env_id] = {"SR, steps a second": ours, "DQN, steps a second": theirs, "SR ÷ DQN": ours / theirs}
    return rows


def many_states(seed: int) -> Rows:
    rng, room, rows = np.random.default_rng(seed), np.zeros((LARGE_ROOM_SIDE,) * 2, bool), {}
    grids = {"Room": (room, 0.0), "Maze": (_maze(LARGE_MAZE_SIDE, rng), 0.0), "Room, slip 0.2": (room, 0.2)}
    for name, (walls, slip) in grids.items():
        model = SR("MlpPolicy", _grid(walls)).learn_offline(_every_move(walls, slip, rng))
        rewards = rng.normal(size=np.sum(~walls))
        rows[name] = {
            "States": len(rewards),
            "Goal, s": once(partial(model.set_task, goal=0)),
            "Reward map, s": once(partial(model.set_task, reward=rewards.take)),
            "Peak so far, GB": peak_memory_gb(),
        }
        del model
        gc.collect()  # so that the next peak is not two models'
    return rows


def _grid(layout: str | np.ndarray, slip: float = 0.0) -> Any:
    return gym.make("SR/GridWorld-v0", layout=layout, slip=slip)


def _maze(side: int, rng: np.random.Generator, loops: float = 0.0) -> np.ndarray:
    """Walls of a random maze of `side` × `side` junctions. A share `loops` of the remaining inner walls is opened."""
    junctions = np.argwhere(np.ones((side, side)))
    sources, arrivals = np.repeat(np.arange(side**2), 2), neighbours(np.zeros((side, side), bool))[:, 1:3].ravel()
    ends = np.array([sources, arrivals], np.int32)  # SciPy 1.15 takes no wider indices
    tree = minimum_spanning_tree(sparse.csr_array((1 + rng.random(len(sources)), tuple(ends)))).tocoo()
    extra = rng.random(len(sources)) < loops
    walls = np.ones((2 * side - 1, 2 * side - 1), bool)
    walls[::2, ::2] = False
    walls[tuple((junctions[np.r_[tree.row, sources[extra]]] + junctions[np.r_[tree.col, arrivals[extra]]]).T)] = False
    return walls


def _covering_walk(env: Any, seed: int) -> Dataset:
    """A random walk, twice as long each time until it has tried every action in every state."""
    n_steps = 100 * env.observation_space.n
    while True:
        data = Dataset.collect(env, n_steps, seed=seed)
        if len(np.unique(data.observations * 4 + data.actions)) == 4 * env.observation_space.n:
            return data
        n_steps *= 2


def _value_iteration(mdp: np.ndarray, rewards: np.ndarray) -> np.ndarray:
    """The optimum by plain sweeps, which share nothing with the agent's solver."""
    steps, values = sparse.csr_array(mdp.reshape(-1, len(rewards))), np.zeros(len(rewards))
    for _ in range(3000):
        values = rewards + GAMMA * (steps @ values).reshape(len(rewards), -1).max(axis=1)
    return values


def _every_move(walls: np.ndarray, slip: float, rng: np.random.Generator) -> Dataset:
    """Each action in each state once, or four times if moves can slip. A walk would take too long to cover the map."""
    moves = neighbours(walls)
    states, actions = np.divmod(np.tile(np.arange(moves.size), 4 if slip else 1), 4)
    arrivals = moves[states, np.where(rng.random(len(states)) < slip, rng.integers(4, size=len(states)), actions)]
    no = np.zeros(len(states), bool)
    return Dataset.from_arrays(
        observations=states, actions=actions, next_observations=arrivals, rewards=0.0 * no, terminals=no, timeouts=~no
    )
