import numpy as np
import pytest
from scipy import sparse
from scipy.optimize import linprog

from sr_agents.solver import Choices, solve


def random_problem(seed, n_states=30, n_choices=90):
    """Uneven numbers of choices, states with none, self-loops and a different discount for each choice."""
    rng = np.random.default_rng(seed)
    weights = rng.random((n_choices, n_states)) * (rng.random((n_choices, n_states)) < 0.1)
    weights *= rng.uniform(0.8, 0.999, (n_choices, 1)) / np.maximum(weights.sum(axis=1, keepdims=True), 1e-9)
    source = np.sort(rng.integers(n_states - 2, size=n_choices))
    return Choices(source, sparse.csr_array(weights)), rng.normal(size=n_choices)


def corridor(length, gamma):
    """Choice 2s steps left and 2s + 1 steps right. Also returns where each arrives."""
    source = np.repeat(np.arange(length), 2)
    arrival = np.clip(source + np.tile([-1, 1], length), 0, length - 1)
    return Choices(source, gamma * sparse.eye_array(length, format="csr")[arrival]), arrival


@pytest.mark.parametrize("seed", range(10))
def test_values_equal_the_linear_program(seed):
    choices, rewards = random_problem(seed)
    idle = ~np.isin(np.arange(30), choices.source)
    exact = linprog(
        np.ones(30),
        A_ub=choices.outcomes.toarray() - np.eye(30)[choices.source],
        b_ub=-rewards,
        bounds=[(0, 0) if is_idle else (None, None) for is_idle in idle],
    ).x
    for guess in (None, np.random.default_rng(seed).normal(size=30) * 100):
        solution = solve(choices, rewards, guess)
        np.testing.assert_allclose(solution.values, exact, atol=1e-9)
        assert (solution.best[idle] == -1).all()
        assert (choices.source[solution.best[~idle]] == np.flatnonzero(~idle)).all()
        np.testing.assert_allclose((rewards + choices.outcomes @ exact)[solution.best[~idle]], exact[~idle], atol=1e-9)


@pytest.mark.parametrize("scale", [1e-6, 1.0, 1e6])
@pytest.mark.parametrize("shift", [0.0, -1.0, 0.3, 1000.0])
@pytest.mark.parametrize("guess", [None, np.zeros(2000)])
def test_a_distant_goal_is_found_at_any_scale_and_shift(scale, shift, guess):
    choices, arrival = corridor(2000, 0.9)
    solution = solve(choices, scale * ((arrival == 1999) + shift), guess)
    assert (solution.best % 2 == 1).all()
    steps_unpaid = np.maximum(1998 - np.arange(2000), 0)
    np.testing.assert_allclose(
        solution.values, scale * 10 * (0.9**steps_unpaid + shift), rtol=1e-9, atol=scale * 1e-12 * abs(shift)
    )


def test_the_watershed_between_two_goals_lies_where_their_values_meet():
    choices, arrival = corridor(3001, 0.9)
    best = solve(choices, (arrival == 0) + 0.9**-201 * (arrival == 3000)).best
    assert np.flatnonzero(best % 2 == 1).tolist() == list(range(1400, 3001))


@pytest.mark.parametrize("gamma", [0.9, 0.999999])
def test_ties_everywhere_end_the_iteration(gamma):
    rng = np.random.default_rng(0)
    outcomes = gamma * rng.dirichlet(np.ones(50), size=500)
    source, values = np.repeat(np.arange(50), 10), rng.normal(size=50)
    solution = solve(Choices(source, sparse.csr_array(outcomes)), values[source] - outcomes @ values)
    np.testing.assert_allclose(solution.values, values, atol=1e-8)


def test_no_choices_at_all():
    solution = solve(Choices(np.zeros(0, int), sparse.csr_array((0, 2))), np.zeros(0))
    assert (solution.values.tolist(), solution.best.tolist()) == ([0, 0], [-1, -1])


def test_the_choices_are_left_as_they_were():
    choices, arrival = corridor(5, 0.9)
    before = choices.outcomes.toarray()
    solve(choices, arrival * 1.0)
    assert (choices.outcomes.toarray() == before).all()


def test_bad_problems_are_refused():
    half = sparse.csr_array(np.eye(2) / 2)
    with pytest.raises(ValueError, match="ascending"):
        Choices(np.array([1, 0]), half)
    with pytest.raises(ValueError, match="discount below 1"):
        Choices(np.array([0, 1]), 2 * half)
    with pytest.raises(ValueError, match="finite"):
        solve(Choices(np.array([0, 1]), half), np.array([0.0, np.nan]))
