import gymnasium as gym
import numpy as np
import pytest

from sr_agents import SR, tabular
from sr_agents.plots import tabular as plots


@pytest.fixture
def env():
    return gym.make("SR/GridWorld-v0", layout="..#\n...")


def picture(figure, panel=0):
    return figure.axes[panel].images[0].get_array().filled(np.nan)


def test_values_and_arrows_lie_on_their_cells(env):
    figure = plots.plot_values(env, [0, 1, 2, 3, 4], policy=[1, 2, 0, 3, 3])
    np.testing.assert_array_equal(picture(figure), [[0, 1, np.nan], [2, 3, 4]])
    (arrows,) = figure.axes[0].collections
    assert np.c_[arrows.X, arrows.Y, arrows.U, arrows.V][:3].tolist() == [[0, 0, 1, 0], [1, 0, 0, 1], [0, 1, 0, -1]]
    assert figure.axes[0].yaxis_inverted()


def test_a_place_field_is_a_column_and_a_grid_field_an_eigenvector(env):
    floor = ~env.unwrapped.walls
    one_way = tabular.successor_matrix(env.unwrapped.transition_matrix(), 0.9, [1, 2, 1, 1, 1])
    np.testing.assert_array_equal(picture(plots.plot_place_fields(env, one_way, [3]))[floor], one_way[:, 3])
    walk = tabular.successor_matrix(env.unwrapped.transition_matrix(), 0.9)
    field = picture(plots.plot_eigenvectors(env, walk, k=1, first=1))[floor]
    np.testing.assert_allclose(walk @ field, np.linalg.eigvalsh(walk)[-2] * field, atol=1e-9)


def test_options_show_an_arrow_or_a_stop_in_each_cell(env):
    (option,) = tabular.eigenoptions(env.unwrapped.transition_matrix(), 1)
    arrows, stops = plots.plot_options(env, [option]).axes[0].collections
    assert stops.get_offsets().tolist() == env.unwrapped.cells[option.stops, ::-1].tolist()
    assert (~option.stops).sum() == arrows.N


def test_the_star_marks_the_best_subgoal(env):
    _, star = plots.plot_switching_advantage(env, np.eye(5)[::-1], state=0).axes[0].collections
    assert star.get_offsets().tolist() == [[2, 1]]


def test_the_error_is_relative():
    figure = plots.plot_sr_error([1, 2], {"TD": [np.zeros((2, 2)), 0.75 * np.eye(2)]}, np.eye(2))
    assert figure.axes[0].lines[0].get_ydata().tolist() == pytest.approx([1, 0.25])


def test_minigrid_shows_the_largest_entry_of_a_cell():
    env = gym.make("SR/MiniGrid-Empty-5x5-v0", obs_type="index")
    values = SR("MlpPolicy", env, seed=0).learn(1000).value(np.arange(env.observation_space.n))
    assert picture(plots.plot_values(env, values))[3, 2:4].tolist() == [0.99, 1.0]


def test_bad_input_is_named(env):
    with pytest.raises(ValueError, match="no map"):
        plots.plot_values(gym.make("FrozenLake-v1"), np.zeros(16))
    with pytest.raises(ValueError, match="has 5 states"):
        plots.plot_values(env, np.zeros(6))
    with pytest.raises(ValueError, match="not a state"):
        plots.plot_switching_advantage(env, np.eye(5), 5)
