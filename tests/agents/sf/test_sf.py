"""SF and Router against answers worked out on paper, and the arguments of SB3's scripts."""

import runpy
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.noise import NormalActionNoise
from stable_baselines3.common.torch_layers import NatureCNN

from sr_agents import SF, Dataset, Router
from sr_agents.agents.parts.action_terms import best_actions, evaluate
from sr_agents.data.codec import ActionCodec

SMALL = {"policy_kwargs": {"net_arch": [32]}, "batch_size": 32, "n_features": 4, "seed": 0}
FAST = SMALL | {"gamma": 0.5, "tau": 0.1, "learning_rate": lambda left: 1e-2 * left}
RIGHT, LEFT, CELLS = 1, 3, np.arange(3)


def corridor(layout="...", **kwargs):
    return gym.make("SR/GridWorld-v0", layout=layout, max_episode_steps=10, **kwargs)


def one_hot(observations):
    return np.eye(3)[observations]


@pytest.fixture(scope="module")
def chain():
    """Three cells in a row. Arriving in the last pays 2."""
    env = corridor(rewards={(0, 2): 2.0})
    model = SF("MlpPolicy", env, features=one_hot, rank=16, **FAST | {"learning_rate": 3e-3})
    return model.learn_offline(Dataset.collect(env, 1000, seed=0), 1200)


def test_the_reward_is_paid_on_arrival_and_a_value_counts_its_own_state(chain):
    np.testing.assert_allclose(chain.set_task().value(CELLS), [1, 2, 4], atol=0.15)
    np.testing.assert_allclose(chain.q_values(1), [2, 4, 2, 1], atol=0.15)


@pytest.mark.parametrize(
    "task",
    [
        {"goal": 0},
        {"reward": lambda cells: cells == 0},
        {"observations": CELLS, "rewards": [1, 0, 0]},
        {"observations": [0], "rewards": [1]},
        {"transition_reward": lambda cells, actions, arrivals: arrivals == 0},
    ],
)
@pytest.mark.parametrize(("n_sweeps", "error"), [(0, 0.2), (200, 0.01)])
def test_every_form_of_a_new_task_gets_its_optimal_values(chain, task, n_sweeps, error):
    chain.n_sweeps = n_sweeps
    chain.set_task(**task)
    assert chain.predict([1, 2], deterministic=True)[0].tolist() == [LEFT, LEFT]
    np.testing.assert_allclose(chain.value(CELLS), [2, 1, 0.5], atol=error)


def test_successor_features_are_discounted_visits_in_the_users_units(chain):
    successors = chain.set_task(goal=0).successor_features(CELLS)
    assert successors.shape == (3, 4, 3)
    np.testing.assert_allclose(successors[2, LEFT], [1, 1, 0], atol=0.01)
    np.testing.assert_allclose(successors[1, RIGHT], [0.5, 0.5, 1], atol=0.01)


def test_a_reward_need_not_be_linear_in_the_features(chain):
    chain.set_task(transition_reward=lambda cells, actions, arrivals: actions == np.array([2, 0, 1])[cells])
    assert chain.predict(CELLS, deterministic=True)[0].tolist() == [2, 0, 1]
    np.testing.assert_allclose(chain.q_values(CELLS).max(1), 2, atol=0.01)


def test_nothing_is_earned_after_termination():
    env = corridor("..G")
    model = SF("MlpPolicy", env, rank=16, **FAST).learn_offline(Dataset.collect(env, 1000, seed=0), 500)
    np.testing.assert_allclose(model.q_values([0, 1])[:, RIGHT], [0.5, 1], atol=0.05)
    np.testing.assert_allclose(model.set_task(goal=2).q_values([0, 1])[:, RIGHT], [0.5, 1], atol=0.01)


def test_the_closed_form_continuous_action_is_the_best_on_a_fine_grid():
    codec = ActionCodec(spaces.Box(-1, 1, (1,)))
    coefficients = torch.randn(200, 3, generator=torch.Generator().manual_seed(0))
    grid = torch.linspace(-1, 1, 2001)
    best = (coefficients @ torch.stack([grid**0, grid, grid**2])).amax(1)
    torch.testing.assert_close(evaluate(coefficients, best_actions(coefficients, codec), codec), best)


