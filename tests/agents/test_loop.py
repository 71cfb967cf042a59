"""What `learn` does with the data and the runs that came before it."""

import io

import gymnasium as gym
import numpy as np
import pytest
from room import Room
from small_agents import build, every_agent, every_deep_agent, grid, same_weights

from sr_agents import SR, Dataset


@every_agent
def test_offline_rows_stay_however_small_the_buffer(name):
    data = Dataset.collect(grid(), 500, seed=0)
    model = build(name, buffer_size=64).learn_offline(data, 4).learn(150)
    model.save_replay_buffer(file := io.BytesIO())
    model.load_replay_buffer(file)
    buffer = model.learn(150).replay_buffer
    assert 500 < len(buffer) <= 564 and len(data) == 500
    for column in ("observations", "actions", "rewards", "next_observations"):
        np.testing.assert_array_equal(getattr(buffer, column)[:500], getattr(data, column))


@every_deep_agent
def test_runs_shorter_than_an_episode_add_up_to_a_long_one(name):
    unbroken, broken = build(name).learn(147), build(name)
    for _ in range(21):
        broken.learn(7, reset_num_timesteps=False)
    assert broken._n_updates == unbroken._n_updates > 0
    assert len(broken.replay_buffer.last) == len(unbroken.replay_buffer.last) == 8


@every_deep_agent
def test_a_loaded_model_does_not_spend_a_short_run_on_another_warm_up(name):
    model = build(name, learning_starts=200).learn(200)
    model.save(file := io.BytesIO())
    loaded = type(model).load(file, grid()).learn(160, reset_num_timesteps=False)
    assert loaded._n_updates >= model._n_updates + 12 and not same_weights(model, loaded)


def test_an_env_that_was_used_in_between_is_reset():
    env = gym.make("SR/GridWorld-v0", layout="S" + "." * 20)
    model = SR("MlpPolicy", env, seed=0).learn(5)
    env.reset(options={"start": (0, 20)})
    data = model.learn(5, reset_num_timesteps=False).replay_buffer
    assert np.abs(data.next_observations - data.observations).max() <= 1


@every_agent
def test_another_map_gets_a_warning(name):
    model = build(name, gym.make("SR/GridWorld-v0", layout="..\n#.")).learn(60)
    with pytest.warns(UserWarning, match="differ in layout"):
        model.set_env(gym.make("SR/GridWorld-v0", layout="..\n.#"))


@every_deep_agent
def test_the_exploration_rate_follows_its_schedule(name):
    rates = []
    model = build(name, exploration_initial_eps=0.9, exploration_final_eps=0.1, exploration_fraction=0.5)
    model.learn(40, lambda *_: rates.append(model.exploration_rate) or True)
    assert [rates[9], rates[-1]] == pytest.approx([0.5, 0.1])


def test_an_env_given_by_its_id_renders_to_an_array():
    assert SR("MlpPolicy", "SR/Open4x4-v0").learn(1).get_env().render().shape[2] == 3


def test_short_runs_finish_the_episodes_of_an_env_with_a_limit_of_its_own():
    model = build("ChainSwitch", Room())
    for _ in range(12):
        model.learn(7, reset_num_timesteps=False)
    assert model._episode_num == 2


def test_a_dataset_that_is_loaded_as_the_buffer_stays_whole(tmp_path):
    Dataset.collect(grid(), 90, seed=0).save(tmp_path / "data")
    model = SR("MlpPolicy", grid(), buffer_size=100)
    model.load_replay_buffer(tmp_path / "data")
    assert len(model.learn(100).replay_buffer) == 190
