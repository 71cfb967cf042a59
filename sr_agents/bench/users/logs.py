"""New tasks from logs, scored in the plants that wrote them."""

import time
import warnings
from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np

from sr_agents import FB, SF, ChainSwitch, Dataset, FBPiSwitch
from sr_agents.bench.speed.timing import Rows
from sr_agents.bench.users import problems
from sr_agents.bench.users.problems import Battery, Cart

_FIRST_SEED, _N_WEEKS = 10_000, 100
_N_PLACES, _TOLERANCE, _STAY = 10, 0.4, 50


def logs_of(env: gym.Env, controller: Callable[[np.random.Generator], Any], n_rows: int, seed: int) -> Dataset:
    return Dataset.collect(env, n_rows, controller(np.random.default_rng(seed)), seed)


def runs_of(policy: Any, make: Callable[[], gym.Env], n: int, steps: int) -> tuple[np.ndarray, ...]:
    """Observations (steps + 1, n, ...), actions (steps, n, ...), and whether each step was taken."""
    envs, state = [make() for _ in range(n)], None
    observations = [np.array([env.reset(seed=_FIRST_SEED + row)[0] for row, env in enumerate(envs)])]
    actions, taken, running = [], np.zeros((steps, n), bool), np.ones(n, bool)
    for step in range(steps):
        if hasattr(policy, "predict"):
            chosen, state = policy.predict(observations[-1], state, deterministic=True)
        else:
            chosen = np.array([policy(row) for row in observations[-1]])
        actions.append(chosen)
        observations.append(observations[-1].copy())
        taken[step] = running
        for row in np.flatnonzero(running):
            observations[-1][row], _, ended, _, _ = envs[row].step(chosen[row])
            running[row] = not ended
    return np.array(observations), np.array(actions), taken


def weekly_profit(policy: Any) -> float:
    states, actions, _ = runs_of(policy, Battery, _N_WEEKS, Battery.HOURS)
    return float(sum(map(np.mean, map(problems.profit, states, actions, states[1:], strict=False))))


def _battery(controller: Any, n_rows: int, seed: int, peer: str, theirs: float) -> Rows:
    logs, rows = logs_of(Battery(), controller, n_rows, seed), {}
    for agent in (SF, FB):
        with warnings.catch_warnings(action="ignore"):  # that the logs are narrow
            model = agent("MlpPolicy", None, seed=seed).learn_offline(logs).set_task(transition_reward=problems.profit)
        earned, start = weekly_profit(model), time.process_time()
        model.finetune()
        seconds, tuned = time.process_time() - start, weekly_profit(model)
        rows[agent.__name__] = {
            "Profit": earned,
            f"% of {peer}": 100 * earned / theirs,
            "After finetune": tuned,
            f"Then, % of {peer}": 100 * tuned / theirs,
            "Seconds to finetune": seconds,
        }
    return rows


def narrow_battery(seed: int) -> Rows:
    return _battery(problems.rule, 20_000, seed, "the logs'", weekly_profit(problems.rule(np.random.default_rng(0))))


def wide_battery(seed: int) -> Rows:
    return _battery(problems.timer, 50_000, seed, "the optimum", problems.best_profit())


def share_parked(model: Any, seed: int) -> float:
    """Over random places and starts, the share of episodes that spend their last steps at the place."""
    rng, parked = np.random.default_rng(seed + _FIRST_SEED), []
    for _ in range(_N_PLACES):
        model.set_task(goal=(place := problems.random_place(rng)), achieved_goal=[0, 1], tolerance=_TOLERANCE)
        states = runs_of(model, Cart, 10, Cart.STEPS)[0]
        parked.append((np.linalg.norm(states[-_STAY:, :, :2] - place, axis=2) <= _TOLERANCE).all(0))
    return float(np.mean(parked))


def cart(seed: int) -> Rows:
    logs = logs_of(Cart(), problems.driver, 100_000, seed)
    models = {agent.__name__: agent("MlpPolicy", Cart(), seed=seed) for agent in (SF, FBPiSwitch, ChainSwitch)}
    models["SF, trained for the goal space"] = SF("MlpPolicy", Cart(), seed=seed, achieved_goal=[0, 1])
    return {name: {"Parked, %": 100 * share_parked(model.learn_offline(logs), seed)} for name, model in models.items()}
