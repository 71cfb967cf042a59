"""Goal spaces, against values worked out by hand."""

import numpy as np
import pytest
from gymnasium import spaces
from room import Room, goal_view

from sr_agents import Dataset
from sr_agents.data.codec import ObservationCodec
from sr_agents.data.goals import GoalSpace, tolerance_for

BOX = ObservationCodec(spaces.Box(-9, 9, (3,)))
STATES = np.float32([[1, 2, 3], [4, 5, 6]])


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ([2, 0], [[3, 1], [6, 4]]),
        (-1, [[3], [6]]),
        (slice(2), [[1, 2], [4, 5]]),
        (lambda o: o[:, 0] * o[:, 1], [[2], [20]]),
    ],
)
def test_what_states_achieve(given, expected):
    space = GoalSpace(BOX, given)
    assert space(STATES).tolist() == space.encode(STATES).tolist() == space.encode(expected).tolist() == expected
    assert space.encode(STATES[0]).tolist() == space.encode(expected[0]).tolist() == expected[:1]


@pytest.mark.parametrize(
    ("given", "goal", "message"),
    [
        ([0, 1], [1, 2, 3, 4], "has size 2"),
        ([0, 1], 1.0, "has size 2"),
        ([0, 1], [1, np.nan], "NaN"),
        ([0, 1], "home", "2 numbers"),
        ([0, 3], [1, 2], "entry 3, but an observation has size 3"),
        ([0.5], [1], "list of entries"),
        ("place", [1], "no Dict"),
        (lambda o: o[0] + o[1], [1], "a row for each"),
    ],
)
def test_refusals(given, goal, message):
    with pytest.raises(ValueError, match=message):
        GoalSpace(BOX, given).encode(goal)


def test_the_default_tolerance():
    rng = np.random.default_rng(0)
    assert tolerance_for(rng.normal(0, [3, 4], (9000, 2)).astype(np.float32)) == pytest.approx(0.5, rel=0.03)
    assert tolerance_for(rng.choice(np.float32([0.1, 0.2, 0.7]), (9000, 1))) < 1e-3
    resting = rng.normal(0, [3, 4], (300, 2)).astype(np.float32).repeat(30, 0)
    assert tolerance_for(resting) == pytest.approx(0.5, rel=0.1)


def test_a_dataset_keeps_an_achieved_goal_unless_it_is_a_copy():
    assert Dataset.collect(Room(goal_view), 9, seed=0).states.shape == (10, 2)
    room = Room(lambda place: goal_view(place) | {"achieved_goal": place / 10}, pay=lambda place: 1)
    data = Dataset.collect(room, 9, seed=0)
    assert data.states.dtype.names == ("achieved_goal", "observation") and not data.rewards.any()
    np.testing.assert_allclose(10 * data.states["achieved_goal"], data.states["observation"], rtol=1e-6)
