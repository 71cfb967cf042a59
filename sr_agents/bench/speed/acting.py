"""`predict`, beside SB3's on the same observations."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import cycle
from typing import Any

import numpy as np

from sr_agents.bench.config.lookup import needs_ogbench
from sr_agents.bench.speed import inputs
from sr_agents.bench.speed.timing import Call, Rows, in_turn

BATCH = 1024
_EPISODE_STEPS, _N_GOALS = 200, 2


@needs_ogbench
def predict(seed: int) -> Rows:
    return _compare(inputs.POINT, seed) | _compare(inputs.ANT, seed)


@needs_ogbench
def predict_to_desired_goals(seed: int) -> Rows:
    return _compare(inputs.ANT, seed, goal_conditioned=True)


def predict_discrete(seed: int) -> Rows:
    return _compare(inputs.CART, seed) | _compare(inputs.GRID, seed, ["SR"])


def _compare(problem: inputs.Problem, seed: int, other_agents: Sequence[str] = (), **env_arguments: Any) -> Rows:
    agents = [*other_agents, *inputs.DEEP_AGENTS]
    data, peer = problem.data(seed), problem.peer(seed, **env_arguments)
    goals = inputs.drawn_states(data, _N_GOALS, seed)
    models = [problem.trained(agent, data, seed) for agent in agents]
    for model in models:
        if hasattr(model, "n_sweeps"):
            model.n_sweeps = 1  # their number changes only the time of `set_task`
        model.set_task(goal=goals[0])

    def as_given(states: np.ndarray, goals: np.ndarray) -> Any:
        if not env_arguments:
            return states.astype(peer.observation_space.dtype)
        parts = {"observation": states, "achieved_goal": states, "desired_goal": goals}
        return {key: part.astype(peer.observation_space[key].dtype) for key, part in parts.items()}

    episode = [as_given(state, goals[0]) for state in data.observations[:_EPISODE_STEPS]]
    batch = as_given(inputs.drawn_states(data, BATCH, seed), goals[np.arange(BATCH) % _N_GOALS])
    *one, peer_one = in_turn(*(_stepping(model, episode) for model in [*models, peer]))
    *many, peer_many = in_turn(*(partial(model.predict, batch, deterministic=True) for model in [*models, peer]))
    name = type(peer).__name__
    return {
        f"{agent}, {problem.label}": {
            "1 row, µs": 1e6 * one[place],
            f"{name}, µs": 1e6 * peer_one,
            f"1 row ÷ {name}": one[place] / peer_one,
            f"{BATCH:,} rows, ms": 1e3 * many[place],
            f"{name}, ms": 1e3 * peer_many,
            f"{BATCH:,} rows ÷ {name}": many[place] / peer_many,
        }
        for place, agent in enumerate(agents)
    }


def _stepping(model: Any, episode: list[Any]) -> Call:
    """Each call predicts for the next observation of `episode`, and passes `state` on."""

    def steps() -> Iterator[None]:
        state = None
        for step, observation in cycle(enumerate(episode)):
            _, state = model.predict(observation, state if step else None, deterministic=True)
            yield

    return partial(next, steps())
