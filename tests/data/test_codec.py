"""Observations of any type, width and scale."""

import gymnasium as gym
import numpy as np
import pytest
from room import CORNER, Room, last_place
from small_agents import build, every_deep_agent
from stable_baselines3.common.torch_layers import CombinedExtractor

from sr_agents import ChainSwitch, Dataset
from sr_agents.data.codec import ObservationCodec


@pytest.mark.parametrize("value", [256, -1, 300.0])
def test_a_number_that_uint8_would_wrap_is_refused(value):
    with pytest.raises(ValueError, match="from 0 to 255"):
        ObservationCodec(gym.spaces.Box(0, 255, (1,), np.uint8)).encode([value])


def test_pixels_from_0_to_1_are_refused():
    with pytest.raises(ValueError, match="pixels from 0 to 1"):
        ObservationCodec(gym.spaces.Box(0, 255, (36, 36, 3), np.uint8)).encode(np.full((36, 36, 3), 0.5))


@pytest.mark.parametrize(("n_noise", "unit"), [(300, 1.0), (0, 1e22), (0, 1e-24)])
def test_a_goal_is_reached_at_any_width_and_scale(n_noise, unit):
    rng = np.random.default_rng(0)
    room = Room(lambda place: np.r_[place * unit, rng.normal(size=n_noise)].astype(np.float32))
    model = ChainSwitch("MlpPolicy", room, seed=0).learn_offline(Dataset.collect(room, 10_000, seed=0), 200)
    assert np.linalg.norm(last_place(model.set_task(goal=room.view(CORNER)), room) - CORNER) < 0.5


@every_deep_agent
def test_sb3s_extractor_gets_one_number_for_each_flag(name):
    space = gym.spaces.Dict(flags=gym.spaces.MultiBinary(2))
    env = gym.wrappers.TransformObservation(Room(), lambda place: {"flags": np.int8(place > 2)}, space)
    networks = {"net_arch": [16], "features_extractor_class": CombinedExtractor}
    assert build(name, env, "MultiInputPolicy", policy_kwargs=networks).learn(80)._n_updates > 0
