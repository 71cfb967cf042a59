import gymnasium as gym
import numpy as np
import pytest
from scipy.sparse.linalg import aslinearoperator
from stable_baselines3 import DQN, PPO
from stable_baselines3.common.env_checker import check_env

from sr_agents import SR, Dataset, tabular
from sr_agents.tabular import EigenoptionActions, EigenvectorReward, SRNormBonus


def corridor(length=8, **kwargs):
    return gym.make("SR/GridWorld-v0", layout="." * length, start=(0, 3), **kwargs)


def rightward_first(env):
    return sorted(tabular.eigenoptions(env.unwrapped.transition_matrix(), 2, 0.9), key=lambda o: o.eigenvector[0])


@pytest.mark.parametrize(("length", "form"), [(8, np.asarray), (8, aslinearoperator), (1001, aslinearoperator)])
def test_a_corridors_eigenvectors_are_cosines(length, form):
    successors = tabular.successor_matrix(corridor(length).unwrapped.transition_matrix(), 0.9999)
    values, vectors = tabular.eigenvectors(form(successors), 3)
    frequencies = np.pi * np.arange(3) / length
    cosines = np.cos(np.outer(np.arange(length) + 0.5, frequencies))
    np.testing.assert_allclose(values, 1 / (1 - 0.9999 * (1 + np.cos(frequencies)) / 2))
    np.testing.assert_allclose(np.abs(vectors.T @ cosines) / np.linalg.norm(cosines, axis=0), np.eye(3), atol=1e-8)


def test_the_first_options_run_to_the_ends_of_a_corridor():
    right, left = rightward_first(corridor())
    assert (right.policy[:-1] == 1).all() and np.flatnonzero(right.stops).tolist() == [7]
    assert (left.policy[1:] == 3).all() and np.flatnonzero(left.stops).tolist() == [0]


def test_options_learned_from_a_walk_follow_the_exact_ones_and_stop_where_it_never_went():
    env = gym.make("SR/GridWorld-v0", layout="S.....#.")
    options = SR("MlpPolicy", env, gamma=0.9).learn_offline(Dataset.collect(env, 5000, seed=0)).eigenoptions(3)
    assert len(options) == 3
    assert sorted(np.flatnonzero(option.stops).tolist() for option in options[:2]) == [[0, 6], [5, 6]]


def test_an_option_is_one_action_that_sums_its_rewards():
    env = corridor(rewards={(0, 4): 1.0, (0, 6): 4.0}, max_episode_steps=7)
    env = EigenoptionActions(env, rightward_first(env), gamma=0.5)
    env.reset()
    assert env.action_space.n == 6
    assert env.step(np.array(4)) == (7, 2.0, False, False, {"env_steps": 4})
    assert env.step(4)[4] == {"env_steps": 1}  # where it would stop at once, time still passes
    assert env.step(5)[::3] == (5, True)
    with pytest.raises(ValueError, match="not an action"):
        env.step(6)


def test_intrinsic_rewards_on_paper():
    env = EigenvectorReward(corridor(rewards={(0, 4): 1.0}), np.arange(8) ** 2, scale=0.5)
    env.reset()
    assert env.step(1)[1::3] == (4.5, {"extrinsic_reward": 1.0, "intrinsic_reward": 3.5})
    env = SRNormBonus(corridor(), gamma=0.5, learning_rate=0.5)
    env.reset()
    assert [env.step(0)[1] for _ in range(2)] == [1 / 1.25, 1 / 1.4375]


@pytest.mark.parametrize("algorithm", [DQN, PPO])
def test_stock_agents_train_through_the_wrappers(algorithm):
    options = rightward_first(corridor())
    env = SRNormBonus(EigenvectorReward(EigenoptionActions(corridor(), options), options[0].eigenvector))
    check_env(env)
    model = algorithm("MlpPolicy", env, seed=0, **({"n_steps": 64} if algorithm is PPO else {})).learn(128)
    assert model.action_space.n == 6 and env.successors.matrix.sum() > 8
    assert gym.make(env.spec).action_space.n == 6


def test_options_from_another_env_and_too_many_are_refused():
    with pytest.raises(ValueError, match="env that it came from"):
        EigenoptionActions(corridor(9), rightward_first(corridor()))
    with pytest.raises(ValueError, match="1 to 14 eigenoptions"):
        tabular.eigenoptions(corridor().unwrapped.transition_matrix(), 15)
