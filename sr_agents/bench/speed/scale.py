"""Ten times the data: the memory that training needs, and the time of an update."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

import sr_agents
from sr_agents.bench.config.lookup import needs_ogbench
from sr_agents.bench.running.worker import peak_memory_gb
from sr_agents.bench.speed import inputs
from sr_agents.bench.speed.timing import Rows, in_turn, once
from sr_agents.bench.speed.training import phases_of
from sr_agents.data.dataset import Dataset

COPIES = 10
_COLUMNS = ("states", "actions", "rewards", "terminated")


@needs_ogbench
def memory(seed: int) -> Rows:
    """It needs a process of its own, since the peak is the process's."""
    problem = inputs.POINT
    data = _tiled(problem.data(seed))
    model = sr_agents.ChainSwitch("MlpPolicy", problem.env_id, seed=seed, device="cpu")
    seconds = once(partial(model.learn_offline, data, 10))
    peak = peak_memory_gb()
    arrays = sum(data.column(name).nbytes for name in _COLUMNS) / 1e9
    row = {"Arrays, GB": arrays, "Peak, GB": peak, "1.5 × arrays + 1, GB": 1.5 * arrays + 1, "Fitting, s": seconds}
    return {f"ChainSwitch, {len(data):,} transitions of {problem.label}": row}


@needs_ogbench
def updates(seed: int) -> Rows:
    problem, rows = inputs.POINT, {}
    small = problem.data(seed)
    large = _tiled(small)
    for agent in inputs.DEEP_AGENTS:
        model = problem.trained(agent, small, seed)
        on_large = phases_of(model, large)
        for name, on_small in phases_of(model, small).items():
            before, after = in_turn(on_small, on_large[name])
            times = {f"{len(small):,} transitions, ms": 1e3 * before, f"{len(large):,} transitions, ms": 1e3 * after}
            rows[f"{agent}, {name}"] = times | {"Ratio": after / before}
    return rows


def _tiled(data: Dataset) -> Dataset:
    episodes = data.episodes()
    copies: dict[str, Any] = {
        name: np.concatenate([getattr(episodes, name)] * COPIES) for name in (*_COLUMNS, "lengths")
    }
    return Dataset(replace(episodes, **copies))
