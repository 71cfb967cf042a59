"""Settings that the data chooses are logged, saved and readable, and a given one is obeyed."""

import io
import json
import pickle
from dataclasses import dataclass

import numpy as np
import pytest
from plane import TWO_WAYS, Plane, wandering
from small_agents import build, grid, pendulum
from stable_baselines3.common.logger import configure

import sr_agents
from sr_agents import Dataset
from sr_agents.agents.settings import DeepSettings

pytestmark = pytest.mark.filterwarnings("ignore:.*as near as it can")
ENVS = {"grid": grid, "pendulum": pendulum, "plane": lambda: Plane(TWO_WAYS)}


def trained(name, env, logs=None, **settings):
    data = wandering(ENVS[env](), 4000) if env == "plane" else Dataset.collect(ENVS[env](), 1000, seed=0)
    model = getattr(sr_agents, name)("MlpPolicy", ENVS[env](), seed=0, **settings)
    if logs:
        model.set_logger(configure(str(logs), ["json"]))
    return model.learn_offline(data, 8, log_interval=4)


def reloaded(model, **settings):
    model.save(file := io.BytesIO())
    return type(model).load(file, **settings)


@pytest.mark.parametrize(
    ("name", "env", "expected"),
    [
        ("ChainSwitch", "grid", {"graph": "exact", "n_landmarks": 16}),
        ("ChainSwitch", "plane", {"graph": "steering", "n_coordinates": 2}),
        ("ChainSwitch", "pendulum", {"graph": "smoothed", "n_landmarks": 50}),
        ("FB", "grid", {"representation": "cells", "partition": "states", "latent_dim": 16, "gamma": 0.98}),
        ("FB", "pendulum", {"representation": "learned", "n_steps": 1, "fourier_features": False}),
        ("FBPiSwitch", "plane", {"representation": "cells", "partition": "patches", "n_coordinates": 2}),
        ("SF", "grid", {"finite_states": True, "observation_features": True, "n_steps": 1}),
        ("SF", "pendulum", {"finite_states": False}),
    ],
)
def test_a_choice_is_readable_logged_once_saved_and_can_be_given_back(name, env, expected, tmp_path):
    model = trained(name, env, tmp_path)
    first, second = map(json.loads, (tmp_path / "progress.json").read_text().splitlines())
    assert expected.items() <= model.choices.items() and reloaded(model).choices == model.choices
    assert all(getattr(model, key) == first[f"auto/{key}"] == value for key, value in expected.items())
    assert not any(key.startswith("auto/") for key in second)
    given = trained(name, env, **model.choices)
    states = model.replay_buffer.states[:50]
    assert not given.choices.keys() & expected.keys()
    np.testing.assert_array_equal(*(each.set_task(goal=states[9]).value(states) for each in (given, model)))


@pytest.mark.parametrize(
    ("name", "env", "settings", "holds"),
    [
        ("ChainSwitch", "grid", {"graph": "steering"}, lambda policy: policy.graph.is_steered),
        ("ChainSwitch", "pendulum", {"graph": "steering"}, lambda policy: policy.graph.is_steered),
        ("ChainSwitch", "plane", {"graph": "smoothed"}, lambda policy: policy.graph.n_actions == 9),
        ("ChainSwitch", "plane", {"n_landmarks": 30}, lambda policy: len(policy.graph) == 30),
        ("ChainSwitch", "plane", {"n_coordinates": 1}, lambda policy: policy.graph.points.shape[1] == 1),
        ("FBPiSwitch", "plane", {"n_coordinates": 1, "partition": "patches"}, lambda p: p.cells.points.shape[1] == 1),
        ("FBPiSwitch", "plane", {"n_steps": 3}, lambda policy: policy.measure.n_steps == 3),
        ("FBPiSwitch", "grid", {"partition": "patches"}, lambda policy: not policy.cells.is_exact),
        ("FB", "pendulum", {"fourier_features": True}, lambda policy: policy.encoder.amplitude == 1),
        ("SF", "grid", {"finite_states": False}, lambda policy: not policy.features.is_finite),
        ("SF", "grid", {"observation_features": False}, lambda p: p.features.given.start == p.features.given.stop),
    ],
)
def test_a_given_setting_overrides_the_data(name, env, settings, holds):
    model = trained(name, env, **settings)
    assert holds(model.policy) and holds(reloaded(model).policy) and not settings.keys() & model.choices.keys()


