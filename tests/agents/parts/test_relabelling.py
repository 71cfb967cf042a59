"""Rewards that another env paid."""

import gymnasium as gym
import numpy as np
import pytest
from room import Room
from small_agents import build, every_deep_agent

from sr_agents import Dataset

pytestmark = pytest.mark.filterwarnings("error:.*earlier rewards")


def corridor(paying):
    return gym.make("SR/GridWorld-v0", layout=".....", rewards={(0, paying): 1}, max_episode_steps=10)


@every_deep_agent
def test_a_reward_that_has_moved_is_replaced_in_the_buffer_and_not_in_the_dataset(name):
    data = Dataset.collect(corridor(0), 1000, seed=0)
    with pytest.warns(UserWarning, match="earlier rewards are not this env's"):
        buffer = build(name, corridor(4)).learn_offline(data, 4).learn(520).replay_buffer
    np.testing.assert_allclose(buffer.rewards, buffer.next_observations == 4, atol=0.01)
    np.testing.assert_array_equal(data.rewards, data.next_observations == 0)


def test_a_continuous_reward_is_replaced_by_a_close_estimate():
    model = build("SF", Room(pay=lambda place: place[0]), train_freq=100).learn(1500)
    model.set_env(Room(pay=lambda place: -place[1]))
    with pytest.warns(UserWarning, match="earlier rewards are not this env's"):
        buffer = model.learn(1100).replay_buffer
    assert np.abs(buffer.rewards + buffer.next_observations[:, 1])[:1500].mean() < 0.3


@pytest.mark.parametrize("env", ["Pendulum-v1", "CartPole-v1", "FrozenLake-v1", "Taxi", "noisy"])
def test_the_same_envs_rewards_are_left_alone(env):
    rng = np.random.default_rng(0)
    env = Room(pay=lambda place: place[0] + rng.normal()) if env == "noisy" else gym.make(env)
    data = Dataset.collect(env, 1500, seed=0)
    buffer = build("SF", env, train_freq=100).learn_offline(data, 4).learn(1100).replay_buffer
    np.testing.assert_array_equal(buffer.rewards[:1500], data.rewards)
