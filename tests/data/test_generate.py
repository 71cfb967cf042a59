"""Generated data, against OGBench's own envs, oracle and loader."""

import subprocess
import sys
from contextlib import closing

import gymnasium as gym
import numpy as np
import ogbench
import pytest

from sr_agents import Dataset
from sr_agents.data import generate
from sr_agents.data.generate import generated_file
from sr_agents.data.sources.maze_recipe import BODIES, Recipe, goal_cells, start_states
from sr_agents.data.sources.ogbench_names import GENERATED_NAMES
from sr_agents.envs.driver import MazeDriver
from sr_agents.envs.ogbench_core import make_bare

STITCH = "pointmaze-medium-stitch-v0"


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("SR_AGENTS_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def cells_of(observations):
    return np.round(observations[..., 1::-1] / 4 + 1)


def episodes_of(name, episodes, **kwargs):
    """Observations and actions, each (episodes, steps, size)."""
    with np.load(generated_file(name, episodes=episodes, **kwargs)) as file:
        return [file[key].reshape(episodes, -1, file[key].shape[1]) for key in ("observations", "actions")]


@pytest.mark.parametrize(("body", "steps"), [("point", 300), ("ant", 60)])
def test_physics_is_ogbenchs_to_the_last_bit(body, steps):
    rng = np.random.default_rng(0)
    with closing(make_bare(f"{body}maze-giant-v0")) as maze:
        starts = start_states(maze, 6, rng)
        # Each episode leans one way, so that it meets walls and corners and leaves them again.
        actions = np.clip(rng.normal(rng.uniform(-0.6, 0.6, (6, maze.model.nu)), 1, (steps, 6, maze.model.nu)), -1, 1)
        physics = BODIES[body].physics(maze, starts, rng)
        ours = np.array([physics.step(action) for action in actions])
        wall_contacts = 0
        for episode, start in enumerate(starts):
            maze.data.qpos, maze.data.qacc_warmstart = start[: maze.model.nq], 0
            maze.data.qvel = start[maze.model.nq :] if body == "ant" else 0
            for step in range(steps):
                np.testing.assert_array_equal(ours[step, episode], maze.step(actions[step, episode])[0])
                wall_contacts += any("block" in maze.model.geom(geom).name for geom in maze.data.contact.geom.flat)
    assert wall_contacts > 0


def test_teleports_fire_where_ogbenchs_do_and_show_a_step_late(tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))  # The unmended env leaves a file behind.
    rng = np.random.default_rng(0)
    starts = np.repeat([[20.0, 12.0], [0.0, 16.0]], 50, axis=0) + rng.uniform(-1.25, 1.25, (100, 2))
    with closing(make_bare("pointmaze-teleport-v0")) as maze:
        physics = BODIES["point"].physics(maze, starts, rng)
        observations = physics.step(np.zeros((100, 2)))
    with closing(gym.make("pointmaze-teleport-v0").unwrapped) as maze:
        exits = set(maze._teleport_info["teleport_out_xys"])
        for start, observation, state in zip(starts, observations, physics.states, strict=True):
            maze.set_xy(start)
            np.testing.assert_array_equal(observation, maze.step(np.zeros(2))[0])
            assert (tuple(state) in exits) == (tuple(maze.get_xy()) in exits)
    ends = set(map(tuple, physics.states))
    assert exits < ends  # Every exit is used, and some points are out of reach.


@pytest.mark.parametrize("size", ["medium", "teleport"])
def test_the_driver_heads_where_ogbenchs_oracle_does(size):
    with closing(make_bare(f"pointmaze-{size}-v0")) as maze:
        driver = MazeDriver(maze, rest_radius=0)
        cells = np.argwhere(maze.maze_map == 0)
        positions = [maze.ij_to_xy(cell) for cell in cells] + np.random.default_rng(0).uniform(-2, 2, cells.shape)
        for goal in cells:
            offsets = [maze.get_oracle_subgoal(xy, maze.ij_to_xy(goal))[0] - xy for xy in positions]
            expected = offsets / np.linalg.norm(offsets, axis=1, keepdims=True)
            np.testing.assert_allclose(driver.act(positions, goal), expected, atol=1e-4)


