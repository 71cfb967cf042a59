"""The tabular agent's accuracy and speed. Times are CPU time; `tabular_steps.py` measures steps to solve a task.

OMP_NUM_THREADS=1 python benchmarks/tabular.py [transfer] [matrix] [td] [online] [large]
"""

import gc
import resource
import sys
import time

import gymnasium as gym
import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import minimum_spanning_tree
from stable_baselines3 import DQN

from sr_agents import SR, Dataset
from sr_agents.envs.topdown import neighbours
from sr_agents.tabular import TDSuccessor, policy_values, successor_matrix

GAMMA = 0.99


def seconds(work, *args, **kwargs) -> float:
    start = time.process_time()
    work(*args, **kwargs)
    return time.process_time() - start


def maze(side: int, rng: np.random.Generator, loops: float = 0.0) -> np.ndarray:
    """Walls of a random maze of `side` × `side` junctions. A share `loops` of the remaining inner walls is opened."""
    junctions = np.argwhere(np.ones((side, side)))
    sources, arrivals = np.repeat(np.arange(side**2), 2), neighbours(np.zeros((side, side), bool))[:, 1:3].ravel()
    tree = minimum_spanning_tree(sparse.csr_array((1 + rng.random(len(sources)), (sources, arrivals)))).tocoo()
    extra = rng.random(len(sources)) < loops
    walls = np.ones((2 * side - 1, 2 * side - 1), bool)
    walls[::2, ::2] = False
    walls[tuple((junctions[np.r_[tree.row, sources[extra]]] + junctions[np.r_[tree.col, arrivals[extra]]]).T)] = False
    return walls


def covering_walk(env: gym.Env) -> Dataset:
    """A random walk, twice as long each time until it has tried every action in every state."""
    n_steps = 100 * env.observation_space.n
    while True:
        data = Dataset.collect(env, n_steps, seed=0)
        if len(np.unique(data.observations * 4 + data.actions)) == 4 * env.observation_space.n:
            return data
        n_steps *= 2


def value_iteration(transitions: np.ndarray, rewards: np.ndarray) -> np.ndarray:
    """The optimum by plain sweeps, which share nothing with the agent's solver."""
    steps, values = sparse.csr_array(transitions.reshape(-1, len(rewards))), np.zeros(len(rewards))
    for _ in range(3000):
        values = rewards + GAMMA * (steps @ values).reshape(len(rewards), -1).max(axis=1)
    return values


def transfer() -> None:
    rng = np.random.default_rng(0)
    worlds = {
        "FourRooms": ("FourRooms", 0.0),
        "maze": (maze(31, rng), 0.0),
        "maze with loops": (maze(29, rng, loops=0.3), 0.0),
        "maze with loops, slip 0.2": (maze(29, rng, loops=0.3), 0.2),
    }
    for name, (layout, slip) in worlds.items():
        env = gym.make("SR/GridWorld-v0", layout=layout, slip=slip)
        data, transitions = covering_walk(env), env.unwrapped.transition_matrix()
        model, states = SR("MlpPolicy", env).learn_offline(data), np.arange(len(transitions))
        goals = [1.0 * (states == goal) for goal in rng.choice(states, 3)]
        maps = [rng.normal(size=len(states)) * (rng.random(len(states)) < 0.05) for _ in range(3)]
        shares = []
        for rewards in goals + maps:
            policy, _ = model.set_task(observations=states, rewards=rewards).predict(states)
            values = policy_values(transitions, rewards, GAMMA, policy)
            shares.append(values.mean() / value_iteration(transitions, rewards).mean())
        print(f"transfer, {name}, {len(states):,} states, {len(data):,} steps: worst of 6 tasks {min(shares):.2%}")


def matrix() -> None:
    room = np.zeros((10, 20), bool)
    for name, layout in {"open room": room, "maze": maze(10, np.random.default_rng(0), loops=0.03)}.items():
        env = gym.make("SR/GridWorld-v0", layout=layout)
        data, exact = (
            Dataset.collect(env, 1_000_000, seed=0),
            successor_matrix(env.unwrapped.transition_matrix(), GAMMA),
        )
        for method in ("closed_form", "td"):
            learned = SR("MlpPolicy", env, sr_method=method).learn_offline(data).successor_matrix()
            error = np.linalg.norm(learned - exact) / np.linalg.norm(exact)
            print(f"matrix, {name}, {len(exact)} states, {method}: error {error:.1%}")


