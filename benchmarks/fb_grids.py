"""FBPiSwitch in gridworlds: far goals with and without the high level, and its switching terms against the exact ones.

    python benchmarks/fb_grids.py FourRooms SmallMaze --data seeking random --seeds 0 1 2
    python benchmarks/fb_grids.py LargeMaze --data seeking --seeds 0 --pictures docs/images

The data is collected here. "seeking" heads for one random cell after another, and acts at random 30% of the time.
"""

import argparse
import json
import time
from pathlib import Path

import gymnasium as gym
import numpy as np
from scipy.stats import spearmanr

import sr_agents
from sr_agents import Dataset, evaluation
from sr_agents.envs.topdown import cell_distances, neighbours
from sr_agents.plots.switching import plot_switching
from sr_agents.tabular.exact import hitting_discount, optimal_policy, policy_values
from sr_agents.tabular.switching import subgoal_policy, switching_advantages

NOISE = {"seeking": 0.3, "random": 1.0}
N_TRANSITIONS, EPISODE_LENGTH = 200_000, 200


def grid(layout):
    return gym.make("SR/GridWorld-v0", layout=layout, max_episode_steps=EPISODE_LENGTH)


def collect(env, kind, seed):
    walls, rng = env.unwrapped.walls, np.random.default_rng(seed)
    distances = cell_distances(walls)[neighbours(walls)]  # (state, action, goal)
    goal = rng.integers(len(distances))

    def policy(state):
        nonlocal goal
        if state == goal:
            goal = rng.integers(len(distances))
        ties = rng.random(4)
        return (ties if rng.random() < NOISE[kind] else distances[state, :, goal] + ties / 2).argmin()

    return Dataset.collect(env, N_TRANSITIONS, policy, seed)


def rank_correlations(model, env, rng, n_goals=5):
    """Over all pairs of a state and a subgoal. The advantage's is the mean over random goals."""
    mdp, gamma = env.unwrapped.transition_matrix(), model.gamma
    n = len(mdp)
    states, subgoals = np.divmod(np.arange(n * n), n)
    reach = np.column_stack([hitting_discount(mdp, gamma, subgoal_policy(mdp, w, gamma))[:, w] for w in range(n)])
    advantages = []
    for goal in rng.choice(n, n_goals, replace=False):
        rewards = np.eye(n)[goal]
        exact = switching_advantages(mdp, rewards, gamma, optimal_policy(mdp, rewards, gamma)).round(9)
        learned = model.set_task(goal=goal).switching_advantage(states, subgoals)
        advantages.append(spearmanr(learned, exact.ravel()).statistic)
    return {
        "reach rank correlation": spearmanr(model.reach_discount(states, subgoals), reach.round(9).ravel()).statistic,
        "advantage rank correlation": np.mean(advantages),
    }


def reward_score(model, env, rng, n_tasks=20):
    """On random rewards of +1, +0.5 and -1 around three cells: 0 is a random policy's value, and 1 the best."""
    mdp, distances = env.unwrapped.transition_matrix(), cell_distances(env.unwrapped.walls)
    states, scores = np.arange(len(mdp)), []
    for _ in range(n_tasks):
        rewards = [1.0, 0.5, -1.0] @ (distances[rng.choice(states, 3, replace=False)] <= 2)
        actions, _ = model.set_task(reward=rewards.__getitem__).predict(states, deterministic=True)
        policies = (None, actions, optimal_policy(mdp, rewards, model.gamma))
        random, ours, best = (policy_values(mdp, rewards, model.gamma, policy).mean() for policy in policies)
        scores.append((ours - random) / (best - random))
    return np.mean(scores)


def measure(layout, kind, seed, options):
    env = grid(layout)
    data = collect(env, kind, seed)
    model = getattr(sr_agents, options.agent)("MlpPolicy", env, seed=seed, device="cpu")
    start = time.process_time()
    model.learn_offline(data, options.steps)
    results = {"updates": model.num_timesteps, "training, CPU s": time.process_time() - start}
    episodes = evaluation.far_grid_goals(model, env, options.episodes, 1000 + seed)
    results["success"] = evaluation.success_rate(episodes)
    results["rewards"] = reward_score(model, env, np.random.default_rng(seed))
    if options.save:
        model.save(options.save / f"{options.agent}-{layout}-{kind}-{seed}")
    if options.agent == "FBPiSwitch":
        results |= rank_correlations(model, env, np.random.default_rng(seed))
        if options.pictures:
            plot_switching(model, env, episodes[0]).savefig(options.pictures / f"fb-switching-{layout}.png", dpi=80)
        model.high_level = "none"
        episodes = evaluation.far_grid_goals(model, env, options.episodes, 1000 + seed)
        results["success with none"] = evaluation.success_rate(episodes)
        results["rewards with none"] = reward_score(model, env, np.random.default_rng(seed))
    return results


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("layouts", nargs="+")
    parser.add_argument("--agent", choices=["FBPiSwitch", "FB"], default="FBPiSwitch")
    parser.add_argument("--data", nargs="+", choices=list(NOISE), default=["seeking"])
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--steps", type=int, help="gradient steps; the default budget if left out")
    parser.add_argument("--episodes", type=int, default=300)
    parser.add_argument("--pictures", type=Path, help="a folder for the first episode's picture")
    parser.add_argument("--save", type=Path, help="a folder for the trained models")
    options = parser.parse_args()
    for layout in options.layouts:
        for kind in options.data:
            for seed in options.seeds:
                results = {key: round(float(value), 3) for key, value in measure(layout, kind, seed, options).items()}
                print(json.dumps({"layout": layout, "data": kind, "seed": seed} | results), flush=True)


if __name__ == "__main__":
    main()