def test_the_driver_crosses_the_maze_and_stays():
    with closing(make_bare("pointmaze-giant-v0")) as maze:
        driver = MazeDriver(maze)
        maze.set_xy((0, 0))
        path = np.array([maze.step(driver.act(maze.get_ob(), (10, 14)))[0] for _ in range(700)])
        assert np.linalg.norm(path[-100:] - maze.ij_to_xy((10, 14)), axis=1).max() < 0.3
    with pytest.raises(ValueError, match="wall"):
        driver.act([0, 0], (0, 0))


def test_goals_avoid_straight_hallways():
    walls = np.array([[1, 1, 1, 1, 1], [1, 0, 0, 0, 1], [1, 0, 1, 1, 1], [1, 0, 1, 0, 1], [1, 1, 1, 1, 1]])
    assert goal_cells(walls).tolist() == [[1, 1], [1, 3], [3, 1], [3, 3]]


@pytest.mark.parametrize(
    ("name", "episodes", "steps"),
    [
        ("pointmaze-large-navigate-v0", 1000, 1001),
        ("antmaze-giant-navigate-v0", 500, 2001),
        ("antmaze-giant-stitch-v0", 5000, 201),
    ],
)
def test_sizes_are_ogbenchs(name, episodes, steps):
    assert (Recipe.of(name).episodes, Recipe.of(name).steps) == (episodes, steps)


@pytest.mark.parametrize("name", GENERATED_NAMES)
def test_ogbench_reads_every_generated_dataset(name, cache):
    path = generated_file(name, episodes=1)
    data = ogbench.load_dataset(path)
    assert data["next_observations"].shape == (Recipe.of(name).steps - 1, 29 if "antmaze" in name else 2)
    assert np.isfinite(data["observations"]).all()
    assert np.abs(data["actions"]).max() <= 1
    assert path.parent == cache
    with np.load(path) as file:
        assert file["origin"].shape == ()
        assert file["origin"] == "generated"


@pytest.mark.parametrize("body", ["point", "ant"])
def test_each_row_replays_in_ogbench(body):
    observations, actions = episodes_of(f"{body}maze-large-stitch-v0", 2)
    with closing(make_bare(f"{body}maze-large-v0")) as maze:
        errors = []
        for state, action, following in zip(observations[1], actions[1], observations[1, 1:], strict=False):
            maze.set_state(state[: maze.model.nq], state[-maze.model.nv :])
            errors.append(np.abs(maze.step(action)[0] - following).max())
    assert np.quantile(errors, 0.95) < 1e-3  # Rounding to float32 can tip one of the ant's contacts.


def test_stitch_episodes_start_anywhere_and_end_four_cells_away():
    observations, _ = episodes_of(STITCH, 200)
    with closing(make_bare("pointmaze-medium-v0")) as maze:
        assert {maze.xy_to_ij(xy) for xy in observations[:, 0]} == set(map(tuple, np.argwhere(maze.maze_map == 0)))
        assert {maze.get_oracle_subgoal(path[0], path[-1])[1][maze.xy_to_ij(path[0])] for path in observations} == {4}


@pytest.mark.parametrize(("body", "noise"), [("point", 0.5), ("ant", 0.2)])
def test_the_action_noise_is_ogbenchs(body, noise):
    observations, actions = episodes_of(f"{body}maze-medium-stitch-v0", 8)
    with closing(make_bare(f"{body}maze-medium-v0")) as maze:
        driver = MazeDriver(maze, rest_radius=0)
    # An episode that ends on its goal shows the goal; the median passes over the others, and over clipping.
    clean = np.array([driver.act(path, cells_of(path[-1])) for path in observations])
    errors = np.abs(actions - clean)[np.abs(clean) < 0.6]
    assert np.median(errors) == pytest.approx(0.6745 * noise, rel=0.12)


def test_the_recipes_driver_never_rests():
    _, actions = episodes_of(STITCH, 50)
    # At the goal by now. Noise alone would give actions 0.63 long on average.
    assert np.linalg.norm(actions[:, -50:], axis=-1).mean() > 0.9


