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


def test_a_bonus_that_moves_is_noticed_beside_a_cost_that_stays():
    def room(bonus_at):
        return Room(pay=lambda place: 10.0 * (np.abs(place - bonus_at).max() < 0.5) - place[0] / 4)

    model = build("ChainSwitch", room(1), train_freq=100).learn_offline(Dataset.collect(room(3), 10_000, seed=0), 100)
    with pytest.warns(UserWarning, match="earlier rewards are not this env's"):
        buffer = model.learn(2100).replay_buffer
    assert np.mean(buffer.rewards[np.abs(buffer.next_observations - 3).max(1) < 0.5] > 5) < 0.05


@pytest.mark.filterwarnings("ignore:.*(another env|smaller than the data)")
@every_deep_agent
def test_a_loaded_model_drops_the_rewards_of_its_old_env(name, tmp_path):
    model = build(name, corridor(0)).learn_offline(Dataset.collect(corridor(0), 2000, seed=0), 4)
    model.save(tmp_path / "model")
    with pytest.warns(UserWarning, match="saved model's rewards are not this env's"):
        samples = type(model).load(tmp_path / "model", corridor(4)).learn(600).samples
    np.testing.assert_array_equal(samples.rewards, (samples.observations == 4) & (samples.weights > 0))
