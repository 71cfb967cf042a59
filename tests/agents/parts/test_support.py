"""Goals that the data lacks or cannot reach, for the agents that check them against their samples."""

import gymnasium as gym
import numpy as np
import pytest
from plane import Plane, wandering
from small_agents import build

from sr_agents import Dataset

CHECKED = pytest.mark.parametrize("name", ["SF", "FB"])
pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def actions(model, states):
    return model.predict(states, deterministic=True)[0]


@CHECKED
def test_from_another_room_the_agent_heads_for_its_nearest_state(name):
    env = gym.make("SR/GridWorld-v0", layout="....#....", obs_type="coords", max_episode_steps=20)
    model = build(name, env, **{"representation": "learned"} if name == "FB" else {})
    model.learn_offline(Dataset.collect(env, 1000, seed=0), 30)
    left, right = np.float32([[0, 0], [0, 1], [0, 2], [0, 3]]), np.float32([[0, 5], [0, 6], [0, 7], [0, 8]])
    with pytest.warns(UserWarning, match="From 50% of the states"):
        to_the_wall = actions(model.set_task(goal=[0, 3]), left)
        to_the_end = actions(model, {"observation": right, "desired_goal": [0, 8]})
        np.testing.assert_array_equal(actions(model.set_task(goal=[0, 8]), left), to_the_wall)
    np.testing.assert_array_equal(actions(model, right), to_the_end)


@CHECKED
def test_continuous_rooms_walls_and_far_goals(name):
    env = Plane(["#########", "#..###..#", "#..###..#", "#########"])
    model = build(name, env).learn_offline(wandering(env, 10_000), 10)
    with pytest.warns(UserWarning, match="no way to reach the goal"):
        model.set_task(goal=[1, 1])
    with pytest.warns(UserWarning, match="outside everything"):
        model.set_task(goal=[1.5, 4])
    states = model.samples.observations
    nearest = states[np.linalg.norm((states - [9, -9]) / states.std(0), axis=1).argmin()]
    with pytest.warns(UserWarning, match="outside everything"):
        model.set_task(goal=[9, -9])
    expected = actions(model, {"observation": states[:20], "desired_goal": nearest})
    np.testing.assert_allclose(actions(model, states[:20]), expected, atol=1e-5)
