import gymnasium as gym
import numpy as np
import pytest

from sr_agents import SR, Dataset
from sr_agents.tabular import TDSuccessor, successor_matrix


def textbook(n_states, steps, gamma, rate, td_lambda):
    matrix, identity, traces = np.eye(n_states), np.eye(n_states), np.zeros(n_states)
    for state, arrival, terminated, ended in steps:
        traces[state] += 1
        ahead = identity[arrival] if terminated else matrix[arrival]
        matrix += rate * np.outer(traces, identity[state] + gamma * ahead - matrix[state])
        traces *= 0 if ended else gamma * td_lambda
    return matrix


def steps_of(data):
    order = data.time_order()
    ended = data.last[data.episode] == np.arange(len(data))
    return [column[order] for column in (data.observations, data.next_observations, data.terminated, ended)]


def test_updates_on_paper():
    learner = TDSuccessor(3, gamma=0.5, learning_rate=0.5)
    learner.update(1, 2)
    learner.update(0, 1)
    assert learner.matrix[:2].tolist() == [[1, 0.25, 0.0625], [0, 1, 0.25]]
    learner.update(2, 0, terminated=True)
    assert learner.matrix[2].tolist() == [0.25, 0, 1]


@pytest.mark.parametrize("td_lambda", [0.0, 0.7, 1.0])
def test_kernels_equal_the_textbook_loop_however_the_steps_are_split(td_lambda):
    columns = steps_of(Dataset.collect(gym.make("FrozenLake-v1", max_episode_steps=9), 2000, seed=0))
    learner = TDSuccessor(16, 0.9, 0.1, td_lambda)
    for part in np.array_split(np.arange(2000), 37):
        learner.update(*(column[part] for column in columns))
    np.testing.assert_allclose(learner.matrix, textbook(16, zip(*columns, strict=True), 0.9, 0.1, td_lambda), atol=1e-9)


@pytest.mark.parametrize("td_lambda", [0.0, 0.7])
def test_the_agent_makes_the_same_updates_online_and_offline(td_lambda):
    settings = {"sr_method": "td", "td_lambda": td_lambda, "gamma": 0.9, "learning_rate": 0.1, "batch_size": 100}
    online = SR("TabularPolicy", "FrozenLake-v1", seed=0, **settings).learn(500)
    offline = SR("TabularPolicy", "FrozenLake-v1", **settings).learn_offline(online.replay_buffer, 5)
    expected = textbook(16, zip(*steps_of(online.replay_buffer), strict=True), 0.9, 0.1, td_lambda)
    for model in (online, offline):
        np.testing.assert_allclose(model.successor_matrix(), expected, atol=1e-9)


@pytest.mark.parametrize("settings", [{}, {"sr_method": "td"}, {"sr_method": "td", "td_lambda": 0.5}])
def test_default_budgets_converge_to_the_closed_form(settings):
    env = gym.make("SR/Walls5x5-v0")
    transitions = env.unwrapped.transition_matrix() * ~env.unwrapped.terminal[:, None, None]
    model = SR("MlpPolicy", env, gamma=0.9, **settings).learn_offline(Dataset.collect(env, 20_000, seed=0))
    exact = successor_matrix(transitions, 0.9)
    assert np.linalg.norm(model.successor_matrix() - exact) < 0.15 * np.linalg.norm(exact)


def test_bad_input_is_refused_before_the_kernel_runs():
    for states in ([3], [-1], [0.5]):
        with pytest.raises(ValueError, match="integers from 0 to 2"):
            TDSuccessor(3).update(states, [0])
    with pytest.raises(ValueError, match="one of each"):
        TDSuccessor(3).update([0, 1], [0])
    with pytest.raises(ValueError, match="entries"):
        TDSuccessor(1_000_000)
