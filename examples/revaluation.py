"""Reward, policy and transition revaluation (Momennejad et al. 2017): which learner changes its first choice?

From state 0, left leads down a corridor (7) to state 1, and right down another (8) to state 2. From 1 the actions end
in 3 or 4, and from 2 in 5 or 6. After training the world changes, and the learners see the change only from states 1
and 2. In each case right becomes the better start.
"""

import gymnasium as gym
import numpy as np

from sr_agents import SR, Dataset

GAMMA, RIGHT = 0.9, 1
ENDS, REWARDS = {1: (3, 4), 2: (5, 6)}, {3: 10.0, 5: 5.0}
CHANGES = {
    "reward": (ENDS, {3: 10.0, 5: 20.0}),  # an end that the habit leads to pays more
    "policy": (ENDS, {3: 10.0, 5: 5.0, 6: 20.0}),  # an end that the habit avoids pays more
    "transition": ({1: (5, 6), 2: (3, 4)}, REWARDS),  # the second steps swap their ends
}


class Tree(gym.Env):
    observation_space, action_space = gym.spaces.Discrete(9), gym.spaces.Discrete(2)

    def __init__(self, ends, rewards, starts):
        self.successors, self.rewards, self.starts = {0: (7, 8), 7: (1, 1), 8: (2, 2)} | ends, rewards, starts

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = int(self.np_random.choice(self.starts))
        return self.state, {}

    def step(self, action):
        self.state = self.successors[self.state][action]
        return self.state, self.rewards.get(self.state, 0.0), self.state not in self.successors, False, {}


def q_learning(*datasets):
    q = np.zeros((9, 2))
    for data in datasets:
        for state, action, reward, arrival in zip(
            data.observations, data.actions, data.rewards, data.next_observations, strict=True
        ):
            q[state, action] += 0.1 * (reward + GAMMA * q[arrival].max() - q[state, action])
    return q[0].argmax()


def first_choices(ends, rewards):
    rng = np.random.default_rng(0)

    def habit(state):
        """Either way at first, then mostly left, which paid more in training."""
        return int(rng.random() < (0.5 if state == 0 else 0.1))

    training = Dataset.collect(Tree(ENDS, REWARDS, starts=[0]), 3000, habit, seed=0)
    relearning = Dataset.collect(Tree(ends, rewards, starts=[1, 2]), 2000, habit, seed=0)
    choices = {"model-free": q_learning(training, relearning)}
    for name, settings in {"cached SR": {"planning": False, "sr_method": "td"}, "replanning": {}}.items():
        model = SR("MlpPolicy", Tree(ends, rewards, starts=[0]), gamma=GAMMA, **settings)
        model.learn_offline(training).learn_offline(relearning)
        model.set_task(observations=list(rewards), rewards=list(rewards.values()))
        choices[name] = model.predict(0)[0]
    return choices


def main():
    results = {
        change: {learner: bool(choice == RIGHT) for learner, choice in first_choices(*world).items()}
        for change, world in CHANGES.items()
    }
    print(f"{'revaluation':12}" + "".join(f"{learner:>12}" for learner in results["reward"]))
    for change, adapted in results.items():
        print(f"{change:12}" + "".join(f"{'adapts' if ok else 'fails':>12}" for ok in adapted.values()))
    return results


if __name__ == "__main__":
    main()
