"""Episodes from other libraries' stores: Minari datasets and SB3 replay buffers."""

import warnings
from typing import Any

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.buffers import ReplayBuffer

from sr_agents.common.extras import import_extra
from sr_agents.common.names import require_known
from sr_agents.data.codec import ActionCodec, ObservationCodec, goal_kind_of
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
    space, episodes = source.observation_space, [episode for episode in source.iterate_episodes() if len(episode)]
    if not episodes:
        raise ValueError(f"The Minari dataset {source.id!r} holds no transition.")
    seen = [episode.observations for episode in episodes]
    if isinstance(space, spaces.Dict):
        # Text, such as MiniGrid's mission, is no input of any agent.
        space = spaces.Dict({key: part for key, part in space.items() if not isinstance(part, spaces.Text)})
        for key in source.observation_space.keys() - space.keys():
            if len({text for each in seen for text in each[key]}) > 1:
                warnings.warn(f"The text {key!r} is left out, although it varies and may matter.", stacklevel=3)
        seen = [{key: each[key] for key in space} for each in seen]
    codec, actions = ObservationCodec(space, goal_kind_of(space, seen[0])), ActionCodec(source.action_space).field
    states = np.concatenate([codec.encode(each, "dataset's observation array")[0] for each in seen])
    taken = np.concatenate([actions.encode(episode.actions, "dataset's action array")[0] for episode in episodes])
    rewards = np.concatenate([episode.rewards for episode in episodes], dtype=np.float32)
    terminated = np.concatenate([episode.terminations for episode in episodes]).astype(bool)
    if codec.goal_conditioned:
        arrivals = {key: np.concatenate([each[key][1:] for each in seen]) for key in seen[0]}
        terminated &= ~_reached_goals(arrivals, rewards, terminated)
    lengths = np.array([len(episode) for episode in episodes])
    return Episodes(states, taken, state_rewards(codec, rewards), terminated, lengths, "Minari", source.id)


def replay_buffer_episodes(buffer: Any, terminals_mean: str | None) -> Episodes:
    if not isinstance(buffer, ReplayBuffer):
        raise ValueError(f"Give an SB3 ReplayBuffer, such as model.replay_buffer, not {type(buffer).__name__}.")
    if buffer.optimize_memory_usage:
        raise ValueError("With optimize_memory_usage, a buffer loses each episode's last observation; turn that off.")
    if not buffer.size():
        raise ValueError("The replay buffer is empty; train the model that it belongs to first.")
    oldest_first = (buffer.pos - buffer.size() + np.arange(buffer.size())) % buffer.buffer_size
    space, action_codec = buffer.observation_space, ActionCodec(buffer.action_space)
    codec = ObservationCodec(space, goal_kind_of(space, buffer.observations))

    def by_env(column: Any) -> Any:
        if isinstance(column, dict):
            return {key: by_env(part) for key, part in column.items()}
        return column[oldest_first].swapaxes(0, 1).reshape(-1, *column.shape[2:])

    actions, ended = by_env(buffer.actions), by_env(buffer.dones) > 0
    if terminals_mean is not None:
        require_known("meaning of terminals", terminals_mean, ("termination", "timeout"))
    elif ended.any() and not buffer.handle_timeout_termination:
        raise ValueError(
            "With handle_timeout_termination=False, a buffer does not tell time limits from terminations; "
            "turn that on, or pass terminals_mean='timeout' or 'termination'."
        )
    terminated = ended & (by_env(buffer.timeouts) == 0) & (terminals_mean != "timeout")
    if codec.goal_conditioned:
        terminated &= ~_reached_goals(by_env(buffer.next_observations), by_env(buffer.rewards), terminated)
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


def _reached_goals(arrivals: dict[str, np.ndarray], rewards: np.ndarray, terminated: np.ndarray) -> np.ndarray:
    """Which terminations of a goal env were successes. Those end one goal's episode; a failure would end any.

    A success is nearer its goal than any step that went on, or pays more than any and is nearer than most. If most
    of the rest are in the nearest tenth, success takes more than nearness, and those all count.
    """
    gaps = np.subtract(arrivals["achieved_goal"], arrivals["desired_goal"], dtype=float).reshape(len(rewards), -1)
    gaps, going_on = np.linalg.norm(gaps, axis=1), ~terminated
    if not going_on.any():
        return gaps == 0
    pays_most = (rewards > rewards[going_on].max()) & (gaps <= np.median(gaps[going_on]))
    is_near = gaps <= np.quantile(gaps[going_on], 0.1)
    is_clear = pays_most | (gaps < gaps[going_on].min())
    unclear = terminated & ~is_clear
    return is_clear | is_near & (2 * (is_near & unclear).sum() > unclear.sum())
