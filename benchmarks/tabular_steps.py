"""Env steps until SR solves a task on its defaults, beside DQN (toy text) and PPO (MiniGrid).

    OMP_NUM_THREADS=1 python benchmarks/tabular_steps.py sr
    OMP_NUM_THREADS=1 python benchmarks/tabular_steps.py baseline [env id ...]

Toy text is solved when the greedy policy's exact value is within 5% of the optimum, and MiniGrid when the greedy
policy reaches the goal. A baseline stops when it first solves. SR runs for half the cap, to see if it stays solved.
"""

import sys
from collections.abc import Callable
from dataclasses import dataclass

import gymnasium as gym
import numpy as np
from stable_baselines3 import DQN, PPO
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_vec_env

from sr_agents import SR
from sr_agents.tabular import optimal_values, policy_values, toy_text_model

GAMMA = 0.99


@dataclass(frozen=True)
class Problem:
    cap: int
    check_every: int
    is_minigrid: bool = False


PROBLEMS = {
    "FrozenLake-v1": Problem(50_000, 250),
    "FrozenLake8x8-v1": Problem(150_000, 1000),
    "Taxi-v4": Problem(100_000, 1000),
    "CliffWalking-v1": Problem(30_000, 100),
    "SR/MiniGrid-FourRooms-v0": Problem(100_000, 1000, is_minigrid=True),
    "SR/MiniGrid-DoorKey-8x8-v0": Problem(100_000, 1000, is_minigrid=True),
}


class Checks(BaseCallback):
    """Notes at regular steps whether the model solves the task."""

    def __init__(self, solves: Callable, every: int, stop_when_solved: bool) -> None:
        super().__init__()
        self.solves, self.every, self.stop_when_solved = solves, every, stop_when_solved
        self.solved: dict[int, bool] = {}

    def _on_step(self) -> bool:
        if self.num_timesteps % self.every:
            return True
        self.solved[self.num_timesteps] = self.solves(self.model)
        return not (self.stop_when_solved and self.solved[self.num_timesteps])


def near_optimal(env: gym.Env) -> Callable:
    transitions, rewards = toy_text_model(env)
    starts = env.unwrapped.initial_state_distrib
    optimum = starts @ optimal_values(transitions, rewards, GAMMA)

    def solves(model) -> bool:
        policy, _ = model.predict(np.arange(len(starts)), deterministic=True)
        return starts @ policy_values(transitions, rewards, GAMMA, policy) >= optimum - 0.05 * abs(optimum)

    return solves


def reaches_goal(env: gym.Env) -> Callable:
    def solves(model) -> bool:
        observation, _ = env.reset(seed=0)
        for _ in range(100):
            observation, reward, terminated, _, _ = env.step(model.predict(observation, deterministic=True)[0])
            if terminated:
                return reward > 0
        return False

    return solves


def baseline(env_id: str, problem: Problem, seed: int):
    if problem.is_minigrid:  # rl_zoo3's settings for MiniGrid
        return PPO("MlpPolicy", make_vec_env(env_id, 8), n_steps=128, learning_rate=2.5e-4, seed=seed)
    # CliffWalking has no time limit of its own, and DQN needs one.
    env = gym.make(env_id, max_episode_steps=gym.spec(env_id).max_episode_steps or 200)
    return DQN(
        "MlpPolicy",
        env,
        learning_rate=1e-3,
        batch_size=128,
        learning_starts=500,
        target_update_interval=250,
        exploration_fraction=0.2,
        seed=seed,
    )


def measure(kind: str, env_id: str, seed: int) -> Checks:
    problem = PROBLEMS[env_id]
    options = {"obs_type": "index"} if problem.is_minigrid and kind == "sr" else {}
    model = SR("MlpPolicy", gym.make(env_id, **options), seed=seed) if kind == "sr" else baseline(env_id, problem, seed)
    solves = (reaches_goal if problem.is_minigrid else near_optimal)(gym.make(env_id, **options))
    checks = Checks(solves, problem.check_every, stop_when_solved=kind != "sr")
    model.learn(problem.cap // 2 if kind == "sr" else problem.cap, checks)
    return checks


def main(kind: str, *env_ids: str) -> None:
    for env_id in env_ids or PROBLEMS:
        for seed in range(3):
            solved = measure(kind, env_id, seed).solved
            first = min((step for step in solved if solved[step]), default=None)
            line = f"first solved at {first:,}" if first else f"not solved in {max(solved):,}"
            if kind == "sr" and first:
                line += f", last failed at {max((step for step in solved if not solved[step]), default=0):,}"
            print(f"{env_id} {kind} seed {seed}: {line}", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
