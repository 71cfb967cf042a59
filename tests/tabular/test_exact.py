"""Each identity on random stochastic MDPs, against a calculation that does not use it."""

import itertools
import subprocess
import sys

import gymnasium as gym
import numpy as np
import pytest

from sr_agents import tabular

N, N_ACTIONS = 6, 3
close = {"rtol": 0, "atol": 1e-9}


@pytest.fixture(params=range(12))
def mdp(request):
    """Transitions, rewards, a discount and a policy. Odd seeds can terminate; some states cannot be reached."""
    rng = np.random.default_rng(request.param)
    transitions = rng.dirichlet(np.full(N, 0.3), (N, N_ACTIONS))
    transitions[transitions < 0.1] = 0
    if request.param % 2 == 0:
        transitions /= transitions.sum(axis=2, keepdims=True)
    return transitions, rng.normal(size=N), rng.uniform(0.5, 0.95), rng.dirichlet(np.ones(N_ACTIONS), N)


def chain_of(transitions, policy):
    return np.array([policy[s] @ transitions[s] if policy.ndim == 2 else transitions[s, policy[s]] for s in range(N)])


def series(chain, gamma):
    total, term = np.zeros_like(chain), np.eye(len(chain))
    for _ in range(700):
        total, term = total + term, gamma * term @ chain
    return total


def switched_visits(transitions, seeking, policy, subgoal, gamma):
    """Visits in the chain on (state, has switched)."""
    chain = np.zeros((2, N, 2, N))
    chain[0, :, 0], chain[1, :, 1] = chain_of(transitions, seeking), chain_of(transitions, policy)
    chain[0, subgoal] = chain[1, subgoal]
    return series(chain.reshape(2 * N, 2 * N), gamma).reshape(2, N, 2, N)[0].sum(axis=1)


def test_successor_matrix_and_values_are_the_discounted_series(mdp):
    transitions, rewards, gamma, policy = mdp
    visits = series(chain_of(transitions, policy), gamma)
    np.testing.assert_allclose(tabular.successor_matrix(transitions, gamma, policy), visits, **close)
    np.testing.assert_allclose(tabular.policy_values(transitions, rewards, gamma, policy), visits @ rewards, **close)
    walk = transitions.mean(axis=1)
    for given in (transitions, walk):
        np.testing.assert_allclose(tabular.successor_matrix(given, gamma), series(walk, gamma), **close)


def test_the_optimum_is_the_best_of_all_policies(mdp):
    transitions, rewards, gamma, _ = mdp
    policies = np.array(list(itertools.product(range(N_ACTIONS), repeat=N)))
    best = (np.linalg.inv(np.eye(N) - gamma * transitions[np.arange(N), policies]) @ rewards).max(axis=0)
    np.testing.assert_allclose(tabular.optimal_values(transitions, rewards, gamma), best, **close)
    policy = tabular.optimal_policy(transitions, rewards, gamma)
    np.testing.assert_allclose(series(chain_of(transitions, policy), gamma) @ rewards, best, **close)


def test_hitting_discount_is_the_first_passage_sum(mdp):
    transitions, _, gamma, policy = mdp
    discounts = tabular.hitting_discount(transitions, gamma, policy)
    for subgoal in range(N):
        stopped = chain_of(transitions, policy)
        stopped[subgoal] = 0
        np.testing.assert_allclose(discounts[:, subgoal], series(stopped, gamma)[:, subgoal], **close)


def test_switching_equals_the_chain_that_remembers_the_switch(mdp):
    transitions, rewards, gamma, policy = mdp
    expected = np.empty((N, N))
    for subgoal in range(N):
        seeking = tabular.subgoal_policy(transitions, subgoal, gamma)
        most_visits = tabular.optimal_values(transitions, np.eye(N)[subgoal], gamma)
        np.testing.assert_allclose(series(chain_of(transitions, seeking), gamma)[:, subgoal], most_visits, **close)
        visits = switched_visits(transitions, seeking, policy, subgoal, gamma)
        measure = tabular.switching_successor_matrix(transitions, subgoal, gamma, policy)
        np.testing.assert_allclose(measure, visits, **close)
        expected[:, subgoal] = (visits - series(chain_of(transitions, policy), gamma)) @ rewards
    np.testing.assert_allclose(tabular.switching_advantages(transitions, rewards, gamma, policy), expected, **close)
    best = tabular.best_subgoal(transitions, rewards, gamma, policy)
    np.testing.assert_allclose(expected[np.arange(N), best], expected.max(axis=1), **close)


def test_switching_holds_for_any_seeking_policy(mdp):
    transitions, _, gamma, policy = mdp
    measure = tabular.switching_successor_matrix(transitions, 2, gamma, policy, seeking_policy=policy[::-1])
    np.testing.assert_allclose(measure, switched_visits(transitions, policy[::-1], policy, 2, gamma), **close)


def test_the_proxy_is_off_by_the_value_of_staying_at_the_subgoal(mdp):
    transitions, rewards, gamma, policy = mdp
    staying = [series(chain_of(transitions, tabular.subgoal_policy(transitions, w, gamma)), gamma)[w] for w in range(N)]
    proxy = tabular.switching_advantages(transitions, rewards, gamma, policy, proxy=True)
    np.testing.assert_allclose(proxy.diagonal(), np.array(staying) @ rewards, **close)


def test_cliff_walking_takes_13_steps():
    transitions, rewards = tabular.toy_text_model(gym.make("CliffWalking"))
    assert tabular.optimal_values(transitions, rewards, 0.9)[36] == pytest.approx(-(1 - 0.9**13) / 0.1)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: tabular.successor_matrix(np.eye(3), 1.0), "gamma"),
        (lambda: tabular.successor_matrix(np.ones((2, 3)), 0.9), "shape"),
        (lambda: tabular.successor_matrix(np.ones((2, 2)), 0.9), "state 0, action 0"),
        (lambda: tabular.successor_matrix([[1, 0], [np.nan, 0]], 0.9), "state 1"),
        (lambda: tabular.successor_matrix(np.eye(2), 0.9, [0, 1]), "policy"),
        (lambda: tabular.optimal_values(np.eye(2), [1, 2, 3], 0.9), "rewards"),
        (lambda: tabular.subgoal_policy(np.eye(2), -1, 0.9), "not a state"),
        (lambda: tabular.toy_text_model(gym.make("CartPole-v1")), "no table"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_the_tools_do_not_import_torch():
    code = "import sys, sr_agents.tabular, sr_agents.plots.tabular; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