class Slider(gym.Env):
    """A point on a line, moved by an action whose range is not [-1, 1]."""

    observation_space, action_space = spaces.Box(-1, 1, (1,)), spaces.Box(0, 4, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place = self.np_random.uniform(-1, 1, 1).astype(np.float32)
        return self.place, {}

    def step(self, action):
        self.place = (self.place + 0.15 * (action - 2)).clip(-1, 1).astype(np.float32)
        return self.place, float(self.place[0]), False, False, {}


def test_offline_with_continuous_actions_every_task_leads_to_its_best_place():
    env = gym.wrappers.TimeLimit(Slider(), 10)
    model = SF("MlpPolicy", env, rank=16, **FAST | {"gamma": 0.8}).learn_offline(
        Dataset.collect(env, 2000, seed=0), 800
    )
    for task, best in [({}, 1), ({"reward": lambda places: -places[:, 0]}, -1), ({"goal": [0.3]}, 0.3)]:
        model.set_task(**task)
        place, _ = env.reset(seed=1)
        for _ in range(10):
            place = env.step(model.predict(place, deterministic=True)[0])[0]
        assert place[0] == pytest.approx(best, abs=0.2)
        assert model.q_values(place).shape == () and model.successor_features(place).shape == (4,)


def test_the_arguments_of_dqn_and_sac_scripts_take_effect():
    arguments = {"learning_starts": 0, "tau": 1.0, "target_update_interval": 7, "max_grad_norm": 10, "n_steps": 2}
    env = gym.make("Pendulum-v1", max_episode_steps=10)
    sizes = {"policy_kwargs": {"net_arch": {"pi": [5], "qf": [6]}}}
    model = SF("MlpPolicy", env, train_freq=(2, "episode"), gradient_steps=-1, **SMALL | sizes, **arguments).learn(35)
    assert model.tau == 1.0 and model.replay_buffer.size() == 35
    actor_critic, target = model.policy.actor_critic, model.learner.reward.target
    assert (actor_critic.actor[0].out_features, actor_critic.critic.layers[0].out_features) == (5, 6)
    assert target.n_updates == 20
    assert not torch.equal(target.network.layers[0].weight, actor_critic.critic.layers[0].weight)
    model.train_freq = (1, "step")
    model.learn(7, reset_num_timesteps=False)
    assert target.n_updates == 42
    assert torch.equal(target.network.layers[0].weight, actor_critic.critic.layers[0].weight)


@pytest.mark.parametrize("n_envs", [1, 4])
def test_each_transition_gets_as_many_updates_with_any_number_of_envs(n_envs):
    model = SF("MlpPolicy", make_vec_env("CartPole-v1", n_envs), learning_starts=0, **SMALL).learn(64)
    assert (model.learner.reward.target.n_updates, model.learner.universal_target.n_updates) == (16, 2)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"ent_coef": "automatic"}, "ent_coef must be"),
        ({"ent_coef": -1}, "ent_coef must be"),
        ({"action_noise": 0.1}, "action_noise must be"),
        ({"action_noise": NormalActionNoise(np.zeros(1), np.ones(1))}, "action_noise is for Box"),
        ({"use_sde": True}, "use_sde has no meaning for SF"),
        ({"train_freq": (1, "epoch")}, "train_freq must be"),
        ({"tau": 0}, "tau must be"),
        ({"features": 8}, "features must be callable"),
        ({"features": lambda batch: batch[:, 0]}, "a row of features for each"),
        ({"features": lambda batch: batch * np.nan}, "NaN"),
    ],
)
def test_bad_arguments_are_refused_by_name(arguments, message):
    with pytest.raises(ValueError, match=message):
        SF("MlpPolicy", "CartPole-v1", **arguments)


def test_an_sb3_extractor_trains_and_the_users_features_see_the_envs_own_images():
    env = corridor(obs_type="image")
    extractor = {"features_extractor_class": NatureCNN, "features_extractor_kwargs": {"features_dim": 8}}
    features = lambda images: env.unwrapped.cell_of(images[0])[1] + np.zeros((len(images), 1))  # noqa: E731
    model = SF("CnnPolicy", env, features=features, **SMALL | {"policy_kwargs": extractor})
    weights = model.policy.features.encoder.extractor.cnn[0].weight
    before = weights.clone()
    model.learn_offline(Dataset.collect(env, 50, seed=0), 2)
    assert not torch.equal(weights, before)
    images = torch.tensor(model.replay_buffer.states)
    torch.testing.assert_close(model.policy.features.encoder.once_each(images), model.policy.features.encoder(images))


def test_a_router_values_each_policy_exactly_and_picks_the_best(tmp_path):
    policies = [lambda cell: LEFT, lambda cell: RIGHT]
    router = Router("MlpPolicy", corridor(), policies=policies, features=one_hot, **FAST).learn(100)
    router.learn_offline(Dataset.collect(corridor(), 1000, seed=0), 400)
    router.set_task(observations=CELLS, rewards=[3, 0, 4]).save(tmp_path / "router")
    np.testing.assert_allclose(router.policy_values(CELLS), [[6, 4], [6, 8], [3, 8]], atol=0.2)
    with pytest.raises(ValueError, match="pass policies="):
        Router.load(tmp_path / "router", features=one_hot)
    loaded = Router.load(tmp_path / "router", policies=policies, features=one_hot)
    assert loaded.predict(CELLS)[0].tolist() == [LEFT, RIGHT, RIGHT]
    with pytest.raises(ValueError, match="policies must be"):
        Router("MlpPolicy", corridor())
    with pytest.raises(ValueError, match=r"policies\[0\]"):
        Router("MlpPolicy", corridor(), policies=[lambda cell: 9]).learn_offline(router.replay_buffer, 1)


@pytest.mark.slow
def test_the_routing_example_beats_every_specialist():
    returns = runpy.run_path(Path(__file__).parents[3] / "examples" / "route_ppo_specialists.py")["main"]()
    assert returns.pop("router") > max(returns.values())


@pytest.mark.slow
@pytest.mark.parametrize(("env_id", "steps", "least"), [("CartPole-v1", 20_000, 400), ("Pendulum-v1", 3_000, -200)])
def test_defaults_learn(env_id, steps, least):
    model = SF("MlpPolicy", env_id, seed=0).learn(steps)
    assert evaluate_policy(model, make_vec_env(env_id, 20, seed=0), 20)[0] > least
