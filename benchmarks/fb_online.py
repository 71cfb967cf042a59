"""FB and FBPiSwitch learning CartPole and Pendulum online, on their defaults.

python benchmarks/fb_online.py --seeds 0 1 2
"""

import argparse
import json
import time
from functools import partial

import gymnasium as gym

import sr_agents
from sr_agents.evaluation import mean_return, run_episodes


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--agents", nargs="+", default=["FB", "FBPiSwitch"])
    parser.add_argument("--envs", nargs="+", default=["CartPole-v1", "Pendulum-v1"])
    parser.add_argument("--steps", type=int, default=10_000)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    options = parser.parse_args()
    for seed in options.seeds:
        for name in options.agents:
            for env_id in options.envs:
                model, start = getattr(sr_agents, name)("MlpPolicy", env_id, seed=seed), time.process_time()
                model.learn(options.steps)
                results = {"agent": name, "env": env_id, "seed": seed, "CPU s": round(time.process_time() - start)}
                episodes = run_episodes(model, partial(gym.make, env_id), [None] * 20, 10_000)
                print(json.dumps(results | {"return": round(mean_return(episodes))}), flush=True)


if __name__ == "__main__":
    main()
