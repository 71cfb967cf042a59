"""`preset="paper"` against the paper's description, one row at a time."""

import copy
import math

import gymnasium as gym
import numpy as np
import pytest
import torch

from sr_agents import Dataset, FBPiSwitch
from sr_agents.data.batches import Sampler

N, D, GAMMA = 20, 6, 0.99
SMALL = {"preset": "paper", "latent_dim": D, "batch_size": N, "policy_kwargs": {"net_arch": [16]}, "seed": 0}


def prepared(env, data, **settings):
    model = FBPiSwitch("MlpPolicy", env, **SMALL | settings).learn_offline(data, 6)
    return model, Sampler(model.replay_buffer, model.blueprint.actions, model.generator)


def on_sphere(vector):
    return vector / vector.norm() * math.sqrt(D)


class Rows:
    """The networks as they are now, called on one observation at a time."""

    def __init__(self, model):
        self.policy, self.target = copy.deepcopy((model.policy, model.learner.target.network))

    def inputs(self, observation, z):
        return torch.cat([self.policy.encoder(observation[None])[0], z])

    def B(self, observation):
        return on_sphere(self.policy.backward_map.layers(self.policy.encoder(observation[None]))[0])

    def heads(self, observation, z, target=False):
        return [
            head(self.inputs(observation, z)) for head in (self.target if target else self.policy.forward_map).heads
        ]

    def F(self, observation, z, target=False):
        return sum(self.heads(observation, z, target)) / 2


def test_the_preset_has_the_papers_sizes_and_any_of_them_can_be_replaced(tmp_path):
    model = FBPiSwitch("MlpPolicy", "Pendulum-v1", preset="paper")
    layers = model.policy.forward_map.heads[1]
    assert [layer.out_features for layer in layers if isinstance(layer, torch.nn.Linear)] == [512, 512, 512, 128]
    assert {type(layer) for layer in layers} == {torch.nn.Linear, torch.nn.LayerNorm, torch.nn.GELU}
    assert (model.batch_size, model.learning_rate, model.tau, model.advantage) == (1024, 3e-4, 0.005, "proxy")
    assert [phase.share * model.learner.default_budget(None) for phase in model.learner.phases] == pytest.approx(
        [1_000_000, 500_000]
    )
    extras = {"value_weight": 1.0, "smoothness_weight": 1.0, "gamma": 0.995}
    changed, _ = prepared("Pendulum-v1", Dataset.collect("Pendulum-v1", 200, seed=0), **extras)
    changed.save(tmp_path / "model")
    loaded = FBPiSwitch.load(tmp_path / "model")
    assert (loaded.gamma, loaded.expectile, loaded.settings.activation) == (0.995, 0.7, torch.nn.GELU)
    assert loaded.settings == changed.settings and changed.lr_schedule(0.01) == 3e-4


