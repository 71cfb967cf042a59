"""Datasets from the real Minari and the real SB3, against what the env was seen to do."""

import warnings

import gymnasium as gym
import minari
import numpy as np
import pytest
from minari.data_collector import EpisodeBuffer
from room import CORNER, Room, goal_view
from stable_baselines3 import DQN, SAC
from stable_baselines3.common.env_util import make_vec_env

from sr_agents import SF, Dataset


class Witness(gym.Wrapper):
    """Notes every step as (observation, action, reward, next observation, terminated, truncated)."""

    def __init__(self, env):
        super().__init__(env)
        self.steps = []

    def reset(self, **kwargs):
        self.observation, info = self.env.reset(**kwargs)
        return self.observation, info

    def step(self, action):
        result = self.env.step(action)
        self.steps.append((self.observation, action, result[1], result[0], *result[2:4]))
        self.observation = result[0]
        return result


def assert_holds(data, steps):
    columns = (data.observations, data.actions, data.rewards, data.next_observations, data.terminated)
    for ours, seen in zip(columns, zip(*steps, strict=True), strict=False):
        np.testing.assert_allclose(ours, np.array(seen), atol=1e-5)


@pytest.mark.parametrize("capacity", [1000, 70])
@pytest.mark.parametrize(("agent", "env_id"), [(DQN, "CartPole-v1"), (SAC, "Pendulum-v1"), (DQN, "FrozenLake-v1")])
def test_a_replay_buffer_gives_each_envs_latest_steps_in_the_envs_units(agent, env_id, capacity):
    env = make_vec_env(env_id, 2, seed=0, env_kwargs={"max_episode_steps": 15}, wrapper_class=Witness)
    model = agent("MlpPolicy", env, buffer_size=capacity, learning_starts=1000, seed=0).learn(160)
    data = Dataset.from_replay_buffer(model.replay_buffer)
    kept = [part.steps[-capacity // 2 :] for part in env.envs]
    assert_holds(data, kept[0] + kept[1])
    assert len(data.last) == sum(1 + sum(step[4] or step[5] for step in steps[:-1]) for steps in kept)


def test_a_replay_buffer_of_images_fits_an_agent_whose_images_are_channels_last():
    env = Witness(gym.make("SR/Open4x4-v0", obs_type="image"))
    model = DQN("CnnPolicy", env, buffer_size=50, learning_starts=1000, seed=0).learn(20)
    agent = SF("CnnPolicy", env, batch_size=4).learn_offline(Dataset.from_replay_buffer(model.replay_buffer), 1)
    assert_holds(agent.replay_buffer, env.steps)


def test_unusable_replay_buffers_are_refused():
    lean = {"optimize_memory_usage": True, "replay_buffer_kwargs": {"handle_timeout_termination": False}}
    for buffer, message in [
        (DQN("MlpPolicy", "CartPole-v1", buffer_size=9).replay_buffer, "is empty"),
        (DQN("MlpPolicy", "CartPole-v1", buffer_size=9, **lean).replay_buffer, "optimize_memory_usage"),
        ("buffer.pkl", "not str"),
    ]:
        with pytest.raises(ValueError, match=message):
            Dataset.from_replay_buffer(buffer)


@pytest.mark.filterwarnings("ignore::UserWarning:minari")
@pytest.mark.parametrize("env_id", ["CartPole-v1", "Pendulum-v1", "Blackjack-v1"])
def test_minari_episodes_of_t_plus_one_observations_give_t_transitions(env_id, tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    env, buffers = Witness(gym.make(env_id, max_episode_steps=15)), []
    env.action_space.seed(0)
    for seed in range(6):
        env.reset(seed=seed)
        first = len(env.steps)
        while not any(env.step(env.action_space.sample())[2:4]):
            pass
        before, actions, rewards, after, terminations, truncations = map(list, zip(*env.steps[first:], strict=True))
        states = np.array([before[0], *after])
        observations = tuple(states.T) if env_id == "Blackjack-v1" else states
        columns = {"actions": actions, "rewards": rewards, "terminations": terminations, "truncations": truncations}
        buffers.append(EpisodeBuffer(observations=observations, infos={}, **columns))
    stored = minari.create_dataset_from_buffers("test/random-v0", buffers, env=env_id)
    for source in (stored, "test/random-v0"):
        data = Dataset.from_minari(source)
        assert_holds(data, env.steps)
        assert len(data.last) == 6 and data.label == "Minari test/random-v0"
    with pytest.raises(ValueError, match="download=True"):
        Dataset.from_minari("test/absent-v0")


def test_a_goal_envs_failures_stay_terminal_and_its_successes_do_not():
    def at_goal(place):
        return np.linalg.norm(place - CORNER) < 1

    room = Room(goal_view, pay=at_goal, ends=lambda place: at_goal(place) or place[1] > 3.5)
    sac = SAC("MultiInputPolicy", room, learning_starts=2000, buffer_size=2000, seed=0).learn(1000)
    data = Dataset.from_replay_buffer(sac.replay_buffer)
    assert sac.replay_buffer.rewards.any() and data.terminated.any()
    assert data.terminated.tolist() == (data.next_observations[:, 1] > 3.5).tolist()


def test_a_buffer_that_does_not_mark_time_outs_must_be_told_what_its_ends_are():
    unmarked = {"handle_timeout_termination": False}
    sac = SAC("MlpPolicy", Room(), learning_starts=200, buffer_size=200, replay_buffer_kwargs=unmarked).learn(100)
    with pytest.raises(ValueError, match="handle_timeout_termination"):
        Dataset.from_replay_buffer(sac.replay_buffer)
    for meaning, n_terminations in [("timeout", 0), ("termination", 2)]:
        assert Dataset.from_replay_buffer(sac.replay_buffer, terminals_mean=meaning).terminated.sum() == n_terminations


def test_text_in_a_minari_observation_is_left_out(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    seen = {"heading": [2, 0, 1], "mission": ["north", "north", "south"]}
    episode = EpisodeBuffer(
        observations=seen, actions=[0, 1], rewards=[0, 1], terminations=[False, True], truncations=[False, False]
    )
    space = gym.spaces.Dict(heading=gym.spaces.Discrete(3), mission=gym.spaces.Text(5))
    with warnings.catch_warnings(action="ignore"):  # about missing metadata
        minari.create_dataset_from_buffers("t-v0", [episode], observation_space=space, action_space=space["heading"])
    with pytest.warns(UserWarning, match="'mission' is left out"):
        assert Dataset.from_minari("t-v0").next_observations["heading"].tolist() == [0, 1]


def test_successes_that_take_more_than_nearness_are_not_terminal():
    room = Room(goal_view, ends=lambda place: np.abs(place - CORNER).max() < 0.7)
    sac = SAC("MultiInputPolicy", room, learning_starts=4000, buffer_size=4000, seed=0).learn(3000)
    assert (sac.replay_buffer.dones > sac.replay_buffer.timeouts).sum() > 10
    assert not Dataset.from_replay_buffer(sac.replay_buffer).terminated.any()