def test_navigate_takes_a_new_goal_on_each_success():
    observations, _ = episodes_of("pointmaze-medium-navigate-v0", 30)
    cells_entered = np.diff(cells_of(observations), axis=1).any(axis=2).sum(axis=1)
    assert np.median(cells_entered) > 25  # The maze's longest path has 11 moves.


@pytest.mark.parametrize(("name", "episodes"), [("pointmaze-teleport-stitch-v0", 300), ("antmaze-large-stitch-v0", 22)])
def test_the_file_does_not_depend_on_the_number_of_cores(name, episodes, tmp_path, monkeypatch):
    several = generated_file(name, episodes=episodes)
    monkeypatch.setenv("LOKY_MAX_CPU_COUNT", "1")
    one = generated_file(name, episodes=episodes, cache_dir=tmp_path / "one")
    assert one != several
    assert one.read_bytes() == several.read_bytes()


def test_seeds_and_the_validation_file_differ():
    starts = [episodes_of(STITCH, 2, **kwargs)[0][0, 0, 0] for kwargs in ({}, {"seed": 1}, {"validation": True})]
    assert len(set(starts)) == 3
    with np.load(generated_file(STITCH, validation=True)) as file:
        assert np.flatnonzero(file["terminals"]).tolist() == list(range(200, 500 * 201, 201))


def test_the_cache_is_reused_until_the_recipe_or_the_walker_changes(tmp_path, monkeypatch):
    def made():
        return generated_file("antmaze-medium-stitch-v0", episodes=1)

    first = made()
    np.savez(first, kept=True)
    assert np.load(made()).files == ["kept"]
    monkeypatch.setattr(generate, "RECIPE_VERSION", -1)
    second = made()
    monkeypatch.setattr(generate, "shipped_weights", lambda: first)
    assert len({first, second, made()}) == 3


def test_an_interrupted_write_leaves_no_file(cache, monkeypatch):
    def fill_the_disk(file, **arrays):
        file.write(b"half")
        raise OSError("No space left on device")

    monkeypatch.setattr(np, "savez", fill_the_disk)
    with pytest.raises(OSError, match="No space"):
        generated_file(STITCH, episodes=1)
    assert [path for path in cache.iterdir() if path.suffix != ".lock"] == []


def test_two_unguarded_scripts_at_once_share_one_file(tmp_path):
    script = tmp_path / "script.py"
    script.write_text(
        "from sr_agents.data.generate import generated_file\n"
        f"path = generated_file({STITCH!r}, episodes=600, progress_bar=True)\n"
        "print(path, path.stat().st_mtime_ns)\n"
    )
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    runs = [subprocess.Popen([sys.executable, script], **options) for _ in range(2)]
    printed, bars = zip(*(run.communicate() for run in runs), strict=True)
    assert [run.returncode for run in runs] == [0, 0]
    assert printed[0] == printed[1]
    assert sum("Generating" in bar for bar in bars) == 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"name": "pointmaze-giant-navigte-v0"}, "Did you mean 'pointmaze-giant-navigate-v0'"),
        ({"name": "cube-single-play-v0"}, "Dataset.from_ogbench"),
        ({"name": STITCH, "episodes": 0}, "episodes must be"),
        ({"name": STITCH, "episodes": 2.5}, "episodes must be"),
        ({"name": STITCH, "episodes": 10**9}, "episodes must be"),
        ({"name": STITCH, "seed": -1}, "seed must be"),
        ({"name": STITCH, "seed": None}, "seed must be"),
    ],
)
def test_bad_input_is_refused_before_any_work(arguments, message, cache):
    with pytest.raises(ValueError, match=message):
        generated_file(**arguments)
    assert not cache.exists()


@pytest.mark.parametrize("damage", [lambda data: data[:100], lambda data: data[:300] + bytes(200) + data[500:]])
def test_a_damaged_cache_file_is_made_again(damage, tmp_path):
    first = Dataset.generate("pointmaze-medium-navigate-v0", episodes=1, cache_dir=tmp_path)
    (path,) = tmp_path.glob("*.npz")
    path.write_bytes(damage(path.read_bytes()))
    again = Dataset.generate("pointmaze-medium-navigate-v0", episodes=1, cache_dir=tmp_path)
    np.testing.assert_array_equal(again.states, first.states)
