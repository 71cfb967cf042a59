"""A stage 1 update at the paper's size against a float32 matmul, and `predict` against SB3's SAC, in one run.

    python benchmarks/fb_speed.py [--device cuda]

The update includes sampling. The data is random and has AntMaze's shapes, which is all that the time depends on.
"""

import argparse
import time

import gymnasium as gym
import numpy as np
import torch
from stable_baselines3 import SAC

from sr_agents import FB, Dataset, FBPiSwitch
from sr_agents.agents.environments import SpacesOnly
from sr_agents.data.sampling import Sampler

MATMUL_SIDE, N_ROWS = 2048, 1_001_000


def median_seconds(calls, repeats, rounds, device="cpu"):
    """Each call's time. They take turns, so that a change in the machine's load meets them all."""
    # One thread's CPU time does not count what other processes take.
    clock = time.process_time if device == "cpu" and torch.get_num_threads() == 1 else time.perf_counter
    times = np.empty((rounds + 1, len(calls)))
    for row in times:
        for column, call in enumerate(calls):
            start = clock()
            for _ in range(repeats):
                call()
            if torch.device(device).type == "cuda":
                torch.cuda.synchronize()
            row[column] = (clock() - start) / repeats
    return np.median(times[1:], axis=0)


def paper_update(device):
    rng = np.random.default_rng(0)
    data = Dataset.from_arrays(
        observations=rng.standard_normal((N_ROWS, 29), np.float32),
        actions=rng.uniform(-1, 1, (N_ROWS, 8)),
        terminals=np.arange(N_ROWS) % 1001 == 1000,
    )
    env = SpacesOnly(gym.spaces.Box(-np.inf, np.inf, (29,)), gym.spaces.Box(-1, 1, (8,)))
    model = FBPiSwitch("MlpPolicy", env, preset="paper", seed=0, device=device).learn_offline(data, 1)
    sampler, phase = Sampler(model.replay_buffer, model.blueprint.actions, model.generator), model.learner.phases[0]
    return lambda: phase.update(phase.sample(sampler))


def time_update(device):
    square = torch.randn(MATMUL_SIDE, MATMUL_SIDE, device=device)
    repeats = 1 if device == "cpu" else 200
    update, matmul = median_seconds([paper_update(device), lambda: square @ square], repeats, 9, device)
    rate = 2 * MATMUL_SIDE**3 / 1e9 / matmul
    print(f"{torch.get_num_threads()} threads, {device}: matmul runs at {rate:.0f} GFLOP/s")
    print(f"Stage 1: {1 / update:.1f} updates a second, each the time of {update * rate:.1f} GFLOP of matmul")


def time_predict():
    peer, observation = SAC("MlpPolicy", "Pendulum-v1", buffer_size=1, device="cpu"), np.zeros(3, np.float32)
    for env_id in ("Pendulum-v1", "CartPole-v1"):
        data = Dataset.collect(env_id, 1000, seed=0)
        for agent in (FB, FBPiSwitch):
            model = agent("MlpPolicy", env_id, device="cpu").learn_offline(data, 8)
            calls = [
                lambda actor=actor, row=row: actor.predict(row, deterministic=True)
                for actor, row in ((model, data.states[0]), (peer, observation))
            ]
            ours, theirs = median_seconds(calls, 20, 50)
            print(f"{agent.__name__}.predict on {env_id}: {1e6 * ours:.0f} µs, {theirs / ours:.1f} times SAC's speed")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu")
    time_update(parser.parse_args().device)
    time_predict()
