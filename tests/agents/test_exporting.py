"""`as_module` acts as `predict` does: as a module, through `torch.export`, and in onnxruntime."""

from functools import cache

import gymnasium as gym
import numpy as np
import onnxruntime
import pytest
import torch
from plane import Plane, wandering
from room import Room, goal_view
from small_agents import build, grid, pendulum
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize
from torch.utils._pytree import tree_leaves, tree_map
from write_format_1 import CASES, FOLDER

import sr_agents
from sr_agents import Dataset
from sr_agents.agents.parts.exporting import ByteSum
from sr_agents.common.arrays import row_bytes
from sr_agents.data.codec import as_stored

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


class Dropping(BaseFeaturesExtractor):
    def __init__(self, space):
        super().__init__(space, 8)
        self.layers = torch.nn.Sequential(torch.nn.Linear(3, 8), torch.nn.Dropout())

    def forward(self, observations):
        return self.layers(observations)


def seen(env, space, view):
    return gym.wrappers.TransformObservation(env, view, space)


def mixed():
    """Dict observations with every stored dtype, and float64 actions that are neither flat nor centred."""
    parts = {
        "place": gym.spaces.Box(0, 4, (2,), np.float64),
        "side": gym.spaces.Discrete(2, start=-1),
        "lamp": gym.spaces.Box(0, 255, (1,), np.uint8),
    }

    def view(place):
        return {"place": place.astype(float), "side": int(place[0] > 2) - 1, "lamp": np.uint8([60 * place[1]])}

    actions = gym.spaces.Box(1, 5, (1, 2), np.float64)
    room = gym.wrappers.TransformAction(Room(), lambda action: np.float32(action[0] - 3) / 2, actions)
    return seen(room, gym.spaces.Dict(parts), view)


def four_ways():
    moves = np.float32([[0, 1], [1, 0], [0, -1], [-1, 0]])
    return gym.wrappers.TransformAction(Room(), lambda action: moves[action - 3], gym.spaces.Discrete(4, start=3))


