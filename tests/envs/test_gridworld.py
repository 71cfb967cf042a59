import gymnasium as gym
import numpy as np
import pytest

from sr_agents.envs.definitions import shipped_layouts
from sr_agents.envs.drawing import AGENT, GAIN, WALL
from sr_agents.envs.topdown import cell_distances, far_pairs

OBS_TYPES = ["index", "coords", "onehot", "image"]
UP, RIGHT, DOWN, LEFT = range(4)


def grid(layout, **kwargs):
    return gym.make("SR/GridWorld-v0", layout=layout, **kwargs)


def test_a_walk_worked_out_on_paper():
    env = grid("S#G\n...", rewards={(1, 1): -2})
    assert env.reset(seed=0)[0] == 0
    steps = [env.step(np.array(action)) for action in (UP, RIGHT, DOWN, RIGHT, DOWN, LEFT, RIGHT, RIGHT, UP)]
    assert [step[0] for step in steps] == [0, 0, 2, 3, 3, 2, 3, 4, 1]
    assert [step[1] for step in steps] == [0, 0, 0, -2, -2, 0, -2, 0, 1]
    assert [step[2] for step in steps] == [step[4]["is_success"] for step in steps] == [False] * 8 + [True]


def test_four_rooms_has_104_states_no_reward_and_no_end():
    env = gym.make("SR/FourRooms-v0")
    assert env.observation_space.n == 104
    env.reset(seed=0)
    steps = [env.step(action) for action in np.random.default_rng(0).integers(4, size=200)]
    assert not any(step[1] or step[2] for step in steps)
    assert [step[3] for step in steps] == [False] * 199 + [True]


@pytest.mark.parametrize("name", shipped_layouts())
def test_shipped_layouts_can_be_crossed_twice_within_their_time_limit(name):
    env = gym.make(f"SR/{name}-v0")
    assert 2 * cell_distances(env.unwrapped.walls).max() <= env.spec.max_episode_steps


@pytest.mark.parametrize(("layout", "starts"), [("..G.", {0, 1, 3}), ("S.GS", {0, 3})])
def test_starts(layout, starts):
    env = grid(layout)
    assert {env.reset(seed=seed)[0] for seed in range(40)} == starts
    assert env.reset(options={"start": (0, 1)})[0] == 1


def test_start_and_goal_arguments_replace_the_maps():
    env = grid("S.G.", start=(0, 1), goal=(0, 3))
    assert env.reset()[0] == 1
    assert [env.step(RIGHT)[1:3] for _ in range(2)] == [(0, False), (1, True)]


def test_transition_matrix_on_paper_and_against_sampled_steps():
    env = grid("..\n.#", slip=0.4).unwrapped
    matrix = env.transition_matrix()
    np.testing.assert_allclose(matrix[0, RIGHT], [0.2, 0.7, 0.1])
    counts = np.zeros_like(matrix)
    state, _ = env.reset(seed=0)
    for action in np.random.default_rng(1).integers(4, size=40_000):
        next_state = env.step(action)[0]
        counts[state, action, next_state] += 1
        state = next_state
    np.testing.assert_allclose(counts / counts.sum(axis=2, keepdims=True), matrix, atol=0.03)


@pytest.mark.parametrize("obs_type", OBS_TYPES)
@pytest.mark.parametrize("layout", ["Walls5x5", "S..G"])
def test_observations_round_trip_and_reward_function_agrees_with_step(layout, obs_type):
    env = grid(layout, obs_type=obs_type, rewards={(0, 1): 0.5}).unwrapped
    observations = [env.observation_of(cell) for cell in env.cells]
    assert all(observation in env.observation_space for observation in observations)
    assert [env.cell_of(observation) for observation in observations] == [tuple(cell) for cell in env.cells]
    np.testing.assert_array_equal(env.positions_of(observations), np.argwhere(~env.walls))
    env.reset(seed=0)
    steps = [env.step(action) for action in np.random.default_rng(0).integers(4, size=300)]
    assert env.reward_function([step[0] for step in steps]).tolist() == [step[1] for step in steps]


@pytest.mark.parametrize("obs_type", OBS_TYPES)
def test_observations_do_not_show_the_task(obs_type):
    plain, tasked = (grid("Open4x4", obs_type=obs_type, goal=goal).unwrapped for goal in (None, (3, 3)))
    np.testing.assert_array_equal(plain.observation_of((0, 1)), tasked.observation_of((0, 1)))


def test_render_shows_agent_wall_and_goal():
    env = grid("S#G", render_mode="rgb_array")
    env.reset()
    frame = env.render()
    side = len(frame)
    assert [tuple(pixel) for pixel in frame[side // 2, side // 2 :: side]] == [AGENT, WALL, GAIN]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: grid(".#", rewards={(0, 1): 1}), "reward at row 0, column 1 is inside a wall"),
        (lambda: grid(".#", rewards={(0, -1): 1}), "row 0, column -1 is off"),
        (lambda: grid(".#", rewards={0: 1}), r"\(row, col\) pair"),
        (lambda: grid(".#", rewards={(0, 0): np.nan}), "finite"),
        (lambda: grid(".#", rewards=[1]), "dict"),
        (lambda: grid(".#").reset(options={"start": (0, 1)}), "start at row 0, column 1 is inside a wall"),
        (lambda: grid(".#").reset(options={"strat": (0, 0)}), "Did you mean 'start'"),
        (lambda: grid(".#", slip=1.5), "from 0 to 1"),
        (lambda: grid(".#", obs_type="one-hot"), "Did you mean 'onehot'"),
        (lambda: grid("G#"), "nowhere to start"),
        (lambda: grid(".#").unwrapped.step(-1), "from 0 to 3"),
        (lambda: grid(".#").unwrapped.step(1.5), "from 0 to 3"),
        (lambda: grid(".#").unwrapped.cell_of(-1), "not a state"),
        (lambda: grid(".#", obs_type="coords").unwrapped.cell_of([0, 0, 0]), "shape"),
        (lambda: grid(np.zeros((400, 400))).unwrapped.transition_matrix(), "smaller map"),
        (lambda: cell_distances(np.zeros((400, 400), bool)), "smaller map"),
        (lambda: far_pairs(np.array([[0, 1, 0]], bool), 1, np.random.default_rng(0)), "connected"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_cell_distances_go_round_walls_and_are_infinite_between_islands():
    distances = cell_distances(grid(".#.#.\n...##").unwrapped.walls)
    assert distances[0].tolist() == [0, 4, np.inf, 1, 2, 3]


def test_far_pairs_are_the_most_distant_third_of_connected_pairs():
    # A corridor of 6 has 30 ordered pairs: 6 of them lie 4 or 5 apart, and 12 lie 3 or more apart.
    pairs = far_pairs(grid("......#.").unwrapped.walls, 12, np.random.default_rng(0))
    assert set(pairs) == {((0, a), (0, b)) for a in range(6) for b in range(6) if abs(a - b) >= 3}
