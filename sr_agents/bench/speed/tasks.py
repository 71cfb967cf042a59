"""`set_task`, and the questions that a model answers about its task."""

from functools import partial
from typing import Any

import numpy as np

from sr_agents.bench.config.lookup import needs_ogbench
from sr_agents.bench.speed import inputs
from sr_agents.bench.speed.acting import BATCH
from sr_agents.bench.speed.timing import Rows, in_turn, once
from sr_agents.common.names import make_env

_QUESTIONS = ("value", "q_values", "successor_features", "subgoal", "features", "projected_reward")
_QUESTIONS_ON_PAIRS = ("reach_discount", "switching_advantage")
#: How many new goals and region rewards are tried. `SF` and the FB agents take far longer over each.
N_TASKS, _N_SLOW_TASKS = (20, 5), (2, 1)


@needs_ogbench
def set_task(seed: int) -> Rows:
    rows = {}
    for problem, agents in ((inputs.GRID, ["SR", *inputs.DEEP_AGENTS]), (inputs.POINT, inputs.DEEP_AGENTS)):
        data = problem.data(seed)
        for agent in agents:
            n_goals, n_rewards = N_TASKS if agent in ("SR", "ChainSwitch") else _N_SLOW_TASKS
            model, goals = problem.trained(agent, data, seed), inputs.drawn_states(data, n_goals + 1, seed)
            rewards = [_reward(problem, number, goals[number]) for number in range(1, n_rewards + 1)]
            labelled = np.concatenate([goals, inputs.drawn_states(data, BATCH, seed)])
            labels = np.arange(len(labelled)) == 0
            first, *later = (once(partial(model.set_task, goal=goal)) for goal in goals)
            times = {
                "First goal": first,
                "Slowest later goal": max(later),
                "Slowest reward function": max(once(partial(model.set_task, reward=reward)) for reward in rewards),
                "Labelled samples": once(partial(model.set_task, observations=labelled, rewards=labels)),
            }
            rows[f"{agent}, {problem.label}"] = {f"{name}, ms": 1e3 * seconds for name, seconds in times.items()}
    return rows


def _reward(problem: inputs.Problem, number: int, state: np.ndarray) -> Any:
    if problem is inputs.GRID:
        return lambda states: (states == state) - 0.1 * (states % 7 == 0)
    return make_env(problem.env_id, task=f"regions-{number}").get_wrapper_attr("reward_function")


@needs_ogbench
def questions(seed: int) -> Rows:
    rows = {}
    for problem, agents in ((inputs.GRID, ["SR"]), (inputs.ANT, inputs.DEEP_AGENTS)):
        data = problem.data(seed)
        batch = inputs.drawn_states(data, BATCH, seed)
        for agent in agents:
            model = problem.trained(agent, data, seed).set_task(goal=batch[-1])
            for name in (*_QUESTIONS, *_QUESTIONS_ON_PAIRS):
                if ask := getattr(model, name, None):
                    subgoal = [batch[1]] if name in _QUESTIONS_ON_PAIRS else []
                    one, many = in_turn(*(partial(ask, asked, *subgoal) for asked in (batch[0], batch)))
                    rows[f"{agent}.{name}, {problem.label}"] = {
                        "1 row, µs": 1e6 * one,
                        f"{BATCH:,} rows, ms": 1e3 * many,
                    }
    return rows
