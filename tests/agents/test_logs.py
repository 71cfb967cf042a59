"""Training with no env, keeping to the logs, `assess`, `finetune` and practice."""

import pickle

import gymnasium as gym
import numpy as np
import pytest
import torch
from room import Room, last_place
from small_agents import grid

from sr_agents import FB, SF, SR, ChainSwitch, Dataset, FBPiSwitch

SMALL = {"policy_kwargs": {"net_arch": [32, 32]}, "seed": 0, "batch_size": 32}
PLACES = np.random.default_rng(0).uniform(0.3, 3.7, (64, 2)).astype(np.float32)


def homing(places):
    return (2 - places) / 4


@pytest.fixture(scope="module")
def narrow():
    rng = np.random.default_rng(0)
    env = gym.wrappers.TimeLimit(Room(), 5)
    return Dataset.collect(env, 4000, lambda place: homing(place) + rng.normal(0, 0.02, 2), seed=0)


@pytest.fixture(scope="module")
def wide():
    return Dataset.collect(Room(), 4000, seed=0)


def eastward(before, actions, after):
    return after[:, 0]


def actions_of(model):
    return model.predict(PLACES, deterministic=True)[0]


def test_with_no_env_the_spaces_are_the_datas(wide, tmp_path):
    model = SF("MlpPolicy", None, **SMALL)
    with pytest.raises(ValueError, match="learn_offline first"):
        model.predict(PLACES)
    model.learn_offline(wide, 2).save(tmp_path / "model")
    assert model.action_space.high.tolist() == wide.actions.max(0).tolist() and model.observation_space.shape == (2,)
    assert len(SF.load(tmp_path / "model", Room()).learn(5).replay_buffer) == 5
    with pytest.raises(ValueError, match="not the model's"):
        model.set_env("Pendulum-v1")
    box = gym.spaces.Box(-2, 2, (2,))
    assert ChainSwitch("MlpPolicy", None, action_space=box).learn_offline(wide, 1).action_space == box


@pytest.mark.parametrize("agent", [SF, FB])
def test_narrow_logs_limit_every_kind_of_task(agent, narrow, tmp_path):
    agent("MlpPolicy", Room(), **SMALL).learn_offline(narrow, 400).save(tmp_path / "model")
    model = agent.load(tmp_path / "model")
    for task in ({"transition_reward": eastward}, {"reward": lambda places: places[:, 1]}, {"goal": [3, 3]}):
        with pytest.warns(UserWarning, match="few actions in each state"):
            model.set_task(**task)
        for deterministic in (True, False):
            assert np.abs(model.predict(PLACES, deterministic=deterministic)[0] - homing(PLACES)).max() < 0.15
        np.testing.assert_allclose(model.as_module()(torch.tensor(PLACES)), actions_of(model), atol=1e-4)
    with pytest.warns(UserWarning):
        west = actions_of(model.set_task(transition_reward=lambda *transition: -eastward(*transition)))
        assert (actions_of(model.set_task(transition_reward=eastward)) - west)[:, 0].mean() > 0.02
    assert np.abs(actions_of(model.finetune(20)) - homing(PLACES)).max() < 0.15


def test_limits_are_only_where_the_data_demands_them(narrow, wide):
    assert SF("MlpPolicy", Room(), **SMALL).learn_offline(wide, 201).policy.limits is None
    assert SF("MlpPolicy", Room(), limit_actions=False, **SMALL).learn_offline(narrow, 201).policy.limits is None
    model = SF("MlpPolicy", Room(), train_freq=500, **SMALL).learn_offline(narrow, 201)
    before = model.policy.room(PLACES).reach
    np.testing.assert_array_equal(model.learn_offline(narrow, 1).policy.room(PLACES).reach, before)
    with pytest.raises(ValueError, match="trained within its limits"):
        model.limit_actions = False
    np.testing.assert_allclose(model.learn(2500).policy.room(PLACES).reach, (1 + before) / 2, atol=1e-5)
    assert model.learn(3000).policy.limits is None


def test_an_action_that_the_logs_never_take_is_barred():
    rng = np.random.default_rng(0)
    logs = Dataset.collect(grid(), 2000, lambda _: rng.choice([1, 3]), seed=0)
    model = SF("MlpPolicy", grid(), **SMALL).learn_offline(logs, 250)
    model.set_task(transition_reward=lambda _, actions, __: 1.0 * (actions != 1))
    assert set(model.predict(np.unique(logs.observations), deterministic=True)[0]) == {3}


def test_assess_gives_the_exact_values_of_a_finite_world():
    env = gym.make("SR/GridWorld-v0", layout="S...", max_episode_steps=20)
    logs = Dataset.collect(env, 4000, seed=0)
    found = SR("MlpPolicy", env, gamma=0.9).learn_offline(logs).set_task(goal=3).assess()
    discounts = 0.9 ** np.arange(20)
    assert found.value == pytest.approx(discounts[2:].sum()) and found.interval[0] < found.value < found.interval[1]
    assert found.logged_value == pytest.approx(((logs.next_observations == 3).reshape(-1, 20) @ discounts).mean())
    assert found.support == 1 and found.trusted and "Trusted         yes" in str(found)


