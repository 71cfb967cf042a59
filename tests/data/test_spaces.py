"""The spaces that a dataset implies."""

import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete

from sr_agents import Dataset
from sr_agents.data.codec import ActionCodec, ObservationCodec
from sr_agents.data.spaces import spaces_of


def unbounded(*shape):
    return Box(-np.inf, np.inf, shape)


def fitting_spaces(data):
    observation_space, action_space = spaces_of(data)
    assert len(data.fitted_to(ObservationCodec(observation_space), ActionCodec(action_space))) == len(data)
    return observation_space, action_space


def logged(observations=(0.0, 1.0, 2.0), actions=(0, 1, 0)):
    return Dataset.from_arrays(observations=observations, actions=actions, timeouts=[0, 0, 1])


@pytest.mark.parametrize(
    ("observations", "space"),
    [
        (np.ones((3, 2)), unbounded(2)),
        (np.ones((3, 2), int), unbounded(2)),
        ([0.5, 1.5, 2.5], unbounded(1)),
        ([1, 2, 6], Discrete(7)),
        (np.uint8([1, 2, 255]), Discrete(256)),
        (np.ones((3, 8, 8, 3), np.uint8), Box(0, 255, (8, 8, 3), np.uint8)),
        (
            {"cell": [0, 3, 1], "place": np.ones((3, 2)), "speed": np.ones(3)},
            Dict(cell=Discrete(4), place=unbounded(2), speed=unbounded()),
        ),
    ],
)
def test_observation_spaces(observations, space):
    assert fitting_spaces(logged(observations))[0] == space


@pytest.mark.parametrize(
    ("actions", "space"),
    [
        ([1, 3, 0], Discrete(4)),
        ([-1, 1, 0], Discrete(3, start=-1)),
        ([True, False, True], Discrete(2)),
        ([0.5, -2.0, 0.0], Box(-2, 0.5, (1,))),
        ([[1, 5], [3, 4], [2, 4]], Box(np.float32([1, 4]), np.float32([3, 5]))),
    ],
)
def test_action_spaces(actions, space):
    assert fitting_spaces(logged(actions=actions))[1] == space


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("constant", [0.0, 0.1, -3e7])
def test_a_constant_action_entry_stays_constant(constant):
    data = logged(actions=[[constant, 0], [constant, 4], [constant, 2]])
    codec = ActionCodec(fitting_spaces(data)[1])
    assert codec.encode(data.actions).tolist() == [[0, -1], [0, 1]]
    np.testing.assert_array_equal(codec.decode(np.float32([[0.7, 0]])), np.float32([[constant, 2]]))


def test_collected_indices_are_discrete():
    assert fitting_spaces(Dataset.collect("CartPole-v1", 50, seed=0)) == (unbounded(4), Discrete(2))


def test_integer_columns_give_boxes():
    data = Dataset.from_columns({"x": [0, 1, 2], "u": [-1, 2, 0]}, "x", "u")
    assert fitting_spaces(data) == (unbounded(1), Box(-1, 2, (1,)))
