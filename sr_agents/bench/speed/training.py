"""Updates and online steps, beside SB3's and beside a plain matrix product."""

from functools import partial
from typing import Any

import numpy as np
import torch
from gymnasium import spaces

import sr_agents
from sr_agents.agents.environments import SpacesOnly
from sr_agents.bench.config.lookup import needs_ogbench
from sr_agents.bench.speed import inputs
from sr_agents.bench.speed.timing import Call, Rows, beside, in_turn, once
from sr_agents.data.batches import Sampler
from sr_agents.data.dataset import Dataset

ONLINE_STEPS = 2000
MATMUL_SIDE, PAPER_EPISODES = 2048, 1000
_ANT_OBSERVATION, _ANT_ACTION, _EPISODE_ROWS = 29, 8, 1001


def phases_of(model: Any, data: Dataset) -> dict[str, Call]:
    """For each phase of offline training, a call that samples a batch of `data` and updates on it."""
    sampler = Sampler(data, model.blueprint.actions, model.generator)

    def update(phase: Any) -> None:
        phase.update(phase.sample(sampler))

    return {phase.name.replace("_", " "): partial(update, phase) for phase in model.learner.phases}


@needs_ogbench
def updates(seed: int) -> Rows:
    rows: Rows = {}
    for problem in (inputs.CART, inputs.ANT):
        data, peer = problem.data(seed), problem.peer(seed)
        peer.learn(peer.learning_starts + 1)
        calls = {}
        for agent in inputs.DEEP_AGENTS:
            model = problem.trained(agent, data, seed)
            for name, call in phases_of(model, model.replay_buffer).items():
                calls[f"{agent}, {name}, {problem.label} (peer: {type(peer).__name__})"] = call
        *ours, theirs = in_turn(*calls.values(), partial(peer.train, 1, peer.batch_size))
        rows |= {label: beside(seconds, theirs) for label, seconds in zip(calls, ours, strict=True)}
    return rows


def online_steps(seed: int) -> Rows:
    rows = {}
    for problem, agents in ((inputs.GRID, ["SR"]), (inputs.CART, inputs.DEEP_AGENTS)):
        theirs = once(partial(problem.peer(seed).learn, ONLINE_STEPS))
        for agent in agents:
            build = partial(getattr(sr_agents, agent), "MlpPolicy", problem.env_id, seed=seed, device="cpu")
            build(learning_starts=50).learn(60)  # loads whatever is compiled or imported late
            ours = once(partial(build().learn, ONLINE_STEPS))
            rows[f"{agent}, {problem.label}"] = beside(ours / ONLINE_STEPS, theirs / ONLINE_STEPS, unit="µs")
    return rows


def paper_update(seed: int) -> Rows:
    # The CPU goes first: once a GPU is in use, the clock is the wall's.
    return {device: _paper_update(device, seed) for device in ["cpu", *["cuda"] * torch.cuda.is_available()]}


def _paper_update(device: str, seed: int) -> dict[str, float]:
    rng, n = np.random.default_rng(seed), PAPER_EPISODES * _EPISODE_ROWS
    data = Dataset.from_arrays(
        observations=rng.standard_normal((n, _ANT_OBSERVATION), np.float32),
        actions=rng.uniform(-1, 1, (n, _ANT_ACTION)),
        terminals=np.arange(1, n + 1) % _EPISODE_ROWS == 0,
    )
    env = SpacesOnly(spaces.Box(-np.inf, np.inf, (_ANT_OBSERVATION,)), spaces.Box(-1, 1, (_ANT_ACTION,)))
    model = sr_agents.FBPiSwitch("MlpPolicy", env, preset="paper", seed=seed, device=device).learn_offline(data, 1)
    stage_1 = next(iter(phases_of(model, model.replay_buffer).values()))
    square = torch.rand(MATMUL_SIDE, MATMUL_SIDE, device=device)
    update, product = in_turn(stage_1, lambda: square @ square, rounds=7 if device == "cpu" else 100)
    rate = 2 * MATMUL_SIDE**3 / 1e9 / product
    return {"Updates a second": 1 / update, "Matmul, GFLOP/s": rate, "An update, in GFLOP of matmul": update * rate}
