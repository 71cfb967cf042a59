"""FB, FBPiSwitch without and with its high level, and ChainSwitch, side by side on the same generated point-maze data.

python benchmarks/fb_mazes.py --steps 12000 --pictures docs/images
"""

import argparse
import json
import time
from pathlib import Path

import gymnasium as gym
import numpy as np

import sr_agents
from sr_agents import Dataset, evaluation
from sr_agents.plots.switching import plot_projection


def scores(model, env_id, options):
    official = evaluation.official_goals(model, env_id, options.episodes, 10_000)
    results = {"success, %": round(100 * np.mean([evaluation.success_rate(runs) for runs in official.values()]))}
    if "large" in env_id:
        tasks = (evaluation.region_task(model, env_id, f"regions-{n}", options.regions, 10_000) for n in range(1, 6))
        results["region returns"] = [round(evaluation.mean_return(episodes)) for episodes in tasks]
    return results


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", nargs="+", default=["medium", "large"])
    parser.add_argument("--agents", nargs="+", default=["FB", "FBPiSwitch", "ChainSwitch"])
    parser.add_argument("--steps", type=int, help="gradient steps of FB and FBPiSwitch; their defaults if left out")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--episodes", type=int, default=50, help="for each official task")
    parser.add_argument("--regions", type=int, default=10, help="episodes for each region task")
    parser.add_argument("--pictures", type=Path, help="a folder for the picture of a region task")
    options = parser.parse_args()
    for size in options.sizes:
        env_id, data = f"SR/pointmaze-{size}-v0", Dataset.generate(f"pointmaze-{size}-navigate-v0")
        for name in options.agents:
            model, start = getattr(sr_agents, name)("MlpPolicy", env_id, seed=options.seed), time.process_time()
            model.learn_offline(data, None if name == "ChainSwitch" else options.steps)
            run = {"data": data.label, "agent": name, "updates": model.num_timesteps}
            run["training, CPU s"] = round(time.process_time() - start)
            print(json.dumps(run | scores(model, env_id, options)), flush=True)
            if name == "FBPiSwitch":
                if options.pictures and size == "large":
                    env = gym.make(env_id, task="regions-1")
                    figure = plot_projection(model, env, env.unwrapped.reward_function)
                    figure.savefig(options.pictures / "fb-projection.png", dpi=70)
                model.high_level = "none"
                print(json.dumps(run | {"high_level": "none"} | scores(model, env_id, options)), flush=True)


if __name__ == "__main__":
    main()
