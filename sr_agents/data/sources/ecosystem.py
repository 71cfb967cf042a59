"""Episodes from other libraries' stores: Minari datasets and SB3 replay buffers."""

from typing import Any

import numpy as np
from stable_baselines3.common.buffers import ReplayBuffer

from sr_agents.common.extras import import_extra
from sr_agents.data.codec import ActionCodec, ObservationCodec
from sr_agents.data.collector import state_rewards
from sr_agents.data.episodes import Episodes


def minari_episodes(source: Any, download: bool) -> Episodes:
    minari = import_extra("minari", "minari")
    if isinstance(source, str):
        try:
            source = minari.load_dataset(source, download)
        except FileNotFoundError:
            raise ValueError(f"Minari has no local dataset {source!r}; check the id, or pass download=True.") from None
    if not isinstance(source, minari.MinariDataset):
        raise ValueError(f"Give a Minari dataset or its id, not {type(source).__name__}.")
    codec, actions = ObservationCodec(source.observation_space), ActionCodec(source.action_space).field
    parts = [
        (
            codec.encode(episode.observations, "dataset's observation array")[0],
            actions.encode(episode.actions, "dataset's action array")[0],
            state_rewards(codec, np.asarray(episode.rewards, np.float32)),
            _terminal(codec, episode.terminations),
            [len(episode)],
        )
        for episode in source.iterate_episodes()
        if len(episode)
    ]
    if not parts:
        raise ValueError(f"The Minari dataset {source.id!r} holds no transition.")
    states, taken, rewards, terminated, lengths = map(np.concatenate, zip(*parts, strict=True))
    return Episodes(states, taken, rewards, terminated, lengths, "Minari", source.id)


def replay_buffer_episodes(buffer: Any) -> Episodes:
    if not isinstance(buffer, ReplayBuffer):
        raise ValueError(f"Give an SB3 ReplayBuffer, such as model.replay_buffer, not {type(buffer).__name__}.")
    if buffer.optimize_memory_usage:
        raise ValueError("With optimize_memory_usage, a buffer loses each episode's last observation; turn that off.")
    if not buffer.size():
        raise ValueError("The replay buffer is empty; train the model that it belongs to first.")
    oldest_first = (buffer.pos - buffer.size() + np.arange(buffer.size())) % buffer.buffer_size
    codec, action_codec = ObservationCodec(buffer.observation_space), ActionCodec(buffer.action_space)

    def by_env(column: Any) -> Any:
        if isinstance(column, dict):
            return {key: by_env(part) for key, part in column.items()}
        return column[oldest_first].swapaxes(0, 1).reshape(-1, *column.shape[2:])

    actions, ended = by_env(buffer.actions), by_env(buffer.dones) > 0
    terminated = _terminal(codec, ended & (by_env(buffer.timeouts) == 0))
    ended[buffer.size() - 1 :: buffer.size()] = True  # the next row is another env's
    return Episodes.of_transitions(
        codec.encode(by_env(buffer.observations))[0],
        actions[:, 0].astype(np.int64) if action_codec.discrete else action_codec.decode(actions),  # stored in [-1, 1]
        state_rewards(codec, by_env(buffer.rewards)),
        codec.encode(by_env(buffer.next_observations))[0],
        terminated,
        ended,
        "collected",
    )


def _terminal(codec: ObservationCodec, terminations: np.ndarray) -> np.ndarray:
    # A goal env ends an episode at that episode's goal. The state itself is not terminal.
    return np.asarray(terminations, bool) & (not codec.goal_conditioned)
