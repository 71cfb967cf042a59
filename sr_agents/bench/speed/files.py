"""Making, saving, loading and sampling data, and checkpoints. The files go to the current folder."""

from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from stable_baselines3.common.buffers import ReplayBuffer

from sr_agents.bench.config.lookup import needs_ogbench
from sr_agents.bench.speed import inputs
from sr_agents.bench.speed.envs import random_steps
from sr_agents.bench.speed.timing import Call, Rows, beside, in_turn, once
from sr_agents.common.names import make_env
from sr_agents.data.batches import Sampler
from sr_agents.data.codec import ActionCodec
from sr_agents.data.dataset import Dataset

COLLECTED_STEPS = (1000, 20_000)
#: Datasets, the bare env that each is made in, and how many episodes.
GENERATED = [
    ("pointmaze-large-stitch-v0", "pointmaze-large-v0", 100),
    ("antmaze-large-stitch-v0", "antmaze-large-v0", 20),
]
_BATCH, _BARE_STEPS = 256, 1000


@needs_ogbench
def datasets(seed: int) -> Rows:
    rows = {}
    for n in COLLECTED_STEPS:
        collect = partial(Dataset.collect, "CartPole-v1", n, seed=seed)
        times = in_turn(collect, random_steps(gym.make("CartPole-v1"), n, seed), rounds=3)
        rows[f"collect, {n:,} steps of CartPole (peer: the steps alone)"] = beside(*times)
    for name, bare_id, episodes in GENERATED:
        generate = partial(Dataset.generate, name, seed, episodes=episodes, cache_dir="generated")
        ours, bare = once(generate), once(random_steps(gym.make(f"ogbench:{bare_id}"), _BARE_STEPS, seed))
        n = len(generate())
        rows[f"generate, {n:,} steps of {name} (peer: the steps alone)"] = beside(ours, bare * n / _BARE_STEPS)
    for problem in (inputs.ANT, inputs.POINT):
        rows |= _stored(problem, seed)
    return rows


def _stored(problem: inputs.Problem, seed: int) -> Rows:
    data, env = problem.data(seed), make_env(problem.env_id)
    arrays = {name: getattr(data, name) for name in ("observations", "actions", "rewards", "next_observations")}
    plain: dict[str, Any] = {
        name: column for name, column in vars(data.episodes()).items() if isinstance(column, np.ndarray)
    }
    buffer = ReplayBuffer(len(data), env.observation_space, env.action_space, "cpu")
    for name, column in arrays.items():
        getattr(buffer, name)[:, 0] = column
    buffer.full = True
    sampler = Sampler(data, ActionCodec(env.action_space), torch.Generator().manual_seed(seed))

    def load_plain() -> dict[str, np.ndarray]:
        with np.load("plain.npz") as file:
            return dict(file)

    calls: dict[str, list[Call]] = {
        "save, {} (peer: np.savez)": [partial(data.save, "data.npz"), partial(np.savez, "plain.npz", **plain)],
        "load, {} (peer: np.load)": [partial(Dataset.load, "data.npz"), load_plain],
        "a batch of 256, {} (peer: SB3's buffer)": [
            lambda: sampler.transitions(sampler.indices(_BATCH), 0.99),
            partial(buffer.sample, _BATCH),
        ],
        "from_arrays, {}": [partial(Dataset.from_arrays, **arrays, terminals=data.terminated)],
        "from_replay_buffer, {}": [partial(Dataset.from_replay_buffer, buffer)],
    }
    size = f"{len(data):,} steps of {problem.label}"
    return {label.format(size): beside(*in_turn(*pair)) for label, pair in calls.items()}


@needs_ogbench
def checkpoints(seed: int) -> Rows:
    rows = {}
    for problem, agents in ((inputs.GRID, ["SR", *inputs.DEEP_AGENTS]), (inputs.POINT, inputs.DEEP_AGENTS)):
        data, peer = problem.data(seed), problem.peer(seed)
        peer.learn(peer.learning_starts + 8)  # so that its optimisers have a state to save too
        models = [*(problem.trained(agent, data, seed) for agent in agents), peer]
        named = [(model, f"{type(model).__name__}.zip") for model in models]
        *saves, peer_save = in_turn(*(partial(model.save, path) for model, path in named))
        *loads, peer_load = in_turn(*(partial(type(model).load, path, device="cpu") for model, path in named))
        for agent, save, load in zip(agents, saves, loads, strict=True):
            times = {"save": save, "Peer's save": peer_save, "load": load, "Peer's load": peer_load}
            label = f"{agent}, {problem.label} (peer: {type(peer).__name__})"
            rows[label] = {f"{name}, ms": 1e3 * seconds for name, seconds in times.items()}
    return rows