@pytest.mark.parametrize("env", ["Pendulum-v1", "FrozenLake-v1"])
@torch.no_grad()
def test_stage_1_equals_a_loop_over_the_batch(env):
    with torch.enable_grad():
        model, sampler = prepared(env, Dataset.collect(env, 400, seed=0))
        batches = [model.learner.sample_steps(sampler) for _ in range(5)]
        batch, rows = max(batches, key=lambda each: each.terminated.sum()), Rows(model)
        metrics = model.learner.update_stage_1(batch)
    assert batch.terminated.any() == (env == "FrozenLake-v1")
    inverse = torch.linalg.inv(model.policy.covariance + 0.01 * torch.eye(D))
    states, measure, low_level = batch.observations, 0, 0

    def reward(state, z):
        return rows.B(state) @ inverse @ z / D

    for i, (s, after, ended) in enumerate(zip(states, batch.next_observations, batch.terminated, strict=True)):

        def next_value(z, after=after, ended=ended):
            return reward(after, z) if ended else rows.F(after, z) @ z

        g = batch.futures[i] if i < 10 else s if i < 14 else states[i - 1]
        z = rows.B(states[i - 2]) if i % 2 else on_sphere(batch.noise[i])
        onward = float(torch.equal(g, after)) if ended else rows.F(after, z, target=True) @ rows.B(g)
        weight = 0.7 if reward(s, z) + GAMMA * next_value(z) - rows.F(s, z) @ z >= 0 else 0.3
        for forward in rows.heads(s, z):
            measure += weight * (float(torch.equal(g, s)) + GAMMA * onward - forward @ rows.B(g)) ** 2 / (2 * N)

        if i < 10:
            z = rows.B(batch.goals[i] if i < 5 else s if i < 7 else states[i - 1])
        else:
            z = on_sphere(batch.noise[2 * (i - 10) + 1])
        output, action = rows.policy.low_level.layers(rows.inputs(s, z)), batch.actions[i]
        log_likelihood = output.log_softmax(0)[action] if action.ndim == 0 else -0.5 * ((output - action) ** 2).sum()
        low_level -= math.exp(min(3 * (next_value(z) - rows.F(s, z) @ z), 5)) * log_likelihood / N
    assert float(metrics["measure_loss"]) == pytest.approx(float(measure), rel=1e-5)
    assert float(metrics["low_level_loss"]) == pytest.approx(float(low_level), rel=1e-5)


@pytest.mark.parametrize("advantage", ["proxy", "exact"])
@torch.no_grad()
def test_stage_2_equals_a_loop_over_the_batch(advantage):
    with torch.enable_grad():
        model, sampler = prepared("Pendulum-v1", Dataset.collect("Pendulum-v1", 400, seed=0), advantage=advantage)
        batch, rows = model.learner.sample_stage_2(sampler), Rows(model)
        metrics = model.learner.update_stage_2(batch)
    loss = 0
    for i, (s, w) in enumerate(zip(batch.observations, batch.subgoals, strict=True)):
        z, z_w = rows.B(batch.futures[i]) if i < 10 else on_sphere(batch.noise[i]), rows.B(w)
        reach = min(max((rows.F(s, z_w) @ z_w) / max(rows.F(w, z_w) @ z_w, 1e-12), 0), 1)
        gain = rows.F(s, z_w) @ z + reach * (rows.F(w, z) @ z) - rows.F(s, z) @ z
        if advantage == "exact":
            gain -= reach * (rows.F(w, z_w) @ z)
        loss += math.exp(min(0.1 * gain, 5)) * 0.5 * ((rows.policy.high_level(rows.inputs(s, z)) - z_w) ** 2).sum() / N
    assert float(metrics["high_level_loss"]) == pytest.approx(float(loss), rel=1e-5)


def test_futures_follow_the_papers_distributions_and_stay_in_their_episode():
    length = 2000
    clock = np.arange(3 * (length + 1), dtype=np.float32)[:, None]
    ends = clock[:, 0] % (length + 1) == length
    data = Dataset.from_arrays(observations=clock, actions=np.zeros_like(clock), terminals=ends)
    env = gym.make("MountainCarContinuous-v0").unwrapped
    env.observation_space = gym.spaces.Box(0, len(clock), (1,))
    model, sampler = prepared(env, data, batch_size=8000)
    first, second = model.learner.sample_steps(sampler), model.learner.sample_stage_2(sampler)

    def steps_and_room(batch, later):
        now = batch.observations[: len(later), 0]
        steps, room = later[:, 0] - now, length - now % (length + 1)
        assert (steps >= 1).all() and (steps <= room).all()
        return steps, room

    for batch, later in [(first, first.futures), (second, second.subgoals)]:
        steps, room = steps_and_room(batch, later)
        assert steps[room > 700].mean() == pytest.approx(100, rel=0.07)
    for batch, later in [(first, first.goals), (second, second.futures)]:
        steps, room = steps_and_room(batch, later)
        assert (steps / room).mean() == pytest.approx(0.5, abs=0.03)
