"""Transitions, with every way to get and keep them."""

from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Literal

import gymnasium as gym

from sr_agents.common.files import Location
from sr_agents.data.buffer import Buffer
from sr_agents.data.sources import npz
from sr_agents.data.sources.columns import Names, column_episodes

if TYPE_CHECKING:  # SB3 imports torch, which loading a file has no need of
    from stable_baselines3.common.type_aliases import PolicyPredictor
    from stable_baselines3.common.vec_env import VecEnv


EndsMean = Literal["termination", "timeout"] | None


class Dataset(Buffer):
    """Transitions in the env's own units, in the order they happened. It is also an agent's replay buffer."""

    @classmethod
    def collect(
        cls,
        env: gym.Env | VecEnv | str,
        n_steps: int,
        policy: PolicyPredictor | Callable[[Any], Any] | None = None,
        seed: int | None = None,
    ) -> Dataset:
        """Gather `n_steps` transitions with a random policy, a function of the observation, or any SB3 model."""
        from sr_agents.data.sources.collect import collect

        return collect(cls, env, n_steps, policy, seed)

    @classmethod
    def generate(cls, name: str, seed: int = 0, **options: Any) -> Dataset:
        """Make an OGBench maze dataset locally, by OGBench's recipe. It is cached, and labelled as generated.

        The options are `episodes`, `validation`, `cache_dir` and `progress_bar`.
        """
        from sr_agents.data.generate import generated_file

        path = generated_file(name, seed, **options)
        try:
            episodes = npz.read(path)
        except ValueError:  # damage that only reading it all can show
            path.unlink()
            episodes = npz.read(generated_file(name, seed, **options))
        return cls(replace(episodes, origin="generated", name=name))

    @classmethod
    def from_ogbench(cls, name: str, **options: Any) -> Dataset:
        """The official OGBench dataset, downloaded if it is not in OGBench's cache folder.

        The options are `validation`, `dataset_dir`, `base_url` and `progress_bar`.
        """
        from sr_agents.data.download import official_file

        episodes = npz.read(official_file(name, **options))
        return cls(replace(episodes, origin="official" if episodes.origin == "file" else episodes.origin, name=name))

    @classmethod
    def from_minari(cls, dataset: Any, *, download: bool = False) -> Dataset:
        """A Minari dataset, or the one with this id."""
        from sr_agents.data.sources.ecosystem import minari_episodes

        return cls(minari_episodes(dataset, download))

    @classmethod
    def from_replay_buffer(cls, buffer: Any, *, terminals_mean: EndsMean = None) -> Dataset:
        """The transitions in the replay buffer of an SB3 model, such as `DQN(...).replay_buffer`."""
        from sr_agents.data.sources.ecosystem import replay_buffer_episodes

        return cls(replay_buffer_episodes(buffer, terminals_mean))

    @classmethod
    def from_arrays(cls, *, terminals_mean: EndsMean = None, **arrays: Any) -> Dataset:
        """Arrays in memory, named as in an OGBench or D4RL-style file."""
        return cls(npz.interpret({name: array for name, array in arrays.items() if array is not None}, terminals_mean))

    @classmethod
    def from_columns(
        cls,
        table: Any,
        observations: Names,
        actions: Names,
        episode: Names = None,
        time: Names = None,
        rewards: Names = None,
        terminated: Names = None,
    ) -> Dataset:
        """A log in a pandas or polars frame, or a dict of columns. The other arguments name its columns.

        A row holds an observation, the action taken there, and that step's reward and termination. Rows are sorted by
        `time` within each `episode`, and a gap in `time` ends an episode. An episode's last row is only the next
        observation of the row before it, unless it terminates.
        """
        return cls(column_episodes(table, observations, actions, episode, time, rewards, terminated))

    @classmethod
    def load(cls, path: Location, *, terminals_mean: EndsMean = None) -> Dataset:
        """Read an `.npz` file: ours, OGBench's, or D4RL-style arrays."""
        return cls(npz.read(path, terminals_mean))

    def save(self, path: Location) -> None:
        """Write an `.npz` file, atomically. A path with no suffix gets `.npz`."""
        npz.write(path, self.episodes())