def td() -> None:
    data = Dataset.collect("SR/FourRooms-v0", 300_000, seed=0)
    states, arrivals, by_rows, identity = data.observations, data.next_observations, np.eye(104), np.eye(104)

    def row_updates() -> None:
        for state, arrival in zip(states.tolist(), arrivals.tolist(), strict=True):
            by_rows[state] += 0.1 * (identity[state] + GAMMA * by_rows[arrival] - by_rows[state])

    TDSuccessor(104).update(states[:9], arrivals[:9])  # loads the compiled kernel
    learner, agent = (
        TDSuccessor(104),
        SR("MlpPolicy", "SR/FourRooms-v0", sr_method="td", learning_rate=0.1, batch_size=5000),
    )
    SR("MlpPolicy", "SR/FourRooms-v0").learn_offline(data)
    theirs, ours = seconds(row_updates), seconds(lambda: learner.update(states, arrivals))
    whole = seconds(lambda: agent.learn_offline(data, len(data) // 5000))
    gap = max(np.abs(learned - by_rows).max() for learned in (learner.matrix, agent.successor_matrix()))
    print(f"td: NumPy {len(data) / theirs:,.0f} a second; TDSuccessor {theirs / ours:.0f} ×, ", end="")
    print(f"learn_offline {theirs / whole:.0f} ×; largest difference {gap:.0e}")


def online() -> None:
    SR("MlpPolicy", "FrozenLake-v1").learn(100)  # loads the compiled kernels
    for env_id in ("SR/FourRooms-v0", "CliffWalking-v1", "FrozenLake-v1", "Taxi-v4"):
        rates = []
        for seed in range(3):
            ours, theirs = SR("MlpPolicy", env_id, seed=seed), DQN("MlpPolicy", gym.make(env_id), seed=seed)
            rates.append([n / seconds(model.learn, n) for model, n in ((ours, 100_000), (theirs, 4000))])
        fast, slow = np.median(rates, axis=0)
        print(f"online, {env_id}: SR {fast:,.0f} steps a second, DQN on its defaults {slow:,.0f}: {fast / slow:.1f} ×")


def every_move(walls: np.ndarray, slip: float, rng: np.random.Generator) -> Dataset:
    """Each action in each state once, or four times if moves can slip. A walk would take too long to cover the map."""
    moves = neighbours(walls)
    states, actions = np.divmod(np.tile(np.arange(moves.size), 4 if slip else 1), 4)
    arrivals = moves[states, np.where(rng.random(len(states)) < slip, rng.integers(4, size=len(states)), actions)]
    no = np.zeros(len(states), bool)
    return Dataset.from_arrays(
        observations=states, actions=actions, next_observations=arrivals, rewards=0.0 * no, terminals=no, timeouts=~no
    )


def large() -> None:
    rng, room = np.random.default_rng(0), np.zeros((317, 317), bool)
    for name, (walls, slip) in {"room": (room, 0), "maze": (maze(224, rng), 0), "room, slip 0.2": (room, 0.2)}.items():
        model = SR("MlpPolicy", gym.make("SR/GridWorld-v0", layout=walls)).learn_offline(every_move(walls, slip, rng))
        rewards = rng.normal(size=model.observation_space.n)
        goal, dense = (seconds(model.set_task, goal=0), seconds(model.set_task, reward=rewards.take))
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
        print(
            f"large, {name}, {len(rewards):,} states: goal {goal:.2f} s, reward map {dense:.2f} s, peak {peak:.2f} GB"
        )
        del model
        gc.collect()  # so that the next peak is not two models'


if __name__ == "__main__":
    measures = {measure.__name__: measure for measure in (large, transfer, matrix, td, online)}
    for name in sys.argv[1:] or measures:
        measures[name]()
