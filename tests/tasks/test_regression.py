"""Centring and regressing a reward, against NumPy and scikit-learn."""

import numpy as np
from sklearn.linear_model import Ridge

from sr_agents.tasks.rewards import RewardRegression, baseline_of


def test_the_baseline_is_the_median_of_the_data_and_not_of_its_samples():
    rewards, counts = np.array([-1.0, 3, 4, 9]), np.array([6, 1, 1, 1])
    assert baseline_of(rewards, False, counts) == np.median(rewards.repeat(counts)) == -1
    assert baseline_of(rewards, False, np.ones(4)) == baseline_of(rewards, False) == 3.5
    assert baseline_of(rewards, True) == 0


def test_the_regression_is_weighted_ridge():
    rng = np.random.default_rng(0)
    features, rewards, shares = rng.normal(size=(30, 4)), rng.normal(size=30), rng.dirichlet(np.ones(30))
    expected = Ridge(0.3, fit_intercept=False).fit(features, rewards, shares).coef_
    np.testing.assert_allclose(RewardRegression(features, rewards, shares).weights(0.3 * np.eye(4)), expected)
