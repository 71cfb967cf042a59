"""The ant's walker, against SB3, SciPy's rotations and OGBench's ant."""

import runpy
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from ogbench.locomaze.ant import AntEnv
from scipy.spatial.transform import Rotation

from sr_agents.envs.driver import MazeDriver
from sr_agents.envs.ogbench_core import make_bare
from sr_agents.envs.walker import Walker, shipped_weights, uprightness, walker_inputs

EXAMPLE = Path(__file__).parents[2] / "examples" / "train_ant_walker.py"


def random_states(count=8):
    rng = np.random.default_rng(0)
    states, angles = rng.normal(size=(count, 29)), rng.uniform(0, 2 * np.pi, count)
    states[:, 3:7] /= np.linalg.norm(states[:, 3:7], axis=1, keepdims=True)
    return states, np.column_stack([np.cos(angles), np.sin(angles)])


def orientations(states):
    return Rotation.from_quat(states[:, [4, 5, 6, 3]])


def test_inputs_ignore_position_and_heading():
    states, directions = random_states()
    turn = Rotation.from_rotvec([0, 0, 2.0])
    moved = states.copy()
    moved[:, :2] += 7
    moved[:, [4, 5, 6, 3]] = (turn * orientations(states)).as_quat()
    moved[:, 15:18] = turn.apply(states[:, 15:18])
    turned = directions @ turn.as_matrix()[:2, :2].T
    np.testing.assert_allclose(walker_inputs(moved, turned), walker_inputs(states, directions), atol=1e-12)


def test_uprightness_is_the_height_of_the_up_axis():
    states, _ = random_states()
    np.testing.assert_allclose(uprightness(states), orientations(states).apply([0, 0, 1])[:, 2])


def test_the_example_exports_what_sb3_predicts(tmp_path):
    model = runpy.run_path(str(EXAMPLE))["train"](tmp_path / "walker.safetensors", tiny=True)
    assert model._n_updates > 0
    assert all(model.env.get_attr("steadying"))
    walker = Walker(tmp_path / "walker.safetensors")
    states, directions = random_states()
    expected, _ = model.predict(walker_inputs(states, directions), deterministic=True)
    np.testing.assert_allclose(walker(states, directions), expected, atol=1e-5)
    np.testing.assert_allclose(walker(states[0], directions[0]), expected[0], atol=1e-5)


@pytest.mark.parametrize("direction", [(1, 0), (0, 1), (-1, 0), (0.6, -0.8)])
def test_the_shipped_walker_follows_a_direction(direction):
    walker, direction = Walker(), np.array(direction, dtype=float)
    with closing(AntEnv()) as ant:
        state, _ = ant.reset(seed=0)
        for _ in range(100):
            state, *_ = ant.step(walker(state, direction))
    assert state[:2] @ direction > max(8, 0.95 * np.linalg.norm(state[:2]))
    assert uprightness(state) > 0.8


def test_the_driver_walks_the_ant_round_corners_and_stays():
    with closing(make_bare("antmaze-medium-v0")) as maze:
        driver = MazeDriver(maze)
        path = np.array([maze.step(driver.act(maze.get_ob(), (4, 2)))[0] for _ in range(300)])
        assert np.linalg.norm(path[-50:, :2] - maze.ij_to_xy((4, 2)), axis=1).max() < 0.5


def test_the_walker_is_small_and_needs_no_torch():
    assert shipped_weights().stat().st_size < 1_000_000
    code = "import sys; from sr_agents.envs.walker import Walker; Walker(); sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
