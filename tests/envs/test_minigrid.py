import gymnasium as gym
import minigrid  # noqa: F401
import numpy as np
import pytest
from minigrid.core.grid import Grid

from sr_agents.envs.definitions import read_table

pytestmark = pytest.mark.filterwarnings("ignore:.*out of date")

LEFT, RIGHT, FORWARD = range(3)


def true_state(env):
    carried = env.carrying and env.carrying.encode()
    return env.grid.encode().tobytes(), tuple(env.agent_pos), env.agent_dir, carried


@pytest.mark.parametrize("name", read_table("wrapped")["minigrid"])
def test_every_id_keeps_its_layout_and_stays_in_its_space(name):
    env = gym.make(f"SR/{name}").unwrapped
    env.reset(seed=1)
    first = true_state(env), env.mission
    for action in np.random.default_rng(0).integers(env.action_space.n, size=30):
        observation, _, terminated, _, _ = env.step(action)
        assert observation in env.observation_space
        assert env.cell_of(observation) == tuple(env.agent_pos)[::-1]
        if terminated:
            break
    env.reset(seed=2)
    assert (true_state(env), env.mission) == first


@pytest.mark.parametrize("layout_seed", [0, 7])
def test_the_layout_and_the_steps_are_minigrids_own(layout_seed):
    ours = gym.make("SR/MiniGrid-DoorKey-5x5-v0", layout_seed=layout_seed).unwrapped
    theirs = gym.make("MiniGrid-DoorKey-5x5-v0").unwrapped
    ours.reset()
    theirs.reset(seed=layout_seed)
    assert isinstance(ours.grid, Grid)
    np.testing.assert_array_equal(ours.walls, theirs.grid.encode()[..., 0].T == 2)
    for action in np.random.default_rng(0).integers(7, size=200):
        assert ours.step(action)[2] == theirs.step(action)[2]
        assert true_state(ours) == true_state(theirs)


@pytest.mark.parametrize(
    ("name", "obs_type"),
    [
        ("DoorKey-5x5", "index"),
        ("DoorKey-5x5", "image"),
        ("KeyCorridorS3R1", "image"),
        ("KeyCorridorS3R1", "onehot"),
        ("ObstructedMaze-1Dlh", "index"),  # its key is hidden in a box
        ("Dynamic-Obstacles-5x5", "index"),
    ],
)
def test_observations_and_states_match_one_to_one(name, obs_type):
    env = gym.make(f"SR/MiniGrid-{name}-v0", obs_type=obs_type).unwrapped
    env.reset(seed=0)
    seen = {}
    for action in np.random.default_rng(0).integers(env.action_space.n, size=4000):
        observation, _, terminated, _, _ = env.step(action)
        seen[np.asarray(observation).tobytes(), true_state(env)] = observation, env.agent_pos[::-1]
        if terminated:
            env.reset()
    codes, states = zip(*seen, strict=True)
    if "Dynamic" in name:  # swapping two obstacles changes the observation but not the picture
        assert len(set(codes)) == len(seen)
    else:
        assert len(set(codes)) == len(set(states)) == len(seen)
        assert any(carried for *_, carried in states)
    observations, cells = zip(*seen.values(), strict=True)
    np.testing.assert_array_equal(env.positions_of(observations), cells)


def test_the_reward_ignores_time_and_max_episode_steps_outlasts_minigrids_limit():
    env = gym.make("SR/MiniGrid-Empty-5x5-v0", max_episode_steps=300)
    env.reset()
    steps = [env.step(action) for action in [LEFT] * 200 + [FORWARD, FORWARD, RIGHT, FORWARD, FORWARD]]
    assert [(*step[1:4], step[4]["is_success"]) for step in steps] == [(0, 0, 0, 0)] * 204 + [(1, 1, 0, 1)]
    assert env.unwrapped.reward_function([step[0] for step in steps]).tolist() == [step[1] for step in steps]


def test_start_option_and_observation_of():
    env = gym.make("SR/MiniGrid-Empty-5x5-v0", obs_type="index")
    assert env.observation_space.n == 9 * 4
    assert env.reset(options={"start": (1, 3)})[0] == env.unwrapped.observation_of((1, 3)) == 2 * 4


def make(name="Empty-5x5", **kwargs):
    return gym.make(f"SR/MiniGrid-{name}-v0", **kwargs).unwrapped


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: make("Playground", obs_type="index"), "Use obs_type='onehot'"),
        (lambda: make(obs_type="indx"), "Did you mean 'index'"),
        (lambda: make(layout_seed=None), "layout_seed"),
        (lambda: make(max_steps=5), "max_episode_steps"),
        (lambda: make().step(7), "from 0 to 6"),
        (lambda: make().reset(options={"start": (0, 2)}), "row 0, column 2 is inside a wall"),
        (lambda: make("Unlock", obs_type="index").reward_function([0]), "set_task"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(ValueError, match=message):
        call()
