"""A cell that overlaps a thin wall."""

import numpy as np

from sr_agents import Dataset
from sr_agents.data.summary.motion import Motion


def test_a_sliver_behind_a_wall_stays_with_the_cell_that_it_is_entered_from():
    left, right = np.r_[0:10.1:0.5, 9.5:0:-0.5], np.tile(np.r_[13:20:0.5, 20:13:-0.5], 5)
    places = np.r_[left, right][:, None]
    ends = np.isin(np.arange(len(places)), [len(left) - 1, len(places) - 1])
    data = Dataset.from_arrays(observations=places, actions=np.zeros_like(places), timeouts=ends)
    cell = (data.states[:, 0] > 9.6).astype(int)
    assert Motion(data, data.states).without_leaks(cell, 1.0).tolist() == (data.states[:, 0] > 11).tolist()
