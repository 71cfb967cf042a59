"""Rewards that could go wrong quietly."""

import numpy as np
import pytest
from room import Room, last_place
from small_agents import build, every_agent, every_deep_agent, grid, pendulum, trained

from sr_agents import ChainSwitch, Dataset
from sr_agents.bench.new_tasks import Repaid
from sr_agents.tasks.task import MAX_SAMPLES, RewardTask

pytestmark = pytest.mark.filterwarnings("ignore:.*as near as it can")
STATES = np.arange(16)


def walk(observations):
    n = len(next(iter(observations.values())) if isinstance(observations, dict) else observations)
    return Dataset.from_arrays(observations=observations, actions=np.zeros((n, 1)), terminals=np.zeros(n))


@every_agent
def test_scaling_or_shifting_a_reward_leaves_the_behaviour(name):
    model, rewards = trained(name), np.random.default_rng(0).random(16) ** 4
    expected = model.set_task(reward=rewards.take).predict(STATES, deterministic=True)[0]
    for changed in (1e-6 * rewards, 1e6 * rewards, rewards + 100, rewards - 100):
        np.testing.assert_array_equal(
            model.set_task(reward=changed.take).predict(STATES, deterministic=True)[0], expected
        )


@every_deep_agent
@pytest.mark.parametrize("paid_in_training", [False, True])
def test_scaling_or_shifting_a_reward_leaves_continuous_actions(name, paid_in_training):
    env = pendulum()
    if paid_in_training:
        env = Repaid(env, lambda observations: observations[:, 0])
    data = Dataset.collect(env, 1500, seed=0)
    model, states = build(name, env).learn_offline(data, 30), data.observations[::30]

    def answers(scale, shift):
        model.set_task(reward=lambda observations: scale * observations[:, 0].astype(float) + shift)
        return model.predict(states, deterministic=True)[0], model.value(states)

    actions, values = answers(1, 0)
    for scale, shift in ((1e-6, 0), (1e6, 0), (1, 100), (1, -1000)):
        changed_actions, changed_values = answers(scale, shift)
        np.testing.assert_allclose(changed_actions, actions, atol=0.02)
        if name == "SF":
            np.testing.assert_allclose((changed_values - shift / (1 - model.gamma)) / scale, values, atol=0.05)


@every_agent
def test_a_constant_reward_is_a_task_only_where_episodes_terminate(name, recwarn):
    def one(observations):
        return np.ones(len(observations))

    with pytest.warns(UserWarning, match="same in every sample state"):
        trained(name).set_task(reward=one)
    env = grid(goal=(3, 3))
    build(name, env).learn_offline(Dataset.collect(env, 600, seed=0), 2).set_task(reward=one)
    assert not [warning for warning in recwarn if "same in every" in str(warning.message)]


@every_deep_agent
def test_100_000_samples_are_labelled_in_one_call_of_any_callable(name):
    class Spin(list):
        def __call__(self, observations):
            self.append(len(observations))
            return observations[:, 2].tolist()

    rng, spin = np.random.default_rng(0), Spin()
    angles = np.cumsum(rng.normal(0, 0.1, MAX_SAMPLES + 1))
    data = walk(np.c_[np.cos(angles), np.sin(angles), np.gradient(angles)])
    build(name, pendulum()).learn_offline(data, 1).set_task(reward=spin)
    assert spin == [100_000]


@pytest.mark.parametrize("form", ["pair", "many entries", "dict"])
def test_samples_reach_where_the_data_seldom_went_and_still_stand_for_it(form):
    rng = np.random.default_rng(0)
    points = rng.random((50_000, 8 if form == "many entries" else 2))
    points[:, -1] *= 0.5
    points[[100, 20_000, 40_000], -2:] = [(0.1, 0.9), (0.5, 0.7), (0.9, 1.0)]
    data = walk({"position": points} if form == "dict" else points)
    samples = RewardTask.sampled_from(data, rng, transitions=True, n=2_000)
    heights = (samples.observations["position"] if form == "dict" else samples.observations)[:, -1]
    assert (heights > 0.5).sum() == 3 and len(heights) <= 2_200
    assert samples.weights.sum() == pytest.approx(1)
    assert samples.weights[heights > 0.5].sum() == pytest.approx(3 / len(data))


