"""Each stored transition is one that the env made."""

import numpy as np
import pytest
from gymnasium.spaces import Box
from gymnasium.wrappers import NormalizeObservation, NormalizeReward, TransformObservation
from room import Room, moved
from small_agents import build
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import SubprocVecEnv, VecFrameStack, VecNormalize

from sr_agents import Dataset


def reusing(wrap=lambda array: array):
    array = np.zeros(2, np.float32)
    return Room(lambda place: wrap(np.positive(place, out=array)))


ENVS = {
    "spoils its action": lambda: Room(spoils_action=True),
    "spoils its action, vectorised": lambda: make_vec_env(lambda: Room(spoils_action=True), 2),
    "reuses its array": reusing,
    "reuses its array, vectorised": lambda: make_vec_env(reusing, 2),
    "reuses an array in a Dict": lambda: reusing(lambda array: {"place": array}),
    "clipped": lambda: VecNormalize(make_vec_env(Room, 2), clip_obs=0.3),
    "stacked, then normalised": lambda: VecNormalize(VecFrameStack(make_vec_env(Room), 3), clip_obs=0.3),
}
WAYS = {
    "learn": lambda env: build("SF", env, learning_starts=1000).learn(200).replay_buffer,
    "collect": lambda env: Dataset.collect(env, 200, seed=0),
}


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("kind", ENVS)
def test_transitions_follow_the_envs_rule(kind, way):
    data = WAYS[way](ENVS[kind]())
    before, after = (o["place"] if o.dtype.names else o[:, -2:] for o in (data.observations, data.next_observations))
    assert len(data) == 200 and np.abs(data.actions).mean() > 0.2 and not data.terminated.any()
    np.testing.assert_allclose(after, moved(before, data.actions), atol=1e-4)


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("outer", [lambda env: VecFrameStack(env, 2), VecNormalize])
def test_a_normaliser_under_another_wrapper_is_refused(outer, way):
    with pytest.raises(ValueError, match="make VecNormalize the outermost"):
        WAYS[way](outer(VecNormalize(make_vec_env(Room))))


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_an_array_that_is_reused_in_another_process_is_noticed():
    env = SubprocVecEnv([reusing], start_method="fork")
    with pytest.warns(UserWarning, match="reuses the same array"):
        Dataset.collect(env, 200, seed=0)
    env.close()


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("wrapper", [NormalizeObservation, NormalizeReward])
def test_gymnasiums_normalisers_are_refused_until_they_are_frozen(wrapper, way):
    env = wrapper(Room())
    with pytest.raises(ValueError, match="change their units"):
        WAYS[way](env)
    env.update_running_mean = False
    assert len(WAYS[way](env)) == 200


@pytest.mark.parametrize("way", WAYS)
def test_observations_that_float32_blurs_get_a_warning(way):
    env = TransformObservation(Room(), lambda place: place.astype(float) + 2e9, Box(0, np.inf, (2,), np.float64))
    with pytest.warns(UserWarning, match="varies too little"):
        WAYS[way](env)
