import runpy
from pathlib import Path

import numpy as np
import pytest


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    examples = Path(__file__).parents[1] / "examples"
    return lambda name, **arguments: runpy.run_path(str(examples / f"{name}.py"))["main"](**arguments)


def test_the_sr_follows_a_moved_reward_and_q_learning_relearns(run):
    for ours, stale, steps in run("move_the_reward"):
        assert ours == pytest.approx(1) and stale < 0.5 and steps > 100


def test_eigenoptions_find_the_goal_sooner(run, tmp_path):
    for steps in run("eigenoption_exploration", n_seeds=3).values():
        assert np.median(steps["eigenoptions"]) < np.median(steps["primitive actions"])
    assert len(list(tmp_path.glob("*.png"))) == 4


def test_place_and_grid_fields_are_drawn_for_three_rooms(run, tmp_path):
    run("place_and_grid_fields")
    assert len(list(tmp_path.glob("*.png"))) == 6


def test_every_learner_approaches_the_exact_sr(run):
    errors = np.array([line.get_ydata() for line in run("td_convergence", n_steps=6000).axes[0].lines])
    assert errors.shape == (3, 15) and (errors[:, -1] < errors[:, 0] / 2).all()


def test_revaluation_shows_the_classic_pattern(run):
    assert {change: list(adapted.values()) for change, adapted in run("revaluation").items()} == {
        "reward": [False, True, True],
        "policy": [False, False, True],
        "transition": [False, False, True],
    }


def test_the_switching_theorem_agrees_with_simulation(run):
    advantage, predicted, simulated = np.array(run("switching_theorem", n_episodes=60)).T
    np.testing.assert_allclose(simulated, predicted, atol=0.7)
    assert advantage[0] == pytest.approx(0) and advantage[-1] > 5


def test_replanning_calls_the_planner_less_than_restarting(run):
    _, restarting, replanning = np.array(run("replan_from_logs", n_trials=20)).T
    assert (replanning < restarting / 2).all() and replanning[-1] < replanning[0]
