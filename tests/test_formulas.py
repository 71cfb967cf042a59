import subprocess
import sys

import numpy as np
import pytest
import torch

from sr_agents.formulas import reach_discount, switching_advantage, switching_measure

both_libraries = pytest.mark.parametrize("array", [np.array, torch.tensor])

# On paper, with γ = 1/2 on the chain 0 → 1 → 2 and subgoal 1: π_w stops in 1, and π goes on to 2 and stops there.


@both_libraries
def test_reach_discount_is_the_ratio_kept_within_0_and_1(array):
    reach = reach_discount(array([1.0, 3.0, -1.0, 0.0]), array([2.0, 2.0, 2.0, 0.0]))
    assert reach.tolist() == [0.5, 1.0, 0.0, 0.0]


@both_libraries
def test_switching_measure_on_a_chain(array):
    measure = switching_measure(
        seeking_from_state=array([[1.0, 1.0, 0.0]]),
        seeking_from_subgoal=array([[0.0, 2.0, 0.0]]),
        task_from_subgoal=array([[0.0, 1.0, 1.0]]),
        reach=array([0.5]),
    )
    assert measure.tolist() == [[1.0, 0.5, 0.5]]


@both_libraries
@pytest.mark.parametrize(("proxy", "expected"), [(False, 2.5), (True, 3.5)])
def test_switching_advantage_on_a_chain(array, proxy, expected):
    # The rewards are (0, 1, 4), and π never leaves state 0.
    advantage = switching_advantage(
        seeking_from_state=array([1.0]),
        seeking_from_subgoal=array([2.0]),
        task_from_state=array([0.0]),
        task_from_subgoal=array([5.0]),
        reach=array([0.5]),
        proxy=proxy,
    )
    assert advantage.tolist() == [expected]


def test_a_column_does_not_broadcast_against_a_row():
    row = np.ones(3)
    with pytest.raises(AssertionError):
        switching_advantage(
            seeking_from_state=row[:, None],
            seeking_from_subgoal=row,
            task_from_state=row,
            task_from_subgoal=row,
            reach=row,
        )


def test_formulas_do_not_import_torch():
    code = "import sys, sr_agents.formulas; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
