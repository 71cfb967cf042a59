"""Two small plants, and the controllers that write their logs."""

from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box

Controller = Callable[[np.ndarray], np.ndarray]


class Battery(gym.Env):
    """A week of hours. It sees the kWh stored, the price and the time of day, and sets the power. It pays nothing."""

    HOURS, CAPACITY, POWER = 168, 10.0, 3.0
    #: The price strays from its daily course by an autoregression with this memory and this noise.
    MEMORY, NOISE = 0.8, 2.0

    def __init__(self) -> None:
        self.observation_space = Box(-np.inf, np.inf, (4,), np.float32)
        self.action_space = Box(-self.POWER, self.POWER, (1,), np.float32)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self.hour, self.charge, self.stray = 0, self.np_random.uniform(0, self.CAPACITY), 0.0
        return self._observation(), {}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict]:
        self.hour, self.charge = self.hour + 1, min(max(self.charge + float(action[0]), 0), self.CAPACITY)
        self.stray = self.MEMORY * self.stray + self.np_random.normal(0, self.NOISE)
        return self._observation(), 0.0, False, self.hour == self.HOURS, {}

    def _observation(self) -> np.ndarray:
        angle = np.pi * self.hour / 12
        return np.array([self.charge, usual_price(self.hour) + self.stray, np.sin(angle), np.cos(angle)], np.float32)


def usual_price(hour: int) -> float:
    return 30 - 12 * np.cos(np.pi * hour / 12 - 0.8)


def _takings(price: Any, stored: Any, power: Any) -> Any:
    """A tenth of what is bought is lost, and high power wears the battery."""
    return -price * np.maximum(stored, stored / 0.9) - power**2 / 2


def profit(observations: np.ndarray, actions: np.ndarray, next_observations: np.ndarray) -> np.ndarray:
    return _takings(observations[:, 1], next_observations[:, 0] - observations[:, 0], actions[:, 0])


def timer(rng: np.random.Generator) -> Controller:
    """Wide logs: it loses money, and tries most actions."""
    return lambda observation: rng.normal(-0.8 * observation[2], 1, 1).clip(-Battery.POWER, Battery.POWER)


def rule(rng: np.random.Generator) -> Controller:
    """Narrow logs: it buys when power is cheap and sells when it is dear, with nearly one action for each state."""

    def act(observation: np.ndarray) -> np.ndarray:
        charge, price = observation[:2]
        return rng.normal(1 if price < 27 and charge < 9 else -1 if price > 33 and charge > 1 else 0, 0.05, 1)

    return act


def best_profit() -> float:
    """The most that a week earns on average, by dynamic programming. Like the agents, it does not know when it ends."""
    charges, strays = np.linspace(0, Battery.CAPACITY, 101), np.linspace(-14, 14, 57)
    chances = np.exp(-0.5 * ((strays - Battery.MEMORY * strays[:, None]) / Battery.NOISE) ** 2)
    chances /= chances.sum(1, keepdims=True)
    stored = (charges - charges[:, None])[..., None]
    barred = np.where(abs(stored) > Battery.POWER + 1e-9, -np.inf, 0)
    values = earned = np.zeros((len(charges), len(strays)))
    for hour in reversed(range(2 * Battery.HOURS)):
        paid = _takings(usual_price(hour) + strays, stored, stored) + barred
        best = (paid + values @ chances.T).argmax(1)[:, None]
        values, earned = (np.take_along_axis(paid + each @ chances.T, best, 1)[:, 0] for each in (values, earned))
        earned *= hour < Battery.HOURS
    return float(earned[:, len(strays) // 2].mean())


class Cart(gym.Env):
    """Two wheels in a 10 m room with a wall most of the way across. It sees its place, heading and speed."""

    STEPS = 300

    def __init__(self) -> None:
        self.observation_space, self.action_space = Box(-np.inf, np.inf, (5,), np.float32), Box(-1, 1, (2,), np.float32)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self.place = random_place(self.np_random)
        self.heading, self.speed, self.time = self.np_random.uniform(-np.pi, np.pi), 0.0, 0
        return self._observation(), {}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict]:
        left, right = action.tolist()
        self.speed, self.heading = 0.7 * self.speed + 0.15 * (left + right), self.heading + (right - left) / 4
        x, y = place = (self.place + self.speed / 5 * np.array([np.cos(self.heading), np.sin(self.heading)])).clip(
            0, 10
        )
        self.place, self.time = self.place if abs(x - 5) <= 0.3 and y <= 7 else place, self.time + 1
        return self._observation(), 0.0, False, self.time == self.STEPS, {}

    def _observation(self) -> np.ndarray:
        return np.array([*self.place, np.cos(self.heading), np.sin(self.heading), self.speed], np.float32)


def random_place(rng: np.random.Generator) -> np.ndarray:
    return rng.uniform(0.5, 4.5, 2) + 5 * rng.integers(2, size=2)


def driver(rng: np.random.Generator) -> Controller:
    """It mostly goes forward, and holds each command for a while."""
    wheels = np.zeros(2)

    def act(_: np.ndarray) -> np.ndarray:
        if rng.random() < 0.12:
            wheels[:] = rng.uniform(-0.4, 1) + rng.normal(0, 0.4) * np.array([-1, 1])
        return rng.normal(wheels, 0.1).clip(-1, 1)

    return act
