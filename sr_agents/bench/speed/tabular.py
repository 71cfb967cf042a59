"""The tabular calls in a small and a large room, beside dense NumPy."""

from functools import partial
from typing import Any

import numpy as np

import sr_agents
from sr_agents import tabular
from sr_agents.bench.speed.inputs import pillared_room
from sr_agents.bench.speed.timing import Call, Rows, beside, in_turn
from sr_agents.common.names import make_env
from sr_agents.data.dataset import Dataset

SIDES = (10, 32)
_GAMMA, _N_OPTIONS, _STEPS_PER_STATE, _TD_STEPS, _TD_RATE = 0.95, 4, 60, 10_000, 0.1


def calls(seed: int) -> Rows:
    rows = {}
    for side in SIDES:
        env: Any = make_env("SR/GridWorld-v0", layout=pillared_room(side))
        for label, pair in _calls_in(env, seed).items():
            rows[label.format(f"{env.observation_space.n:,} states")] = beside(*in_turn(*pair, rounds=3))
    return rows


def _calls_in(env: Any, seed: int) -> dict[str, list[Call]]:
    transitions = env.unwrapped.transition_matrix()
    n = len(transitions)
    data, rewards = Dataset.collect(env, _STEPS_PER_STATE * n, seed=seed), np.eye(n)[-1]
    states, arrivals = data.observations[:_TD_STEPS], data.next_observations[:_TD_STEPS]
    logs = np.split(data.observations, data.last[:-1] + 1)
    sequences, matrix = tabular.SequenceSR(log.tolist() for log in logs), np.eye(n)

    def train() -> Any:
        return sr_agents.SR("MlpPolicy", env, gamma=_GAMMA, seed=seed).learn_offline(data)

    def inverse() -> np.ndarray:
        return np.linalg.inv(np.eye(n) - _GAMMA * transitions.mean(1))

    def row_updates() -> None:
        for state, arrival in zip(states.tolist(), arrivals.tolist(), strict=True):
            matrix[state] += _TD_RATE * (_GAMMA * matrix[arrival] - matrix[state])
            matrix[state, state] += _TD_RATE

    model, td = train(), tabular.TDSuccessor(n, _GAMMA, _TD_RATE)
    return {
        "SR.learn_offline, {}": [train],
        "SR.successor_matrix, {} (peer: np.linalg.inv)": [model.successor_matrix, inverse],
        "SR.eigenoptions, {}": [partial(model.eigenoptions, _N_OPTIONS)],
        "successor_matrix, {} (peer: np.linalg.inv)": [partial(tabular.successor_matrix, transitions, _GAMMA), inverse],
        "optimal_values, {}": [partial(tabular.optimal_values, transitions, rewards, _GAMMA)],
        "hitting_discount, {}": [partial(tabular.hitting_discount, transitions, _GAMMA)],
        "eigenoptions, {}": [partial(tabular.eigenoptions, transitions, _N_OPTIONS)],
        "subgoal_policy, {}": [partial(tabular.subgoal_policy, transitions, n - 1, _GAMMA)],
        "switching_advantages, {}": [partial(tabular.switching_advantages, transitions, rewards, _GAMMA)],
        "TDSuccessor.update, {} (peer: a NumPy row update)": [partial(td.update, states, arrivals), row_updates],
        "SequenceSR.plan, {}": [partial(sequences.plan, int(states[0]), int(data.observations[-1]))],
    }