@every_agent
def test_a_task_set_before_training_is_checked_at_its_first_use(name):
    data = Dataset.collect(grid(), 600, seed=0)
    model = build(name).set_task(reward=np.zeros_like).learn_offline(data, 2)
    with pytest.raises(ValueError, match="zero on all"):
        model.predict(0)
    with pytest.warns(UserWarning, match="same in every sample state") as caught:
        model = build(name).set_task(reward=np.ones_like).learn_offline(data, 2)
        model.predict(0), model.predict(1)
    assert sum("same in every" in str(warning.message) for warning in caught) == 1


def test_a_goal_set_before_training_is_warned_of_too():
    model = build("ChainSwitch", pendulum()).set_task(goal=[50, 50, 50])
    model.learn_offline(Dataset.collect(pendulum(), 600, seed=0), 1)
    with pytest.warns(UserWarning, match="outside everything"):
        model.predict([1, 0, 0])


@pytest.mark.parametrize(
    ("reward", "cause"),
    [
        (lambda state: 1 if state == 3 else 0, "failed on a batch of 16"),
        (lambda state, action, following: action, "failed on a batch of 16"),
        (lambda states: 1e300 * states, "too large"),
    ],
)
def test_a_reward_function_that_cannot_serve_says_why(reward, cause):
    with pytest.raises(ValueError, match=cause):
        trained("ChainSwitch").set_task(reward=reward)


def test_a_reward_that_the_samples_miss_outlasts_training_and_save_and_is_found_again(tmp_path, monkeypatch):
    monkeypatch.setattr("sr_agents.tasks.task.MAX_SAMPLE_BYTES", 1200)
    model = build("ChainSwitch", pendulum()).learn_offline(Dataset.collect(pendulum(), 2_000, seed=0), 1)
    speed = np.setdiff1d(model.replay_buffer.next_observations[:, 2], model.samples.observations[:, 2])[900]

    def reward(observations):
        return observations[:, 2] == speed

    # More training draws the samples again.
    model.set_task(reward=reward).learn_offline(model.replay_buffer, 1).save(tmp_path / "model")
    model.save_replay_buffer(tmp_path / "data")
    loaded = type(model).load(tmp_path / "model")
    assert loaded.task.rewards.sum() == 1
    with pytest.raises(ValueError, match=r"zero on all.*load_replay_buffer"):
        loaded.set_task(reward=reward)
    loaded.load_replay_buffer(tmp_path / "data")
    assert loaded.set_task(reward=reward).task.rewards.sum() == 1


@every_agent
def test_a_few_labels_are_the_function_that_pays_nothing_elsewhere(name):
    model = trained(name)
    expected = model.set_task(reward=lambda cells: (cells == 2) - 0.5 * (cells == 9)).value(STATES)
    labelled = model.set_task(observations=[2, 9], rewards=[1, -0.5]).value(STATES)
    np.testing.assert_allclose(labelled, expected, atol=0.03 * np.abs(expected).max())


def test_labels_in_two_patches_lead_into_the_better_one():
    data = Dataset.collect(Room(), 8000, seed=0)
    model, places = ChainSwitch("MlpPolicy", Room(), seed=0).learn_offline(data, 300), data.next_observations
    paid = (np.abs(places - 3).max(1) < 0.4) + 0.5 * (np.abs(places - 1).max(1) < 0.4)
    model.set_task(observations=places[paid > 0], rewards=paid[paid > 0])
    assert max(np.abs(last_place(model, Room(), seed) - 3).max() for seed in range(5)) < 0.4


@pytest.mark.parametrize("name", ["ChainSwitch", "FBPiSwitch"])
def test_a_narrow_reward_counts_beside_a_broad_one(name, monkeypatch):
    monkeypatch.setattr("sr_agents.tasks.task.MAX_SAMPLE_BYTES", 16_000)
    settings = {"representation": "cells"} if name == "FBPiSwitch" else {}
    data = Dataset.collect(Room(), 10_000, seed=0)
    model = build(name, Room(), **settings).learn_offline(data, 4)
    places = data.next_observations
    for spot in places[(places[:, 0] < 1) & (places > 0.2).all(1)][::400][:3]:
        model.set_task(reward=lambda at, spot=spot: 50.0 * (at == spot).all(1) - (at[:, 0] < 1))
        assert model.value(spot) > 1
