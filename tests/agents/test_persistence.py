"""A model that was saved, copied or given weights acts as the one that it came from."""

import io
import pickle

import gymnasium as gym
import numpy as np
import pytest
import torch
from small_agents import AGENTS, DEEP_AGENTS, build, every_agent, every_deep_agent, grid, pendulum, trained
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

from sr_agents import Dataset

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")  # so little training leaves goals out of reach
STATES = np.arange(16)


def reloaded(model, *env):
    model.save(file := io.BytesIO())
    return type(model).load(file, *env)


def assert_alike(model, other, states=STATES):
    np.testing.assert_allclose(*(each.value(states) for each in (model, other)), rtol=1e-4, atol=1e-5)
    np.testing.assert_allclose(*(each.predict(states, deterministic=True)[0] for each in (model, other)), atol=1e-4)


def random_call(model, make, states, rng):
    """One call of the interface, with arguments drawn by `rng`. Returns the model to go on with."""
    some, resets = states[rng.choice(len(states), 3, replace=False)], bool(rng.integers(2))
    slope = rng.normal(size=states[0].size)
    match rng.integers(8):
        case 0:
            model.learn(int(rng.integers(5, 90)), reset_num_timesteps=resets)
        case 1:
            data = Dataset.collect(make(), int(rng.integers(150, 400)), seed=int(rng.integers(99)))
            model.learn_offline(data, 6, reset_num_timesteps=resets)
        case 2:
            model.set_task(goal=some[0])
        case 3:
            model.set_task(reward=lambda batch: np.sin(batch.reshape(len(batch), -1) @ slope))
        case 4:
            model.set_task(observations=some, rewards=[1.0, 0.5, -1.0])
        case 5:
            model.set_task()
        case 6:
            model.set_env(make_vec_env(make, int(rng.integers(1, 3))))
        case 7:
            return reloaded(model, make())
    return model


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize(("name", "make"), [*((n, grid) for n in AGENTS), *((n, pendulum) for n in DEEP_AGENTS)])
def test_after_any_calls_a_loaded_model_acts_as_the_live_one(name, make, seed):
    rng, data = np.random.default_rng([seed, *name.encode()]), Dataset.collect(make(), 300, seed=0)
    model, states = build(name, make()).learn_offline(data, 6), np.unique(data.states, axis=0)[:200]
    for _ in range(8):
        model = random_call(model, make, states, rng)
        assert_alike(model, reloaded(model), states[::5])


@every_agent
def test_a_loaded_model_says_when_its_reward_function_is_needed_again(name):
    def corridor(steps):
        return gym.make("SR/GridWorld-v0", layout="S.......", max_episode_steps=steps)

    model = build(name, corridor(2)).learn_offline(Dataset.collect(corridor(2), 200, seed=0), 6)
    loaded = reloaded(model.set_task(reward=lambda cells: 1.0 * cells))
    with pytest.warns(UserWarning, match="call set_task with it again"):
        loaded.learn_offline(Dataset.collect(corridor(99), 600, seed=0), 6)


@every_agent
@pytest.mark.parametrize("task", [{"goal": 9}, {"reward": np.sqrt}])
def test_a_pickled_model_and_a_saved_policy_act_alike(name, task, tmp_path):
    model = trained(name).set_task(**task)
    assert_alike(model, pickle.loads(pickle.dumps(model)))
    model.policy.save(tmp_path / "policy")
    for policy in (model.policy, type(model.policy).load(tmp_path / "policy")):
        np.testing.assert_array_equal(*(each.predict(STATES, deterministic=True)[0] for each in (model, policy)))


@every_agent
@pytest.mark.parametrize("assign", [False, True])
def test_new_weights_count_at_once_while_a_goal_is_set(name, assign):
    model, other = trained(name).set_task(goal=9), trained(name).set_task(goal=9)
    other.learn_offline(other.replay_buffer, 60)
    model.predict(0)
    model.policy.double().float().load_state_dict(other.policy.state_dict(), assign=assign)
    assert_alike(model, other)


@every_deep_agent
def test_weights_that_are_not_finite_do_not_replace_a_checkpoint(name, tmp_path):
    model = trained(name)
    model.save(tmp_path / "model")
    next(model.policy.parameters()).data.fill_(torch.nan)
    with pytest.raises(FloatingPointError, match="nothing was saved"):
        model.save(tmp_path / "model")
    assert np.isfinite(type(model).load(tmp_path / "model").value(STATES)).all()


def test_loading_with_an_env_that_lacks_the_normaliser_names_the_new_units():
    model = build("SF", VecNormalize(make_vec_env(pendulum))).learn(100)
    with pytest.warns(UserWarning, match="unnormalised"):
        reloaded(model, pendulum())


def test_a_discrete_space_keeps_its_dtype():
    env = gym.wrappers.TransformObservation(grid(), np.int16, gym.spaces.Discrete(16, dtype=np.int16))
    assert reloaded(build("SR", env).learn(50), env).observation_space.dtype == np.int16


def test_a_policy_is_pickled_without_its_agent_and_a_checkpoint_keeps_the_exploration_rate():
    model = build("SF").learn(100).set_task(reward=lambda cells: cells)
    assert reloaded(model).exploration_rate == model.exploration_rate
    with pytest.raises(ValueError, match="copy of a policy has no task"):
        pickle.loads(pickle.dumps(model.policy)).predict(0)
