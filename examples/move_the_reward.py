"""Move the reward in a 4 × 4 grid. The SR replans at once; Q-learning has to relearn."""

import gymnasium as gym
import numpy as np

from sr_agents import SR, Dataset
from sr_agents.tabular import optimal_values, policy_values

GAMMA = 0.9
REWARD_CELLS = [(3, 3), (0, 3), (3, 0), (1, 1)]


def share_of_optimum(env, policy):
    """The value of `policy` over the best there is, averaged over all starts."""
    transitions, rewards = env.unwrapped.transition_matrix(), env.unwrapped.reward_function(np.arange(16))
    return (
        policy_values(transitions, rewards, GAMMA, policy).mean() / optimal_values(transitions, rewards, GAMMA).mean()
    )


def relearn(q, env, rng):
    """Update `q` on a random walk until its policy is optimal, and return the number of steps."""
    state, _ = env.reset(seed=0)
    steps = 0
    while share_of_optimum(env, q.argmax(axis=1)) < 0.99:
        for action in rng.integers(4, size=10):
            arrival, reward, _, truncated, _ = env.step(action)
            q[state, action] += 0.5 * (reward + GAMMA * q[arrival].max() - q[state, action])
            state = env.reset()[0] if truncated else arrival
        steps += 10
    return steps


def main():
    model = SR("MlpPolicy", "SR/Open4x4-v0", gamma=GAMMA).learn_offline(Dataset.collect("SR/Open4x4-v0", 1000, seed=0))
    q, rng = np.zeros((16, 4)), np.random.default_rng(0)
    print("The SR has seen 1,000 random steps with no reward.")
    print("reward at | SR, no new steps | Q-learning, no new steps | Q-learning's steps to relearn")
    rows = []
    for cell in REWARD_CELLS:
        env = gym.make("SR/Open4x4-v0", rewards={cell: 1.0})
        policy, _ = model.set_task(reward=env.unwrapped.reward_function).predict(np.arange(16))
        rows.append((share_of_optimum(env, policy), share_of_optimum(env, q.argmax(axis=1)), relearn(q, env, rng)))
        print("{!s:>9} | {:16.0%} | {:24.0%} | {:29,}".format(cell, *rows[-1]))
    return rows


if __name__ == "__main__":
    main()
