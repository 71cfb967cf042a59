"""`assess` against the truth, over many pairs of logs and a task."""

import warnings
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from sr_agents import SF, SR, ChainSwitch, Dataset
from sr_agents.agents.parts.assessment import Assessment
from sr_agents.bench import new_tasks
from sr_agents.bench.speed.timing import Rows
from sr_agents.bench.users import problems
from sr_agents.bench.users.logs import logs_of, runs_of
from sr_agents.common.names import make_env

Reward = Callable[[Any, Any, np.ndarray], np.ndarray]
#: Training is kept short, so that some policies are bad.
_UPDATES, _N_EPISODES = 1000, 100
#: A policy is clearly better or worse than the logs if it differs by this share, and by this many standard errors.
_CLEAR_SHARE, _CLEAR_ERRORS = 0.1, 4


class Case(NamedTuple):
    name: str
    make: Callable[[], gym.Env]
    steps: int
    agent: Any
    controller: Any
    n_rows: int
    rewards: list[Reward]


def _on_arrival(*rewards: Callable[[np.ndarray], np.ndarray]) -> list[Reward]:
    return [partial(lambda reward, _, __, arrivals: reward(arrivals), reward) for reward in rewards]


def _near(place: Any, radius: float) -> Callable[[np.ndarray], np.ndarray]:
    return lambda states: 1.0 * (np.linalg.norm(states[:, :2] - place, axis=1) < radius)


def _swinging(rng: np.random.Generator) -> problems.Controller:
    return lambda state: rng.normal(np.tanh(2 * state[2] * (state[0] < 0)), 0.1, 1).clip(-2, 2)


def _balancing(rng: np.random.Generator) -> Callable[[np.ndarray], int]:
    return lambda state: int(state @ [0.1, 0.3, 8, 1.5] + rng.normal(0, 0.4) > 0)


def _cases(rng: np.random.Generator) -> list[Case]:
    battery = [
        problems.profit,
        lambda *transition: -problems.profit(*transition),
        lambda _, actions, __: -(actions[:, 0] ** 2),
        *_on_arrival(lambda states: states[:, 0], lambda states: -abs(states[:, 0] - 5)),
    ]
    spins = (new_tasks.spin_left, new_tasks.spin_right, new_tasks.hang_still)
    pendulum = _on_arrival(*spins, lambda states: states[:, 0], lambda states: states[:, 1])
    pole = _on_arrival(
        lambda states: np.exp(-(states[:, 0] ** 2)),
        lambda states: 1 + np.tanh(states[:, 0]),
        lambda states: np.exp(-((10 * states[:, 2]) ** 2)),
    )
    places = _on_arrival(*(_near(problems.random_place(rng), 0.8) for _ in range(4)))
    cells = _on_arrival(*(partial(np.equal, cell) for cell in rng.choice(100, 4)))
    make_pendulum, make_pole = partial(make_env, "Pendulum-v1"), partial(make_env, "CartPole-v1")
    make_rooms = partial(make_env, "SR/FourRooms-v0", slip=0.2, max_episode_steps=200)
    return [
        Case("Battery", problems.Battery, 168, SF, problems.rule, 20_000, battery),
        Case("Battery", problems.Battery, 168, SF, problems.timer, 30_000, battery),
        Case("Pendulum", make_pendulum, 200, SF, None, 30_000, pendulum),
        Case("Pendulum", make_pendulum, 200, SF, _swinging, 20_000, pendulum),
        Case("CartPole", make_pole, 500, SF, None, 20_000, pole),
        Case("CartPole", make_pole, 500, SF, _balancing, 20_000, pole),
        Case("Cart", problems.Cart, 300, SF, problems.driver, 50_000, places),
        Case("Cart", problems.Cart, 300, ChainSwitch, problems.driver, 50_000, places),
        Case("Slippery FourRooms", make_rooms, 200, SR, None, 20_000, cells),
        Case("Slippery FourRooms", make_rooms, 200, SR, None, 4_000, cells),
    ]


def _judged(seed: int) -> Iterator[tuple[str, Assessment, np.ndarray]]:
    """For each pair, the assessment and the policy's true discounted returns."""
    for name, make, steps, agent, controller, n_rows, rewards in _cases(np.random.default_rng(seed)):
        logs = logs_of(make(), controller, n_rows, seed) if controller else Dataset.collect(make(), n_rows, seed=seed)
        logs.replace_first_rewards(np.zeros(len(logs)))
        model = agent("MlpPolicy", make(), seed=seed).learn_offline(logs, None if agent is SR else _UPDATES)
        for reward in rewards:
            try:
                if agent is ChainSwitch:
                    model.set_task(reward=partial(reward, None, None))
                else:
                    model.set_task(transition_reward=reward)
            except ValueError:  # the logs never reach what pays
                continue
            states, actions, taken = runs_of(model, make, _N_EPISODES, steps)
            paid = np.array([reward(*step) for step in zip(states, actions, states[1:], strict=False)])
            yield name, model.assess(), model.gamma ** np.arange(steps) @ (paid * taken)


def calibration(seed: int) -> Rows:
    verdicts: dict[str, list[tuple[bool, bool, bool, bool]]] = {"All": []}
    with warnings.catch_warnings(action="ignore"):
        for name, found, returns in _judged(seed):
            value, logged = returns.mean(), found.logged_value
            gap = max(_CLEAR_SHARE * max(abs(value), abs(logged)), _CLEAR_ERRORS * returns.std() / len(returns) ** 0.5)
            is_inside = found.interval[0] <= value <= found.interval[1]
            for row in ("All", name):
                verdicts.setdefault(row, []).append(
                    (is_inside, value > logged + gap, value < logged - gap, found.trusted)
                )
    rows = {}
    for name, each in verdicts.items():
        is_inside, is_better, is_worse, trusted = np.array(each).T
        counts = (is_inside, is_better, is_better & trusted, is_worse, is_worse & trusted)
        columns = ("Inside the interval", "Clearly better", "Better and trusted", "Clearly worse", "Worse and trusted")
        rows[name] = {"Pairs": float(len(each))} | {key: float(n.sum()) for key, n in zip(columns, counts, strict=True)}
    return rows
