"""Gymnasium wrappers that lend the SR's structure to any agent."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import gymnasium as gym
import numpy as np
from numpy.typing import ArrayLike

from sr_agents.envs.arguments import discrete_action
from sr_agents.tabular.indexing import ObservationIndex
from sr_agents.tabular.options import Eigenoption
from sr_agents.tabular.td import TDSuccessor

Step = tuple[Any, float, bool, bool, dict[str, Any]]


class _StateTracker(gym.Wrapper):
    """Keeps the index of the current observation."""

    def __init__(self, env: gym.Env) -> None:
        super().__init__(env)
        self._index = ObservationIndex(env.observation_space)
        self._state = 0

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(seed=seed, options=options)
        self._state = self._index.of_one(observation)
        return observation, info

    def step(self, action: Any) -> Step:
        observation, reward, terminated, truncated, info = self.env.step(action)
        self._state = self._index.of_one(observation)
        return observation, float(reward), terminated, truncated, info

    def _require_per_state(self, what: str, values: np.ndarray) -> None:
        if values.shape != (self._index.size,):
            raise ValueError(
                f"The {what} has shape {values.shape}, but the env has {self._index.size} observations; "
                "use the env that it came from."
            )


class EigenoptionActions(_StateTracker, gym.utils.RecordConstructorArgs):
    """Adds each option as one more Discrete action, after the env's own.

    An option takes at least one env step, and runs until it stops, the episode ends or `max_option_steps` have passed.
    Its reward is the sum along the way, discounted by `gamma`, and `info["env_steps"]` says how many steps it took.
    """

    def __init__(
        self, env: gym.Env, options: Sequence[Eigenoption], max_option_steps: int = 100, gamma: float = 1.0
    ) -> None:
        gym.utils.RecordConstructorArgs.__init__(self, options=options, max_option_steps=max_option_steps, gamma=gamma)
        super().__init__(env)
        if not isinstance(env.action_space, gym.spaces.Discrete):
            raise ValueError(f"Options extend a Discrete action space, not {env.action_space}.")
        if max_option_steps < 1 or not 0 < gamma <= 1:
            raise ValueError("max_option_steps must be at least 1, and gamma above 0 and at most 1.")
        for option in options:
            self._require_per_state("option", option.policy)
        self.options, self.max_option_steps, self.gamma = list(options), max_option_steps, gamma
        self._n_own, self._first = int(env.action_space.n), int(env.action_space.start)
        self.action_space = gym.spaces.Discrete(self._n_own + len(options), start=self._first)

    def step(self, action: Any) -> Step:
        chosen = discrete_action(action - self._first, self._n_own + len(self.options))
        option = self.options[chosen - self._n_own] if chosen >= self._n_own else None
        total = 0.0
        for taken in range(self.max_option_steps):
            own = chosen if option is None else int(option.policy[self._state])
            observation, reward, terminated, truncated, info = super().step(self._first + own)
            total += self.gamma**taken * reward
            if option is None or terminated or truncated or option.stops[self._state]:
                break
        return observation, total, terminated, truncated, info | {"env_steps": taken + 1}


class _IntrinsicReward(_StateTracker, ABC):
    """Adds `scale` times a reward of its own. `info` has both parts: "extrinsic_reward" and "intrinsic_reward"."""

    def __init__(self, env: gym.Env, scale: float) -> None:
        super().__init__(env)
        if not np.isfinite(scale):
            raise ValueError(f"scale must be a finite number, not {scale}.")
        self.scale = scale

    def step(self, action: Any) -> Step:
        state = self._state
        observation, reward, terminated, truncated, info = super().step(action)
        intrinsic = self.scale * self._intrinsic(state, self._state, terminated)
        parts = {"extrinsic_reward": reward, "intrinsic_reward": intrinsic}
        return observation, reward + intrinsic, terminated, truncated, info | parts

    @abstractmethod
    def _intrinsic(self, state: int, next_state: int, terminated: bool) -> float: ...


class EigenvectorReward(_IntrinsicReward, gym.utils.RecordConstructorArgs):
    """Adds `scale (e(s') - e(s))` to the reward, which draws an agent up the eigenvector `e`."""

    def __init__(self, env: gym.Env, eigenvector: ArrayLike, scale: float = 1.0) -> None:
        gym.utils.RecordConstructorArgs.__init__(self, eigenvector=eigenvector, scale=scale)
        super().__init__(env, scale)
        self.eigenvector = np.array(eigenvector, dtype=float)
        self._require_per_state("eigenvector", self.eigenvector)

    def _intrinsic(self, state: int, next_state: int, terminated: bool) -> float:
        return float(self.eigenvector[next_state] - self.eigenvector[state])


class SRNormBonus(_IntrinsicReward, gym.utils.RecordConstructorArgs):
    """Adds `scale / ‖M[s]‖₁` to the reward (Machado et al. 2020). A row of a TD-learned SR grows with its visits.

    The norm runs from 1 to `1 / (1 - γ)`. With `centred`, the bonus of the first visit is subtracted, so that the
    familiar costs and an agent whose values start at 0 is drawn to the untried.
    """

    def __init__(
        self, env: gym.Env, scale: float = 1.0, gamma: float = 0.95, learning_rate: float = 0.25, centred: bool = False
    ) -> None:
        gym.utils.RecordConstructorArgs.__init__(
            self, scale=scale, gamma=gamma, learning_rate=learning_rate, centred=centred
        )
        super().__init__(env, scale)
        self.successors = TDSuccessor(self._index.size, gamma, learning_rate)
        self.centred = centred

    def _intrinsic(self, state: int, next_state: int, terminated: bool) -> float:
        self.successors.update(state, next_state, terminated)
        return float(1 / self.successors.matrix[state].sum()) - self.centred