def test_a_choice_follows_new_data_until_it_is_given_and_again_after_auto():
    few, many = (wandering(Plane(TWO_WAYS), n) for n in (1000, 3000))
    model = build("ChainSwitch", Plane(TWO_WAYS)).learn_offline(few, 1)
    for_few, for_many = model.n_landmarks, reloaded(model).learn_offline(many, 1).n_landmarks
    assert for_few < for_many and reloaded(model, n_landmarks=for_few).learn_offline(many, 1).n_landmarks == for_few
    model.n_landmarks = for_few
    assert len(model.learn_offline(many, 1).policy.graph) == for_few
    model.n_landmarks = "auto"
    assert model.n_landmarks == for_few and model.learn_offline(many, 1).n_landmarks == for_many


@pytest.mark.parametrize(
    ("name", "env", "settings", "message"),
    [
        ("ChainSwitch", "plane", {"graph": "exact"}, "needs Discrete actions and states that repeat"),
        ("ChainSwitch", "plane", {"graph": "exakt"}, "graph must be 'exact', 'smoothed' or 'steering', not 'exakt'"),
        ("FBPiSwitch", "plane", {"partition": "states"}, "only with Discrete actions"),
        ("FB", "grid", {"partition": "patches"}, "only FBPiSwitch has patches"),
        ("ChainSwitch", "grid", {"gamma": "auto"}, "gamma must be a valid number"),
        ("SF", "grid", {"tau": float("nan")}, "tau must be"),
        ("SF", "grid", {"train_freq": (1, "day")}, "train_freq must be"),
    ],
)
def test_a_setting_that_cannot_hold_is_refused(name, env, settings, message):
    with pytest.raises(ValueError, match=message):
        trained(name, env, **settings)


def test_numbers_are_taken_as_scripts_write_them():
    model = build("FB", buffer_size=1e5, n_heads=np.int64(2), n_steps=None, gamma=None, train_freq=[1, "episode"])
    assert (model.buffer_size, model.n_heads, model.train_freq) == (100_000, 2, (1, "episode"))
    assert type(model.buffer_size) is int and model.n_steps == model.gamma == "auto"


def test_a_users_subclass_keeps_the_checks_and_its_own_fields_as_they_are():
    @dataclass
    class Mine(DeepSettings):
        gamma: float = 0.9
        widths: list[int] = ()
        depth: int = "auto"

    assert Mine(widths=(1.5,)).widths == (1.5,)
    assert Mine().choose("depth", 3) == 3 and Mine(depth=2).choose("depth", 3) == 2
    with pytest.raises(ValueError, match="gamma must be less than 1"):
        Mine(gamma=2)


def test_a_setting_that_is_given_back_is_chosen_again():
    model = build("SF", train_freq=50)
    model.train_freq = None
    assert model.learn(90)._n_updates > 10 and model.train_freq == 4
    model = sr_agents.FB("MlpPolicy", grid(), gamma=0.5, learning_rate=0.5)
    model.gamma = model.learning_rate = "auto"
    model = pickle.loads(pickle.dumps(model)).learn_offline(data := Dataset.collect(grid(), 300, seed=0), 2)
    assert (model.gamma, model.learning_rate) == (0.98, 0.006)
    model = reloaded(trained("FBPiSwitch", "grid", expectile=0.6), expectile="auto")
    assert model.learn_offline(data, 2).choices["expectile"] == 0.98
    assert reloaded(trained("FB", "pendulum", latent_dim=8), latent_dim="auto").latent_dim == 8


@pytest.mark.parametrize(
    ("name", "setting", "value"),
    [
        ("SF", "observation_features", False),
        ("SF", "rank", 3),
        ("FB", "n_heads", 2),
        ("ChainSwitch", "policy_kwargs", {}),
    ],
)
def test_what_shapes_the_networks_cannot_change_under_them(name, setting, value):
    with pytest.raises(ValueError, match=f"{setting} shapes the networks"):
        setattr(build(name), setting, value)
