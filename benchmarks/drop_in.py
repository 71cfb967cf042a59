"""SF on its defaults against SB3's DQN and SAC with rl_zoo3's settings for each env.

    OMP_NUM_THREADS=1 python benchmarks/drop_in.py baselines | sf | report | predict [env ids...]

Each run leaves one JSON record in the current folder, so an interrupted benchmark resumes.
"""

import hashlib
import json
import sys
import time
import timeit
from dataclasses import dataclass
from functools import cache, partial
from importlib import metadata, resources
from pathlib import Path

import gymnasium as gym
import numpy as np
import stable_baselines3
import yaml
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy

from sr_agents import SF

EVALUATION_SEED, N_SEEDS = 10_000, 5


@dataclass(frozen=True)
class Problem:
    env_id: str
    baseline: str
    zoo_entry: str
    steps: int
    #: Where the baseline's run is cut short. Its schedules still span `steps`.
    cap: int
    sf_steps: int
    n_seeds: int = N_SEEDS
    n_episodes: int = 20


# Reacher has no entry in rl_zoo3, so it takes the default one.
PROBLEMS = [
    Problem("CartPole-v1", "DQN", "CartPole-v1", 50_000, 50_000, 25_000),
    Problem("Pendulum-v1", "SAC", "Pendulum-v1", 10_000, 6_000, 3_000),
    Problem("MountainCar-v0", "DQN", "MountainCar-v0", 120_000, 120_000, 30_000),
    Problem("Acrobot-v1", "DQN", "Acrobot-v1", 100_000, 40_000, 20_000),
    Problem("Reacher-v5", "SAC", "default", 12_000, 12_000, 6_000),
    Problem("Hopper-v5", "SAC", "Hopper-v4", 50_000, 50_000, 50_000, n_seeds=2, n_episodes=5),
    Problem("HalfCheetah-v5", "SAC", "HalfCheetah-v4", 50_000, 50_000, 50_000, n_seeds=2, n_episodes=5),
]


class Curve(BaseCallback):
    """Rows of env steps, CPU seconds of training and mean return. Every evaluation has the same starts."""

    def __init__(self, problem, every):
        super().__init__()
        self.problem, self.every, self.rows = problem, every, []
        self.env = make_vec_env(problem.env_id, problem.n_episodes)
        self.seconds, self.resumed = 0.0, time.process_time()

    def _on_step(self):
        if self.num_timesteps % self.every == 0:
            self.seconds += time.process_time() - self.resumed
            self.env.seed(EVALUATION_SEED)
            score, _ = evaluate_policy(self.model, self.env, self.problem.n_episodes)
            self.rows.append([self.num_timesteps, self.seconds, float(score)])
            self.resumed = time.process_time()
        return self.num_timesteps < self.problem.cap


def record_path(description):
    digest = hashlib.sha256(json.dumps(description, sort_keys=True).encode()).hexdigest()[:12]
    return Path(f"{description['env']}-{description['agent']}-{description['seed']}-{digest}.json")


def run(problem, description):
    if not (path := record_path(description)).exists():
        curve = Curve(problem, description["every"])
        agent_class = SF if description["agent"] == "SF" else getattr(stable_baselines3, description["agent"])
        model = agent_class(env=problem.env_id, seed=description["seed"], device="cpu", **description["settings"])
        model.learn(description["steps"], curve)
        path.write_text(json.dumps(description | {"curve": curve.rows}))
        print(path.name, curve.rows[-1], flush=True)


def baseline_description(problem, seed):
    entries = yaml.safe_load(
        (resources.files("rl_zoo3") / "hyperparams" / f"{problem.baseline.lower()}.yml").read_text()
    )
    settings = {name: value for name, value in entries[problem.zoo_entry].items() if name != "n_timesteps"}
    if "policy_kwargs" in settings:
        settings["policy_kwargs"] = eval(settings["policy_kwargs"])  # rl_zoo3 writes these as Python
    return {
        "env": problem.env_id,
        "agent": problem.baseline,
        "seed": seed,
        "steps": problem.steps,
        "every": problem.steps // 20,
        "episodes": problem.n_episodes,
        "settings": settings,
        "code": metadata.version("stable-baselines3"),
    }


@cache
def fingerprint(env_id):
    """Changes whenever SF's training does, so that a record of other code is never reused."""
    model = SF("MlpPolicy", env_id, seed=0, device="cpu").learn(560)
    values = model.q_values(model.replay_buffer.states)
    return [repr(model.settings), hashlib.sha256(values.tobytes()).hexdigest()]


def sf_description(problem, seed):
    own = {"agent": "SF", "steps": problem.sf_steps, "every": problem.sf_steps // 10}
    return (
        baseline_description(problem, seed)
        | own
        | {"settings": {"policy": "MlpPolicy"}, "code": fingerprint(problem.env_id)}
    )


def run_all(describe, problems):
    for seed in range(N_SEEDS):
        for problem in problems:
            if seed < problem.n_seeds:
                run(problem, describe(problem, seed))


def mean_curve(describe, problem):
    paths = [record_path(describe(problem, seed)) for seed in range(problem.n_seeds)]
    curves = [json.loads(path.read_text())["curve"] for path in paths if path.exists()]
    length = min(map(len, curves), default=0)
    return np.mean([curve[:length] for curve in curves], 0) if curves else None, len(curves)


def report(problems):
    """An agent has arrived once its mean return is within 5% of the best of the baseline's mean curve."""
    print("| Env | Agent | Seeds | Steps | CPU s | Last return | Best return | Steps to arrive | CPU s to arrive |")
    print("|---|---|--:|--:|--:|--:|--:|--:|--:|")
    for problem in problems:
        target = np.inf
        for agent, describe in ((problem.baseline, baseline_description), ("SF", sf_description)):
            curve, n_seeds = mean_curve(describe, problem)
            if curve is None:
                continue
            (steps, seconds, last), best = curve[-1], curve[:, 2].max()
            target = target if agent == "SF" else best - 0.05 * abs(best)
            arrived = curve[curve[:, 2] >= target]
            when = f"{arrived[0, 0]:,.0f} | {arrived[0, 1]:.0f}" if len(arrived) else "never | never"
            run_length = f"{n_seeds} | {steps:,.0f} | {seconds:.0f}"
            print(f"| {problem.env_id} | {agent} | {run_length} | {last:.1f} | {best:.1f} | {when} |")


def predict_times():
    """CPU microseconds for one row."""
    env = gym.make("Pendulum-v1")
    observation, sf = env.reset(seed=0)[0], SF("MlpPolicy", env, seed=0, device="cpu").learn(560)
    models = {
        "SAC": lambda: stable_baselines3.SAC("MlpPolicy", env, device="cpu"),
        "SF": sf.set_task,
        "SF on a new task": lambda: sf.set_task(goal=observation),
    }
    for name, make in models.items():
        call = partial(make().predict, observation, deterministic=True)
        print(f"{name}: {min(timeit.repeat(call, timer=time.process_time, number=500)) / 500 * 1e6:.0f} µs")


if __name__ == "__main__":
    chosen = [problem for problem in PROBLEMS if problem.env_id in sys.argv[2:]] or PROBLEMS
    commands = {
        "baselines": partial(run_all, baseline_description, chosen),
        "sf": partial(run_all, sf_description, chosen),
        "report": partial(report, chosen),
        "predict": predict_times,
    }
    commands[sys.argv[1]]()