def test_assess_finds_the_true_value_and_distrusts_a_worse_policy(wide, monkeypatch):
    model = SF("MlpPolicy", Room(), gamma=0.9, **SMALL).learn_offline(wide, 10).set_task(transition_reward=eastward)
    for push, trusted in ((0.5, True), (-0.5, False)):
        monkeypatch.setattr(model.policy, "act", lambda _, states, *__, push=push: np.tile([push, 0], (len(states), 1)))
        places = (wide.observations[::40, :1] + push / 4 * np.arange(1, 41)).clip(0, 4)
        found, true = model.assess(), (places @ 0.9 ** np.arange(40)).mean()
        assert found.interval[0] < true < found.interval[1] and found.trusted == trusted
        assert found.value == pytest.approx(true, abs=1)


def test_assess_distrusts_actions_that_the_logs_lack(narrow, tmp_path):
    model = SF("MlpPolicy", Room(), **SMALL).learn_offline(narrow, 10)
    model.set_task(transition_reward=lambda _, actions, __: actions[:, 0]).save(tmp_path / "model")
    with pytest.raises(ValueError, match="pass the dataset"):
        (model := SF.load(tmp_path / "model")).assess()
    assert (found := model.assess(narrow)).support < 0.5 and not found.trusted


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("agent", [SF, FB])
def test_finetune_improves_one_task_and_leaves_the_others(agent, wide, tmp_path):
    def to_spot(places):
        return -np.abs(places - [1, 3]).sum(1)

    model = agent("MlpPolicy", Room(), n_sweeps=0, gamma=0.9, **SMALL).learn_offline(wide, 2)
    other = actions_of(model.set_task(goal=[3, 1]))
    assert last_place(model.set_task(reward=to_spot), Room()) != pytest.approx([1, 3], abs=0.3)
    assert last_place(model.finetune(400), Room()) == pytest.approx([1, 3], abs=0.3)
    tuned = actions_of(model)
    np.testing.assert_allclose(model.as_module()(torch.tensor(PLACES)), tuned, atol=1e-5)
    model.save(tmp_path / "model")
    for each in (model, agent.load(tmp_path / "model")):
        np.testing.assert_array_equal(actions_of(each), tuned)
        np.testing.assert_array_equal(actions_of(each.set_task(goal=[3, 1])), other)
        np.testing.assert_array_equal(actions_of(each.set_task(reward=to_spot)), tuned)
    spot = wide.next_observations[77]
    model.set_task(reward=lambda places: to_spot(places) - 100 * (places == spot).all(1))
    assert not np.array_equal(actions_of(model), tuned)
    assert pickle.loads(pickle.dumps(model.set_task(goal=[3, 1])))._active.specialists


def test_a_short_finetune_does_not_replace_a_better_policy(tmp_path):
    SF("MlpPolicy", grid(), seed=0).learn_offline(Dataset.collect(grid(), 2000, seed=0), 20).save(tmp_path / "model")
    model, cells = SF.load(tmp_path / "model").set_task(goal=15), np.arange(16)
    before = model.predict(cells, deterministic=True)[0]
    copy = pickle.loads(pickle.dumps(model.finetune(2)))
    np.testing.assert_array_equal(copy.predict(cells, deterministic=True)[0], before)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("agent", [SR, SF, FB, ChainSwitch])
def test_learn_practises_the_task(agent):
    env = gym.make("SR/GridWorld-v0", layout="...S...", rewards={(0, 0): 1}, max_episode_steps=20)
    settings = {"exploration_initial_eps": 0.1, "roaming": 0} | ({} if agent is SR else {"train_freq": 20})
    model = agent("MlpPolicy", env, seed=0, **settings).learn_offline(Dataset.collect(env, 2000, seed=0), 100)
    assert np.median(model.set_task(goal=6).learn(400).replay_buffer.next_observations[-200:]) >= 5
    assert np.median(model.set_task().learn(400).replay_buffer.next_observations[-200:]) <= 1


def test_logs_with_no_rewards_are_valued_by_the_training_reward():
    paid = gym.make("SR/GridWorld-v0", layout="S..", rewards={(0, 2): 1}, max_episode_steps=20)
    model = SR("MlpPolicy", paid).learn_offline(Dataset.collect(paid, 1000, seed=0))
    unpaid = Dataset.collect(gym.wrappers.TransformReward(paid, lambda _: 0), 1000, seed=0)
    assert model.assess(unpaid).logged_value == pytest.approx(model.assess().logged_value)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_practice_plans_again_when_new_states_get_cells(monkeypatch):
    model = FBPiSwitch("MlpPolicy", "SR/FourRooms-v0", learning_starts=60, train_freq=20, seed=0).learn(80)
    n_cells, act, sizes = len(model.policy.cells), type(model.policy).act, []

    def noting(policy, plan, *arguments):
        sizes.append((len(plan.cells), len(policy.cells)))
        return act(policy, plan, *arguments)

    monkeypatch.setattr(type(model.policy), "act", noting)
    model.set_task(goal=model.replay_buffer.states[5])
    model.gradient_steps = 0
    model.learn(200)  # its fit leaves new cells due
    model.gradient_steps, model.exploration_initial_eps = 1, 0.0
    model.learn(25)
    assert sizes[-1][1] > n_cells and all(planned == held for planned, held in sizes)
