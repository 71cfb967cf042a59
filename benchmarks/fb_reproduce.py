"""The paper's two AntMaze results, goal success and the ten region tasks, with `FBPiSwitch(preset="paper")`.

    python benchmarks/fb_reproduce.py --output runs/paper

It needs the official data and a GPU. Run it again after any interruption: it carries on from the latest checkpoint,
and skips what is finished. Each run is scored with and without its high level.
"""

import argparse
import json
from functools import partial
from pathlib import Path

import gymnasium as gym
import numpy as np

from sr_agents import Dataset, FBPiSwitch, evaluation
from sr_agents.data.ogbench_names import env_id_of
from sr_agents.files import atomic_write

DATASETS = [f"antmaze-{size}-navigate-v0" for size in ("medium", "large", "giant", "teleport")]


class GoalAsReward:
    """The paper infers a goal's `z` from its reward, as for any task, and not from the one goal observation."""

    def __init__(self, model, env):
        self.model, self.compute_reward, self.goal = model, env.unwrapped.compute_reward, None

    def predict(self, observations, **arguments):
        (goal,) = observations["desired_goal"]
        if not np.array_equal(goal, self.goal):
            self.goal = goal.copy()
            self.model.set_task(reward=lambda states: self.compute_reward(states, np.tile(goal, (len(states), 1)), {}))
        return self.model.predict(observations["observation"], **arguments)


def train(name, seed, checkpoint, options):
    data = Dataset.generate(name) if options.generated else Dataset.from_ogbench(name)
    if checkpoint.exists():
        model, steps = FBPiSwitch.load(checkpoint, device=options.device), None
        if model.num_timesteps == model.offline_span[1]:
            return model
    else:
        settings = {"gamma": 0.995 if "giant" in name else 0.99} | options.settings
        model = FBPiSwitch("MlpPolicy", env_id_of(name), preset="paper", seed=seed, device=options.device, **settings)
        steps = options.steps

    def save(*_):
        if model.num_timesteps % options.save_every == 0:
            model.save(checkpoint)
        return True

    model.learn_offline(data, steps, save, reset_num_timesteps=False, progress_bar=True).save(checkpoint)
    return model


def score(model, name, seed, episodes):
    env_id, first = env_id_of(name), 10_000 * (seed + 1)
    make = partial(gym.make, env_id, goal_conditioned=True)
    with make() as env:
        agent = GoalAsReward(model, env)
        tasks = [task for task in range(1, 6) for _ in range(episodes)]
        runs = [evaluation.run_episodes(agent, make, [{"task_id": t}], first + n)[0] for n, t in enumerate(tasks)]
    results = {"success, %": 100 * evaluation.success_rate(runs)}
    if name.split("-")[1] in ("large", "giant"):
        for task in (f"regions-{number}" for number in range(1, 6)):
            results[task] = evaluation.mean_return(evaluation.region_task(model, env_id, task, episodes, first))
    return results


def results_of(name, seed, options):
    # Runs with other data, budgets or settings must not resume from each other's files.
    variant = [f"{key}={value}" for key, value in sorted(options.settings.items())]
    origin = "generated" if options.generated else "official"
    folder = options.output / "-".join([name, origin, str(options.steps), *variant, f"seed{seed}"])
    record = folder / f"results-{options.episodes}.json"
    if not record.exists():
        model, results = train(name, seed, folder / "model.zip", options), {}
        for model.high_level in ("learned", "none"):
            results[model.high_level] = score(model, name, seed, options.episodes)
        with atomic_write(record) as file:
            file.write(json.dumps(results, indent=1).encode())
    return json.loads(record.read_text())


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("datasets", nargs="*", default=DATASETS)
    parser.add_argument("--output", type=Path, default=Path("runs/paper"))
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--steps", type=int, default=1_500_000, help="over both stages")
    parser.add_argument("--episodes", type=int, default=50, help="for each task")
    parser.add_argument("--save-every", type=int, default=10_000)
    parser.add_argument("--device", default="auto")
    parser.add_argument(
        "--generated", action="store_true", help="use generated data; the scores are then not the paper's"
    )
    parser.add_argument("--settings", type=json.loads, default={}, help="changes to the preset: '{\"latent_dim\": 64}'")
    options = parser.parse_args(arguments)
    for name in options.datasets:
        runs = [results_of(name, seed, options) for seed in options.seeds]
        origin = "generated" if options.generated else "official"
        print(f"{name}, {origin} data, {options.steps:,} steps: mean (lowest to highest) over seeds {options.seeds}")
        for level, results in runs[0].items():
            for key in results:
                values = [run[level][key] for run in runs]
                print(f"  {level:8} {key:11} {np.mean(values):7.1f} ({min(values):.1f} to {max(values):.1f})")


if __name__ == "__main__":
    main()
