"""Drawing batches from a dataset, on the device that trains on them."""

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


class Sampler:
    """Random transitions and their futures. Every `index` is a tensor of transition indices."""

    def __init__(self, data: Dataset, actions: ActionCodec, generator: torch.Generator) -> None:
        self.data, self.generator, self.device = data, generator, generator.device
        self._discrete = actions.discrete
        self._centre = torch.tensor(actions.centre, device=self.device)
        self._half_range = torch.tensor(actions.half_range, device=self.device)
        self._columns: dict[str, Tensor] = {}
        self._seen = (0, 0)

    def indices(self, n: int) -> Tensor:
        """`n` transitions, uniformly. This also takes in whatever was appended to the data."""
        if self._seen != (len(self.data), self.data.n_dropped):
            self._catch_up()
        return self.below(len(self.data), n)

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

    def _catch_up(self) -> None:
        arrays = {name: self.data.column(name) for name in _COLUMNS}
        only_appended = bool(self._columns) and self.data.n_dropped == self._seen[1]
        for name, array in arrays.items():
            # The CPU shares the arrays' memory. Any other device gets just the new rows.
            if only_appended and self.device.type != "cpu" and name != "last":
                held = self._columns[name]
                self._columns[name] = torch.cat([held, to_tensor(array[len(held) :], self.device)])
            else:
                self._columns[name] = to_tensor(array, self.device)
        self._seen = (len(self.data), self.data.n_dropped)
