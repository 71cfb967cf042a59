"""The one n-step sampler and the one goal sampler, against calculations on paper."""

import numpy as np
import pytest
import torch
from gymnasium import spaces

from sr_agents import Dataset
from sr_agents.data.batches import Sampler, mix_goals
from sr_agents.data.codec import ActionCodec


@pytest.fixture
def sampler():
    """Two episodes: 0 to 3, which terminates, and 4 to 6, which is cut off."""
    ends = {"terminals": [0, 0, 1, 0, 0], "timeouts": [0, 0, 0, 0, 1]}
    steps = {"observations": [0, 1, 2, 4, 5], "next_observations": [1, 2, 3, 5, 6], "rewards": [1, 2, 4, 8, 16]}
    data = Dataset.from_arrays(actions=[0] * 5, **steps, **ends)
    sampler = Sampler(data, ActionCodec(spaces.Discrete(1)), torch.Generator().manual_seed(0))
    sampler.indices(1)
    return sampler


def rows_of(batch):
    return torch.stack([batch.observations, batch.rewards, batch.next_observations, batch.discounts], 1).tolist()


def test_returns_of_several_steps_stop_at_the_end_of_an_episode(sampler):
    batch = sampler.transitions(torch.arange(5), gamma=0.5, n_steps=2)
    assert rows_of(batch) == [[0, 2, 2, 0.25], [1, 4, 3, 0], [2, 4, 3, 0], [4, 16, 6, 0.25], [5, 16, 6, 0.5]]
    assert batch.steps.tolist() == [2, 2, 1, 2, 1]


def test_each_row_may_stop_sooner(sampler):
    batch = sampler.transitions(torch.zeros(3, dtype=int), gamma=0.5, n_steps=9, until=torch.tensor([1, 2, 7]))
    assert rows_of(batch) == [[0, 1, 1, 0.5], [0, 2, 2, 0.25], [0, 3, 3, 0]]


def test_the_first_reward_counts_although_it_comes_late():
    data = Dataset()
    sampler = Sampler(data, ActionCodec(spaces.Discrete(1)), torch.Generator())
    for state, reward in enumerate([0.0, 0.0, 8.0]):
        data.append(*(np.array([each]) for each in (state, 0, reward, state + 1, False, False)))
        assert sampler.transitions(0 * sampler.indices(1), gamma=0.5, n_steps=3).rewards == reward / 4


@pytest.mark.parametrize(("mean", "chances"), [(None, [1 / 3, 1 / 3, 1 / 3]), (2, [1 / 2, 1 / 4, 1 / 4])])
def test_goals_lie_later_in_the_same_episode(sampler, mean, chances):
    goals = sampler.goals(torch.zeros(20_000, dtype=int), mean)
    np.testing.assert_allclose(goals.bincount() / len(goals), [0, *chances], atol=0.01)


def test_a_mixture_has_futures_then_own_states_then_others():
    assert mix_goals(torch.tensor([10, 11]), torch.arange(6), 1 / 3).tolist() == [10, 11, 2, 3, 3, 4]
