"""Tabular Q-learning (Watkins 1989), with the part of SB3's interface that a benchmark uses."""

from typing import Any, Self

import gymnasium as gym
import numpy as np
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.type_aliases import MaybeCallback

from sr_agents.agents.environments import vectorize


class QLearning(BaseAlgorithm):
    """ε-greedy, with ties broken at random. `initial_value` above the best return makes it explore systematically."""

    def __init__(
        self,
        policy: str,
        env: gym.Env,
        learning_rate: float = 0.5,
        gamma: float = 0.95,
        epsilon: float = 0.1,
        initial_value: float = 0.0,
        seed: int | None = None,
    ) -> None:
        states, actions = env.observation_space, env.action_space
        if not (isinstance(states, gym.spaces.Discrete) and isinstance(actions, gym.spaces.Discrete)):
            raise ValueError("QLearning needs Discrete observations and actions.")
        super().__init__(object, vectorize(env), learning_rate, device="cpu", seed=seed)  # type: ignore[arg-type]
        self.step_size, self.gamma, self.epsilon = learning_rate, gamma, epsilon
        self.first_state, self.first_action = int(states.start), int(actions.start)
        self.table = np.full((states.n, actions.n), float(initial_value))
        self._setup_model()

    def _setup_model(self) -> None:
        assert self.env
        self.rng = np.random.default_rng(self.seed)
        self.env.seed(self.seed)

    def learn(self, total_timesteps: int, callback: MaybeCallback = None, *_: Any, **__: Any) -> Self:
        assert self.env
        total_timesteps, callback = self._setup_learn(total_timesteps, callback)
        callback.on_training_start(locals(), globals())
        state = self._last_obs.item() - self.first_state  # type: ignore[union-attr]
        while self.num_timesteps < total_timesteps:
            values, noise = self.table[state], self.rng.random(self.table.shape[1] + 1)
            action = (noise[1:] * (noise[0] < self.epsilon or values == values.max())).argmax()
            observations, rewards, dones, infos = self.env.step(np.array([action + self.first_action]))
            state = observations.item() - self.first_state  # type: ignore[union-attr]
            if not dones[0]:
                later = self.table[state].max()
            else:
                final = infos[0]["terminal_observation"] - self.first_state
                later = self.table[final].max() * infos[0]["TimeLimit.truncated"]
            values[action] += self.step_size * (rewards[0] + self.gamma * later - values[action])
            self.num_timesteps += 1
            if not callback.on_step():
                break
        callback.on_training_end()
        return self

    def predict(self, observation: Any, *_: Any, **__: Any) -> tuple[np.ndarray, None]:
        return self.table[np.asarray(observation) - self.first_state].argmax(-1) + self.first_action, None
