"""The networks that learn discounted sums under one policy."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from sr_agents.data.codec import ActionCodec

#: A sum of many steps is far larger than a fresh layer's outputs.
_GAIN = 3.5


class Critic(nn.Module):
    """An ensemble that gives `width` numbers for a state and an action. Each layer of all members is one product."""

    def __init__(
        self,
        inputs: int,
        width: int,
        actions: ActionCodec,
        hidden: Sequence[int],
        activation: type[nn.Module],
        members: int = 1,
        batch_norm: bool = False,
        gives_logits: bool = False,
    ) -> None:
        super().__init__()
        self.discrete, self.width, self.members = actions.discrete, width, members
        self.gain = 1.0 if gives_logits else _GAIN
        inputs, outputs = (inputs, width * (actions.size + 1)) if self.discrete else (inputs + actions.size, width)
        self.layers = nn.Sequential()
        for place, (before, after) in enumerate(zip([inputs, *hidden], [*hidden, outputs], strict=True)):
            is_last, units = place == len(hidden), members * after
            bias = is_last or not batch_norm  # which would subtract it again
            is_shared = place == 0 or members == 1
            self.layers.append(nn.Linear(before, units, bias) if is_shared else _Linears(members, before, after, bias))
            if not is_last:
                norm = _BatchNorm(units) if batch_norm else nn.GroupNorm(members, units) if members > 1 else None
                self.layers.append(norm or nn.LayerNorm(units))
                self.layers.append(nn.ReLU(inplace=True) if activation is nn.ReLU else activation())

    def forward(
        self, inputs: Tensor, actions: Tensor | None = None, fits_batch: bool = False, rows: slice | None = None
    ) -> Tensor:
        """(n, members, width), or with no `actions`, (n, members, actions, width) for every Discrete one.

        With `fits_batch`, batch norm takes its statistics from `inputs`. `rows` are those whose outputs are wanted.
        """
        *hidden, last = self.layers
        units = inputs if self.discrete or actions is None else torch.cat([inputs, actions], 1)
        for layer in hidden:
            units = layer(units, fits_batch) if type(layer) is _BatchNorm else layer(units)
        outputs = last(units if rows is None else units[rows]).float()
        if not self.discrete:
            outputs = outputs.view(outputs.shape[0], self.members, self.width)
            return outputs if self.gain == 1 else self.gain * outputs
        # Duelling (Wang et al. 2016): what all actions share is learned once.
        outputs = outputs.view(outputs.shape[0], self.members, -1, self.width)
        sums = outputs[:, :, 1:].add(outputs[:, :, :1], alpha=self.gain)
        return sums if actions is None else for_actions(sums, actions if rows is None else actions[rows])


def for_actions(outputs: Tensor, actions: Tensor) -> Tensor:
    """(n, members, width) out of `outputs` (n, members, actions, width)."""
    return outputs.gather(2, actions.view(-1, 1, 1, 1).expand(-1, outputs.shape[1], 1, outputs.shape[3]))[:, :, 0]


class _Linears(nn.Module):
    """A linear layer for each member, on (n, members × inputs)."""

    def __init__(self, members: int, inputs: int, outputs: int, bias: bool) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.empty(members, inputs, outputs).uniform_(-1, 1) * inputs**-0.5)
        self.bias = nn.Parameter(torch.zeros(members, 1, outputs)) if bias else None

    def forward(self, inputs: Tensor) -> Tensor:
        weight, bias = self.weight, self.bias
        each = inputs.view(inputs.shape[0], len(weight), -1).transpose(0, 1)
        outputs = torch.bmm(each, weight) if bias is None else torch.baddbmm(bias, each, weight)
        return outputs.transpose(0, 1).flatten(1)


class _BatchNorm(nn.BatchNorm1d):
    """It is told its mode with each call, since switching a network's would cost as much as a layer."""

    def forward(self, inputs: Tensor, fits_batch: bool = False) -> Tensor:
        return functional.batch_norm(
            inputs, self.running_mean, self.running_var, self.weight, self.bias, fits_batch, 0.01
        )