def dict_grid():
    space = gym.spaces.Dict(row=gym.spaces.Discrete(4), column=gym.spaces.Discrete(4))
    return seen(grid(), space, lambda index: {"row": index // 4, "column": index % 4})


def two_rooms():
    layout = "...#...\n##.#.##\n...#..."
    return gym.make("SR/GridWorld-v0", layout=layout, obs_type="coords", max_episode_steps=20)


def lava():
    return Plane(["######", "#...L#", "#T...#", "######"])


def apart():
    return Plane(["#########", "#..###..#", "#..###..#", "#########"])


CELLS, PATCHES = {"representation": "cells", "latent_dim": "auto"}, {"representation": "cells", "latent_dim": 24}
STEERING, DROPPING = {"graph": "steering"}, {"policy_kwargs": {"net_arch": [16], "features_extractor_class": Dropping}}
#: What the released checkpoints leave out.
NEW = {
    "steering-dict": ("ChainSwitch", mixed, STEERING),
    "steering-discrete": ("ChainSwitch", four_ways, STEERING | {"guidance": 1}),
    "steering-boundaries": ("ChainSwitch", lava, STEERING),
    "straight": ("ChainSwitch", Room, STEERING | {"planning": False}),
    "smoothed-box": ("ChainSwitch", pendulum, {"graph": "smoothed"}),
    "exact-dict": ("ChainSwitch", dict_grid, {}),
    "switch-patches": ("FBPiSwitch", lava, PATCHES),
    "switch-patches-flat": ("FBPiSwitch", four_ways, PATCHES | {"high_level": "none", "partition": "patches"}),
    "switch-states": ("FBPiSwitch", grid, CELLS),
    "FB-states": ("FB", two_rooms, CELLS),
    "FB-cut-off": ("FB", apart, {}),
    "FB-extractor": ("FB", pendulum, DROPPING),
    "SF-cut-off": ("SF", two_rooms, {}),
    "SF-GPI-dict": ("SF", mixed, {"n_sweeps": 0}),
    "SF-ensemble": ("SF", grid, {"n_sweeps": 0, "n_critics": 2, "n_atoms": 5, "batch_norm": True}),
}
EVERY = [name for name, case in CASES.items() if case.agent not in ("SR", "Router")] + list(NEW)


@cache
def case(name):
    """A model, and observations as its env gives them."""
    if name in CASES:
        model, data = getattr(sr_agents, CASES[name].agent).load(FOLDER / name), CASES[name].data()
    else:
        agent, make, settings = NEW[name]
        env = make()
        data = wandering(env, 3000) if isinstance(env, Plane) else Dataset.collect(env, 1000, seed=0)
        model = build(agent, env, **settings).learn_offline(data, 30)
    return model, model.blueprint.observations.decode(data.states[:: len(data) // 100])


def rows(observations, index):
    return tree_map(lambda values: values[index], observations)


def tensors(observations):
    return tree_map(torch.tensor, observations)


def reward(observations):
    flat = np.hstack([values.reshape(len(values), -1) for values in tree_leaves(observations)])
    return np.sin(flat @ np.linspace(0.5, 1, flat.shape[1]))


def set_task(model, observations, task):
    return model.set_task(**{"goal": {"goal": rows(observations, 7)}, "reward": {"reward": reward}, "own": {}}[task])


def exported(module, observations):
    example, batch = tensors(rows(observations, slice(3))), torch.export.Dim("batch")
    return torch.export.export(module, (example,), dynamic_shapes=(tree_map(lambda _: {0: batch}, example),))


def in_onnxruntime(module, observations):
    proto = torch.onnx.export(exported(module, observations), verbose=False).model_proto
    runtime = onnxruntime.InferenceSession(proto.SerializeToString())
    names = [each.name for each in runtime.get_inputs()]
    return lambda batch: runtime.run(None, dict(zip(names, tree_leaves(batch), strict=True)))[0]


def assert_predicts(actions, model, observations):
    # Row by row, as in an episode: in a batch, rounding decides whether a state is exactly at its goal.
    each = [model.predict(rows(observations, row), deterministic=True)[0] for row in range(len(actions))]
    np.testing.assert_allclose(np.asarray(actions), np.stack(each), rtol=0, atol=1e-4, strict=True)


@pytest.mark.parametrize("task", ["goal", "reward"])
@pytest.mark.parametrize("name", EVERY)
def test_the_module_acts_as_predict_does(name, task):
    model, observations = case(name)
    module = set_task(model, observations, task).as_module()
    assert_predicts(module(tensors(observations)), model, observations)


@pytest.mark.parametrize("name", ["SF", "SF-discrete", "SF-cnn", "SF-ensemble"])
def test_the_training_reward_gets_the_actor_critic(name):
    model, observations = case(name)
    assert_predicts(model.set_task().as_module()(tensors(observations)), model, observations)


@pytest.mark.parametrize(
    ("name", "task"),
    [("SF-ensemble", "own"), ("SF-GPI-dict", "reward"), ("FBPiSwitch-cnn", "goal"), ("FB-states", "goal")],
)
def test_torch_export_leaves_the_batch_size_free(name, task):
    model, observations = case(name)
    program = exported(set_task(model, observations, task).as_module(), observations)
    assert_predicts(program.module()(tensors(observations)), model, observations)


@pytest.mark.parametrize("name", ["steering-dict", "smoothed-box", "SF-cut-off"])
def test_onnxruntime_acts_as_predict_does(name):
    model, observations = case(name)
    run = in_onnxruntime(set_task(model, observations, "goal").as_module(), observations)
    for batch in (observations, rows(observations, slice(1))):
        assert_predicts(run(batch), model, batch)


@pytest.mark.parametrize("name", ["SF-cut-off", "FB-cut-off"])
def test_rows_that_are_cut_off_are_redirected(name):
    model, observations = case(name)
    with pytest.warns(UserWarning, match="no way to reach the goal"):
        set_task(model, observations, "goal")
    actions = model.as_module()(tensors(observations))
    assert_predicts(actions, model, observations)
    straight = model.predict({"observation": observations, "desired_goal": observations[7]}, deterministic=True)[0]
    assert not np.allclose(actions, straight, atol=1e-3)


def test_a_finite_state_that_the_data_lacks_is_located_as_in_predict():
    model, observations = case("FB-states")
    unseen = observations + np.random.default_rng(0).normal(size=observations.shape)
    assert_predicts(set_task(model, observations, "goal").as_module()(torch.tensor(unseen)), model, unseen)
    env = gym.make("SR/GridWorld-v0", layout="....#....", max_episode_steps=20)
    space = gym.spaces.Box(-20, 20, (1,), np.int64)
    env, every = seen(env, space, lambda index: np.array([3 * index])), np.arange(-3, 25)[:, None]
    model = build("ChainSwitch", env).learn_offline(Dataset.collect(env, 500, seed=0), 1).set_task(goal=[3])
    assert_predicts(model.as_module()(torch.tensor(every)), model, every)


def test_bytes_are_summed_exactly():
    rng, edges = np.random.default_rng(0), np.float32(2.0 ** np.arange(-149, 128))
    near_edges = np.r_[edges, np.nextafter(edges, 0), np.nextafter(edges, np.inf), np.finfo(np.float32).max]
    drawn = rng.integers(2**32, size=5000, dtype=np.uint32).view(np.float32)
    reals = np.r_[near_edges, -near_edges, drawn[np.isfinite(drawn)]]
    batch = {
        "a": reals,
        "b": rng.integers(-(2**63), 2**63, len(reals)),
        "c": rng.integers(256, size=len(reals), dtype=np.uint8),
    }
    expected = row_bytes(as_stored(batch))[:, None].view(np.uint8).sum(1)
    np.testing.assert_array_equal(ByteSum()(tensors(batch)), expected)


@pytest.mark.parametrize("name", ["SF", "FB", "FBPiSwitch", "ChainSwitch"])
def test_the_module_is_a_frozen_snapshot(name):
    data = Dataset.collect(pendulum(), 300, seed=0)
    model = build(name, pendulum(), **STEERING if name == "ChainSwitch" else {}).learn_offline(data, 4)
    observations = torch.tensor(data.observations)
    module = model.set_task(goal=data.observations[0]).as_module()
    before = module(observations)
    model.set_task(goal=data.observations[99]).learn_offline(Dataset.collect(pendulum(), 300, seed=1), 4)
    assert torch.equal(module(observations), before)
    assert not torch.equal(model.as_module()(observations), before)
    assert not any(part.training for part in module.modules())
    assert all(weight.requires_grad for weight in model.policy.parameters())


def test_under_vec_normalize_the_module_takes_the_envs_own_units():
    env = VecNormalize(DummyVecEnv([pendulum]))
    model, observations = build("SF", env).learn(100), case("SF")[1]
    assert_predicts(model.as_module()(torch.tensor(observations)), model, env.normalize_obs(observations))


def test_other_layouts_that_predict_takes():
    for name, turn in (
        ("FBPiSwitch-cnn", lambda x: x.movedim(-1, 1)),
        ("switch-states", lambda x: x[:, None].double()),
    ):
        model, observations = case(name)
        module = set_task(model, observations, "goal").as_module()
        assert_predicts(module(turn(tensors(observations))), model, observations)


def test_what_a_module_cannot_take_is_refused():
    model = build("FB", Room(goal_view)).learn_offline(Dataset.collect(Room(goal_view), 200, seed=0), 1)
    with pytest.raises(ValueError, match="call set_task first"):
        model.as_module()
    module, places = model.set_task(goal=[1, 1]).as_module(), torch.ones(3, 2)
    assert torch.equal(module({"observation": places}), module(places))
    with pytest.raises(ValueError, match="keeps the task"):
        module(goal_view(places))
    with pytest.raises(ValueError, match=r"a batch of shape \(2,\)"):
        module(places[0])
    with pytest.raises(ValueError, match="takes tensors"):
        module(places.numpy())
    with pytest.raises(ValueError, match="a dict with the keys"):
        set_task(*case("exact-dict"), "goal").as_module()({"row": places})
    with pytest.raises(ValueError, match="not trained"):
        build("FB").as_module()


@pytest.mark.parametrize("name", ["SR", "Router"])
def test_agents_that_are_not_networks_refuse(name):
    with pytest.raises(ValueError, match="Only SF, FB, FBPiSwitch and ChainSwitch"):
        getattr(sr_agents, name).load(FOLDER / name, **CASES[name].code).as_module()
