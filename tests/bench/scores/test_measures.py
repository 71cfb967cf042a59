"""The scores and measurements of the `tabular`, `data` and `paper` suites, on tiny inputs."""

from types import SimpleNamespace
from unittest.mock import patch

import gymnasium as gym
import numpy as np
import pytest

from sr_agents import Dataset, FBPiSwitch
from sr_agents.agents.parts.following import steer
from sr_agents.bench import data_quality, tabular
from sr_agents.bench.config.schema import AgentSpec, EnvSpec
from sr_agents.bench.running.warming import compile_kernels
from sr_agents.bench.scores.episodes import official_goals_as_rewards


@pytest.fixture
def tiny(monkeypatch):
    sides = dict.fromkeys(("MAZE_SIDE", "LOOPED_SIDE", "LARGE_MAZE_SIDE", "LARGE_ROOM_SIDE"), 7)
    for name, value in (sides | {"WALK_STEPS": 2000, "SR_STEPS": 50, "DQN_STEPS": 50}).items():
        monkeypatch.setattr(tabular, name, value)


def test_sr_is_optimal_after_a_covering_walk_with_no_slip(tiny):
    rows = tabular.new_tasks(0)
    assert rows["Maze"]["States"] == 7**2 + 7**2 - 1, "the junctions, and a tree of passages between them"
    assert [row["Worst task, % of optimal"] for row in rows.values()][:3] == pytest.approx([100] * 3)


@pytest.mark.parametrize("measure", [tabular.matrix_error, tabular.online_speed, tabular.many_states])
def test_the_other_tabular_measurements_give_a_table(measure, tiny):
    values = np.array([list(row.values()) for row in measure(0).values()])
    assert values.size and np.isfinite(values).all() and (values > 0).all()


def test_a_toy_text_policy_is_scored_by_how_far_it_misses_a_negative_optimum():
    def score(rows_up):
        policy = np.ones((4, 12), int)  # right
        policy[4 - rows_up :, 0], policy[:, -1] = 0, 2  # up from the start, and down to the goal
        model = SimpleNamespace(predict=lambda *_, **__: (policy.ravel(), None))
        return tabular.toy_text_value(model, gym.make("CliffWalking"), 1, 0)["Value, % of optimal"]

    # The best way takes 13 steps, one row higher takes 15, and the lowest row is the cliff.
    assert [score(1), score(2), score(0)] == pytest.approx([100, 100 * (2 - (1 - 0.99**15) / (1 - 0.99**13)), 0])


def test_data_quality_of_a_stalled_and_a_walking_episode():
    maze = gym.make("SR/pointmaze-medium-v0").unwrapped
    episodes = np.zeros((2, 201, 2))
    episodes[1, :, 0] = np.linspace(0, 4, 201)  # from the centre of one cell to the next one's
    assert data_quality.quality(episodes, maze, can_fall=False) == pytest.approx(
        {
            "Units a step": 0.01,
            "Cells visited, %": 100 * 2 / 26,
            "Rarest cell, % of an even share": 0,
            "Episodes that stall, %": 50,
        }
    )


def test_each_official_goal_is_given_once_as_a_reward_that_pays_there_alone():
    env_id, paid = "SR/pointmaze-medium-v0", []
    model = FBPiSwitch("MlpPolicy", env_id, seed=0).learn_offline(Dataset.collect(env_id, 50, seed=0), 1)
    maze = gym.make(env_id).unwrapped
    centres = np.array([maze.observation_of(task["goal_ij"]) for task in maze.bare.task_infos])
    around = np.mgrid[-1:1.1:0.5, -1:1.1:0.5].reshape(2, -1).T  # a goal lies up to 1 from its cell's centre

    def set_task(reward):
        paid.append([bool(reward(centre + around).any()) for centre in centres])

    with (
        patch.object(FBPiSwitch, "set_task", staticmethod(set_task)),
        patch.object(FBPiSwitch, "predict", return_value=(np.zeros((1, 2)), None)),
    ):
        assert official_goals_as_rewards(model, EnvSpec(id=env_id), 1, 0) == {"Official goals as rewards, %": 0}
    assert paid == (centres[:, None] == centres).all(2).tolist()


def test_chain_switchs_kernel_runs_before_an_online_runs_clock_starts():
    with patch("sr_agents.agents.parts.following.steer", wraps=steer) as kernel:
        compile_kernels(AgentSpec.model_validate("ChainSwitch"), online=True)
    assert kernel.called
