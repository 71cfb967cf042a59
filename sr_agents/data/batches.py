"""Drawing batches from a dataset, on the device that trains on them."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from sr_agents.data.codec import ActionCodec, ObservationCodec
from sr_agents.data.dataset import Dataset

_COLUMNS = ("states", "rows", "next_rows", "actions", "rewards", "terminated", "episode", "last", "stride")


def to_tensor(batch: np.ndarray, device: torch.device) -> Tensor:
    """A batch as one tensor. Dict observations travel as raw bytes, which `networks.Encoder` takes apart."""
    if batch.dtype.names:
        batch = np.ascontiguousarray(batch).view(np.uint8).reshape(len(batch), batch.dtype.itemsize)
    return torch.from_numpy(batch if batch.flags.writeable else batch.copy()).to(device)


def to_array(observations: Tensor, codec: ObservationCodec) -> np.ndarray:
    """Undo `to_tensor`."""
    array = observations.numpy(force=True)
    return array.view(codec.layout)[:, 0] if codec.is_dict else array


class Transitions(NamedTuple):
    """A batch whose rows each span one or more steps of an episode."""

    observations: Tensor
    actions: Tensor
    #: The discounted sum over the row's steps.
    rewards: Tensor
    next_observations: Tensor
    #: What the sums from `next_observations` on are worth: `γ^steps`, or 0 after a termination.
    discounts: Tensor
    #: How many steps each row has, and the index of its last.
    steps: Tensor
    last: Tensor


def mix_goals(futures: Tensor, current: Tensor, current_share: float) -> Tensor:
    """A goal for each row: `futures` in the first rows, then a share of the rows' own `current`, then random ones.

    Rows are independent, so the row before stands for a random state, and needs no encoding of its own.
    """
    end = len(futures) + round(current_share * len(current))
    return torch.cat([futures, current[len(futures) : end], current.roll(1, 0)[end:]])


class Sampler:
    """Random transitions and their futures. Every `index` is a tensor of transition indices."""

    def __init__(self, data: Dataset, actions: ActionCodec, generator: torch.Generator) -> None:
        self.data, self.generator, self.device = data, generator, generator.device
        self._discrete = actions.discrete
        self._centre = torch.tensor(actions.centre, device=self.device)
        self._half_range = torch.tensor(actions.half_range, device=self.device)
        self._columns: dict[str, Tensor] = {}
        self._with_room: dict[str, Tensor] = {}
        self._seen, self._has_rewards = (0, 0), False

    def indices(self, n: int) -> Tensor:
        """`n` transitions, uniformly. This also takes in whatever was appended to the data."""
        if self._seen != (len(self.data), self.data.n_dropped):
            self._catch_up()
        return self.below(len(self.data), n)

    def transitions(self, index: Tensor, gamma: float, n_steps: int = 1, until: Tensor | None = None) -> Transitions:
        """From each `index`, `n_steps` steps, or fewer where the episode ends or `until` says so."""
        last, steps, rewards = index, torch.ones_like(index), self.rewards(index)
        if n_steps > 1:
            left, offsets = self.steps_left(index), torch.arange(n_steps, device=self.device)
            steps = (left if until is None else left.minimum(until)).clamp(max=n_steps)
            last = self.ahead(index, steps)
            if self._has_rewards:
                rewards = (
                    self.rewards(self.ahead(index[:, None], offsets + 1)) * (offsets < steps[:, None])
                ) @ gamma**offsets
        starts, discounts = (self.observations(index), self.actions(index)), gamma**steps * ~self.terminated(last)
        return Transitions(*starts, rewards, self.next_observations(last), discounts, steps, last)

    def steps_to_goals(self, index: Tensor, mean: float | None = None) -> Tensor:
        """How far ahead each hindsight goal lies: geometric with this `mean`, or uniform in the episode's rest."""
        if mean is None:
            return 1 + (self.uniform(len(index)) * self.steps_left(index)).long()
        return self.geometric(len(index), mean)

    def goals(self, index: Tensor, mean: float | None = None) -> Tensor:
        """A hindsight goal for each row (Andrychowicz et al. 2017), `steps_to_goals` ahead."""
        return self.observations_after(index, self.steps_to_goals(index, mean))

    def observations_after(self, index: Tensor, steps: Tensor | int) -> Tensor:
        """Where the data was `steps` later, or at the episode's end."""
        return self.next_observations(self.ahead(index, steps))

    def below(self, limit: int, n: int) -> Tensor:
        """`n` whole numbers from 0, uniformly."""
        return torch.randint(limit, (n,), generator=self.generator, device=self.device)

    def observations(self, index: Tensor) -> Tensor:
        return self._columns["states"][self._columns["rows"][index]]

    def next_observations(self, index: Tensor) -> Tensor:
        return self._columns["states"][self._columns["next_rows"][index]]

    def actions(self, index: Tensor) -> Tensor:
        """In the agents' units: indices from 0, or vectors in [-1, 1]."""
        actions = self._columns["actions"][index]
        if self._discrete:
            return actions - self._centre
        return ((actions.reshape(*index.shape, -1) - self._centre) / self._half_range).clamp(-1, 1)

    def rewards(self, index: Tensor) -> Tensor:
        return self._columns["rewards"][index]

    def terminated(self, index: Tensor) -> Tensor:
        return self._columns["terminated"][index]

    def steps_left(self, index: Tensor) -> Tensor:
        """How many transitions the episode has from `index` on, that one included."""
        episode = self._columns["episode"][index]
        return (self._columns["last"][episode] - index) // self._columns["stride"][episode] + 1

    def ahead(self, index: Tensor, steps: Tensor | int) -> Tensor:
        """The transition that arrives `steps` (1 or more) after `index` starts, or else the episode's last."""
        episode = self._columns["episode"][index]
        return torch.minimum(index + (steps - 1) * self._columns["stride"][episode], self._columns["last"][episode])

    def geometric(self, n: int, mean: float) -> Tensor:
        """`n` step counts, 1 or more."""
        steps = torch.empty(n, device=self.device).geometric_(min(1 / mean, 1 - 1e-6), generator=self.generator)
        return steps.long().clamp(min=1)

    def uniform(self, *shape: int) -> Tensor:
        return torch.rand(shape, generator=self.generator, device=self.device)

    def normal(self, *shape: int) -> Tensor:
        return torch.randn(shape, generator=self.generator, device=self.device)

    def _array(self, name: str) -> np.ndarray:
        return self.data.column(name)

    def _catch_up(self) -> None:
        arrays = {name: self._array(name) for name in _COLUMNS}
        only_appended = bool(self._columns) and self.data.n_dropped == self._seen[1]
        self._has_rewards = self._has_rewards or bool(arrays["rewards"][self._seen[0] * only_appended :].any())
        for name, array in arrays.items():
            # The CPU shares the arrays' memory. Any other device gets just the new rows.
            if self.device.type == "cpu" or name == "last" or not only_appended:
                self._columns[name] = self._with_room[name] = to_tensor(array, self.device)
                continue
            room, n_held = self._with_room[name], len(self._columns[name])
            if len(room) < len(array):
                self._with_room[name] = room = room.new_empty(2 * len(array), *room.shape[1:])
                room[:n_held] = self._columns[name]
            room[n_held : len(array)] = to_tensor(array[n_held:], self.device)
            self._columns[name] = room[: len(array)]
        self._seen = (len(self.data), self.data.n_dropped)
