"""One short learning check for each agent, and for each way that it can learn.

Most end with a control: at a learning rate of 0, the same agent must fail.
"""

import gymnasium as gym
import numpy as np
import pytest
from plane import Plane, drive, wandering

import sr_agents
from sr_agents import Dataset

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")  # the controls cannot reach their goals

CELLS, GOALS = np.arange(7), (0, 3, 6)
ROOM = ["#####", "#...#", "#...#", "#...#", "#####"]
SMALL = {"policy_kwargs": {"net_arch": [32, 32]}, "batch_size": 64}
LEARNED = SMALL | {"representation": "learned", "latent_dim": 8, "gamma": 0.8}
LEFT, RIGHT = 3, 1


def corridor(**arguments):
    return gym.make("SR/GridWorld-v0", layout=".......", max_episode_steps=30, **arguments)


def built(name, env, settings):
    return getattr(sr_agents, name)("MlpPolicy", env, seed=0, **settings)


def heads_for(model, goal):
    others = CELLS[goal != CELLS]
    return (model.predict(others, deterministic=True)[0] == np.where(others < goal, RIGHT, LEFT)).all()


@pytest.mark.parametrize(
    ("name", "settings", "updates"),
    [
        ("SR", {"planning": False, "sr_method": "td", "gamma": 0.8}, 10),
        ("SF", SMALL | {"n_sweeps": 0, "gamma": 0.8, "rank": 16, "n_features": 8}, 400),
        ("FB", {"batch_size": 64}, 100),
        ("FB", LEARNED, 400),
        ("FBPiSwitch", {"batch_size": 64}, 200),
        ("FBPiSwitch", LEARNED, 500),
        ("Router", SMALL | {"n_features": 2, "gamma": 0.8, "policies": [lambda _: LEFT, lambda _: RIGHT]}, 400),
    ],
    ids=["SR", "SF", "FB cells", "FB learned", "FBPiSwitch cells", "FBPiSwitch learned", "Router"],
)
def test_goals_in_a_corridor(name, settings, updates):
    def reaches_all(updates, **changes):
        model = built(name, corridor(), settings | changes).learn_offline(
            Dataset.collect(corridor(), 3000, seed=0), updates
        )
        if name == "Router":  # its two policies can only go to the ends
            return all(heads_for(model.set_task(reward=lambda cells, end=end: cells == end), end) for end in (0, 6))
        return all(heads_for(model.set_task(goal=goal), goal) for goal in GOALS)

    assert reaches_all(updates) and not reaches_all(8, learning_rate=0)


@pytest.mark.parametrize(("name", "updates"), [("ChainSwitch", 200), ("FBPiSwitch", 600)])
def test_steering_to_goals_in_a_room(name, updates):
    def largest_gap(updates, **settings):
        env = Plane(ROOM)
        model = built(name, env, settings | {"batch_size": 128}).learn_offline(wandering(env, 4000), updates)
        ends = [(drive(model.set_task(goal=goal), env, (2, 2), 50)[-1], goal) for goal in ([1, 1], [3, 1], [2, 3])]
        return max(np.linalg.norm(end - goal) for end, goal in ends)

    assert largest_gap(updates) < 0.3 < largest_gap(8, learning_rate=0)


class Dial(gym.Env):
    """It pays for an action near the observation, which is drawn afresh at each step."""

    observation_space = action_space = gym.spaces.Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.shown = np.float32(self.np_random.uniform(-0.8, 0.8, 1))
        return self.shown, {}

    def step(self, action):
        reward = -abs(float(action[0] - self.shown[0]))
        return self.reset()[0], reward, False, False, {}


def test_sf_learns_an_envs_own_reward_online_with_box_actions():
    def error(steps, **settings):
        model = built(
            "SF", gym.wrappers.TimeLimit(Dial(), 20), SMALL | {"gamma": 0.5, "learning_starts": 100} | settings
        )
        shown = np.linspace(-0.7, 0.7, 9, dtype=np.float32)[:, None]
        return np.abs(model.learn(steps).predict(shown, deterministic=True)[0] - shown).mean()

    assert error(900) < 0.15 < error(110, learning_rate=0)


@pytest.mark.parametrize(("name", "settings"), [("SR", {}), ("SF", SMALL | {"gamma": 0.8, "learning_starts": 100})])
def test_an_envs_own_reward_online_with_discrete_actions(name, settings):
    env = corridor(rewards={(0, 3): 1})
    assert heads_for(built(name, env, settings).learn(1200), 3)
