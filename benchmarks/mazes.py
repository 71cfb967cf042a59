"""ChainSwitch on generated OGBench data, on defaults: success, region returns, training cost and call times.

    python benchmarks/mazes.py [DATASET ...] [--seeds 0 1 2]

Each dataset and seed trains in a process of its own, so that its peak memory is its own.
"""

import argparse
import json
import multiprocessing
import resource
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import gymnasium as gym
import numpy as np
import torch
from stable_baselines3 import SAC

from sr_agents import ChainSwitch, Dataset, evaluation
from sr_agents.data.ogbench_names import env_id_of
from sr_agents.envs.driver import MazeDriver

DATASETS = [f"pointmaze-{size}-navigate-v0" for size in ("medium", "large", "giant")]
REGION_TASKS = [f"regions-{number}" for number in range(1, 6)]


class ScriptedDriver:
    """Knows the map: it drives to the best cell's centre by the shortest path, and stays."""

    def __init__(self, env):
        self.driver, self.cell = MazeDriver(env.unwrapped.bare), env.unwrapped.region_task.best_cell

    def predict(self, observations, **_):
        return self.driver.act(observations, self.cell), None


def seconds(call, *args, **kwargs):
    start = time.perf_counter()
    call(*args, **kwargs)
    return time.perf_counter() - start


def region_returns(model, env_id, episodes, seed):
    results = {}
    for task in REGION_TASKS:
        make = partial(gym.make, env_id, task=task)
        ours = evaluation.mean_return(evaluation.region_task(model, env_id, task, episodes, seed))
        driver = evaluation.mean_return(evaluation.run_episodes(ScriptedDriver(make()), make, [None] * episodes, seed))
        results |= {f"{task} return": ours, f"{task} % of driver": 100 * ours / driver}
    return results


def call_times(model, env_id, data, has_regions):
    """The slowest of several new tasks, and `predict` in turn with SB3's SAC on the same observations."""
    goals = data.states[np.random.default_rng(0).integers(len(data.states), size=20)]
    times = {"set_task goal, ms": 1e3 * max(seconds(model.set_task, goal=goal) for goal in goals)}
    if has_regions:
        rewards = [gym.make(env_id, task=task).unwrapped.reward_function for task in REGION_TASKS]
        times["set_task reward, ms"] = 1e3 * max(seconds(model.set_task, reward=reward) for reward in rewards)
    model.set_task(goal=goals[0])
    agents = (model, SAC("MlpPolicy", gym.make(env_id), buffer_size=1, device="cpu"))

    def follow(agent, path):
        state = None
        for observation in path:
            _, state = agent.predict(observation, state, deterministic=True)

    paths = data.states[:2000].reshape(20, 100, -1)
    ours, theirs = np.median([[seconds(follow, agent, path) / len(path) for agent in agents] for path in paths], axis=0)
    return times | {"predict, µs": 1e6 * ours, "SAC predict, µs": 1e6 * theirs, "SAC / ours": theirs / ours}


def measure(name, seed, options):
    env_id, data = env_id_of(name), Dataset.generate(name)
    model = ChainSwitch("MlpPolicy", env_id, seed=seed, device="cpu")
    results = {"threads": torch.get_num_threads(), "training, s": seconds(model.learn_offline, data)}
    results["peak memory, GB"] = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
    has_regions = name.split("-")[1] in ("large", "giant")
    results |= call_times(model, env_id, data, has_regions)
    first = 10_000 * (seed + 1)
    official = evaluation.official_goals(model, env_id, options.episodes, first)
    results["official goals, %"] = 100 * np.mean([evaluation.success_rate(runs) for runs in official.values()])
    if options.far:
        far = evaluation.far_maze_goals(model, env_id, options.far, first)
        results["far goals, %"] = 100 * evaluation.success_rate(far)
    if has_regions and options.regions:
        results |= region_returns(model, env_id, options.regions, first)
    return results


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("datasets", nargs="*", default=DATASETS)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--episodes", type=int, default=50, help="for each official task")
    parser.add_argument("--far", type=int, default=100, help="far pairs")
    parser.add_argument("--regions", type=int, default=10, help="episodes for each region task")
    options = parser.parse_args()
    for name in options.datasets:
        Dataset.generate(name, progress_bar=True)
        runs = []
        for seed in options.seeds:
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
                runs.append(pool.submit(measure, name, seed, options).result())
            print(json.dumps({"dataset": name, "origin": "generated", "seed": seed} | runs[-1]), flush=True)
        print(f"\n{name}, generated data: mean (lowest to highest) over seeds {options.seeds}")
        for key in runs[0]:
            values = [run[key] for run in runs]
            print(f"  {key:26} {np.mean(values):8.1f} ({min(values):.1f} to {max(values):.1f})", flush=True)


if __name__ == "__main__":
    main()
