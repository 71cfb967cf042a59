"""The soft actor-critic, through `SF`, against answers worked out on paper."""

import io

import gymnasium as gym
import numpy as np
import pytest
from room import CORNER, Room, last_place
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.noise import NormalActionNoise, OrnsteinUhlenbeckActionNoise

from sr_agents import SF, Dataset

SMALL = {"policy_kwargs": {"net_arch": [32]}, "batch_size": 64, "rank": 4, "n_features": 2, "seed": 0}
BODY = {"n_critics": 2, "n_atoms": 51, "batch_norm": True}
SHOWN = np.zeros((4000, 1), np.float32)


class Bandit(gym.Env):
    """Each episode is one step, which pays `pay(action)`."""

    observation_space = gym.spaces.Box(-1, 1, (1,))

    def __init__(self, action_space, pay):
        self.action_space, self.pay = action_space, pay

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return SHOWN[0], {}

    def step(self, action):
        return SHOWN[0], float(self.pay(action)), True, False, {}


def trained(env, updates=800, **settings):
    model = SF("MlpPolicy", env, **SMALL | {"learning_rate": lambda left: 0.01 * (0.1 + left)} | settings)
    return model.learn_offline(Dataset.collect(env, 2000, seed=0), updates)


def parabola(unit=1.0):
    return Bandit(gym.spaces.Box(-1, 1, (1,)), lambda action: -unit * (action[0] - 0.2) ** 2)


@pytest.mark.parametrize(("unit", "critics"), [(1.0, BODY), (1000.0, BODY), (1000.0, {})])
def test_a_given_ent_coef_is_in_the_rewards_units(unit, critics):
    """The best policy is `exp(reward / ent_coef)`, a Gaussian whose variance is half of `ent_coef`."""
    actions = trained(parabola(unit), ent_coef=0.08 * unit, **critics).predict(SHOWN)[0]
    assert (actions.mean(), actions.std()) == pytest.approx((0.2, 0.2), abs=0.04)


def test_a_learned_ent_coef_gives_the_target_entropy():
    spread = 0.15
    model = trained(parabola(), 5000, ent_coef="auto_0.07", target_entropy=np.log(spread * np.sqrt(2 * np.pi * np.e)))
    assert model.predict(SHOWN)[0].std() == pytest.approx(spread, abs=0.015)
    assert model.predict(SHOWN, deterministic=True)[0].std() == pytest.approx(0, abs=1e-6)


@pytest.mark.parametrize("critics", [{}, {"n_atoms": 51}])
def test_discrete_actions_are_drawn_by_the_softmax_of_their_values(critics):
    rewards = np.array([0.0, 1.0, 2.0])
    model = trained(Bandit(gym.spaces.Discrete(3), rewards.item), ent_coef=1.0, **critics)
    shares = np.bincount(model.predict(SHOWN)[0]) / len(SHOWN)
    np.testing.assert_allclose(shares, np.exp(rewards) / np.exp(rewards).sum(), atol=0.03)


def test_offline_a_value_may_far_exceed_any_return_in_the_data():
    """Random actions seldom pay. The best one always does, which is worth 1 / (1 - gamma)."""
    actions = np.random.default_rng(0).uniform(-1, 1, (3000, 1))
    data = Dataset.from_arrays(
        observations=0 * actions, actions=actions, rewards=actions[:, 0] > 0.7, timeouts=np.arange(3000) % 2
    )
    model = SF("MlpPolicy", parabola(), **SMALL | BODY, gamma=0.8, tau=0.2, ent_coef=0.01, learning_rate=0.01)
    assert model.learn_offline(data, 800).q_values(SHOWN[0]) == pytest.approx(5, abs=0.5)


@pytest.mark.parametrize("kind", [NormalActionNoise, OrnsteinUhlenbeckActionNoise])
def test_action_noise_is_added_while_learning_follows_the_seed_and_is_saved(kind):
    def run(mean, sigma):
        model = SF(
            "MlpPolicy", make_vec_env(Room, 2, 0), action_noise=kind(np.full(2, mean), np.full(2, sigma)), **SMALL
        )
        return model.learn(80)

    state = np.random.get_state()[1].copy()
    model, again = run(0.0, 0.3), run(0.0, 0.3)
    np.testing.assert_array_equal(model.replay_buffer.actions, again.replay_buffer.actions)
    np.testing.assert_array_equal(np.random.get_state()[1], state)
    assert (run(2000.0, 0.0).replay_buffer.actions == 1).all()
    model.save(file := io.BytesIO())
    assert repr(SF.load(file).action_noise) == repr(model.action_noise)


@pytest.mark.parametrize(("limit", "gamma"), [(30, 0.95), (200, 0.98), (1000, 0.99)])
def test_gamma_follows_the_time_limit_and_then_stays(limit, gamma):
    env = gym.make("Pendulum-v1", max_episode_steps=limit)
    model = SF("MlpPolicy", env, **SMALL).learn_offline(Dataset.collect(env, 600, seed=0), 1)
    assert model.gamma == model.learn_offline(Dataset.collect("Pendulum-v1", 600, seed=0), 1).gamma == gamma


def test_a_body_gets_the_stronger_critics_and_learns_and_resumes_with_them():
    def wide(place):
        return np.r_[place, np.sin(place), np.cos(place), 0, 0].astype(np.float32)

    room = Room(wide, pay=lambda place: -np.linalg.norm(place - CORNER))
    model = SF("MlpPolicy", room, **SMALL, learning_starts=200).learn(1200)
    assert model.choices.items() >= BODY.items() and np.linalg.norm(last_place(model, room) - CORNER) < 0.7
    model.save(file := io.BytesIO())
    data, states = model.replay_buffer, model.replay_buffer.states[:20]
    values = [each.learn_offline(data, 20).value(states) for each in (model, SF.load(file))]
    np.testing.assert_array_equal(*values)


def test_a_new_model_takes_the_critics_of_the_parameters_that_it_is_given():
    source, model = trained(parabola(), 8, **BODY), SF("MlpPolicy", parabola(), **SMALL)
    model.set_parameters(source.get_parameters())
    assert model.n_atoms == 51 and model.q_values(SHOWN[0]) == source.q_values(SHOWN[0])


@pytest.mark.parametrize(("settings", "width"), [({}, 256), ({"policy_kwargs": {"net_arch": [128]}}, 128)])
def test_many_inputs_get_wider_layers_unless_net_arch_is_given(settings, width):
    SF("MlpPolicy", Room(lambda place: np.tile(place, 40)), **settings).save(file := io.BytesIO())
    assert SF.load(file).policy.actor_critic.actor[0].out_features == width


def test_with_many_numbers_and_discrete_actions_the_values_are_the_discounted_returns():
    env = gym.make("SR/GridWorld-v0", layout="......G", obs_type="onehot", max_episode_steps=30)
    model, cells = trained(env, 1600, gamma=0.8), np.eye(7, dtype=np.float32)[:6]
    assert model.n_atoms == 51
    np.testing.assert_allclose(model.q_values(cells)[:, 1], 0.8 ** np.arange(5, -1, -1), atol=0.05)
