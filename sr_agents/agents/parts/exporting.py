"""Acting as torch modules that `torch.export` and ONNX take: no NumPy, no branch on a value, and no `len` of a batch.

A batch is a tensor, or a dict of them, with the dtypes that the codec stores. Only `InEnvUnits` copies any network.
"""

from collections.abc import Callable, Mapping
from copy import deepcopy
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from sr_agents.agents.policy import Blueprint
from sr_agents.data.codec import ActionCodec, Field
from sr_agents.networks.limits import ActionLimits


class Partial(nn.Module):
    """`functools.partial` as a module. The arrays among `parts` become its buffers, and the modules its children."""

    def __init__(self, function: Callable[..., Tensor], **parts: Any) -> None:
        super().__init__()
        self.function, self.names = function, tuple(parts)
        for name, part in parts.items():
            if isinstance(part, np.ndarray | Tensor):
                array = part.numpy(force=True) if isinstance(part, Tensor) else part
                self.register_buffer(name, torch.from_numpy(array.copy()))
            else:
                setattr(self, name, part)

    def forward(self, *inputs: Any) -> Tensor:
        return self.function(*inputs, **{name: getattr(self, name) for name in self.names})


class InEnvUnits(nn.Module):
    """A frozen copy, on the CPU, of a module that acts in the agents' units, between the torch forms of the codecs."""

    def __init__(self, acting: nn.Module, blueprint: Blueprint, takes_goals: bool = False) -> None:
        super().__init__()
        self.fields, self.is_dict = deepcopy(blueprint.observations.fields), blueprint.observations.is_dict
        if takes_goals:
            self.fields["desired_goal"] = self.fields["achieved_goal"]
        self.acting, self.decode = deepcopy(acting), _decoder(blueprint.actions)
        self.cpu().eval().requires_grad_(False)

    def forward(self, observations: Tensor | Mapping[str, Tensor]) -> Tensor:
        with torch.no_grad():  # which is also what keeps a user's extractor out of training mode
            return self.decode(self.acting(self._encode(observations)))

    def _encode(self, observations: Any) -> Tensor | dict[str, Tensor]:
        if self.is_dict:
            if not isinstance(observations, Mapping) or set(observations) != set(self.fields):
                raise ValueError(f"The observations must be a dict with the keys {list(self.fields)}.")
            return {key: _as_stored(observations[key], field) for key, field in self.fields.items()}
        if isinstance(observations, Mapping):
            if "desired_goal" in observations:
                raise ValueError("A module keeps the task that it was made for; give it the 'observation' entry alone.")
            observations = observations["observation"]
        return _as_stored(observations, self.fields[""])


def _as_stored(values: Tensor, field: Field) -> Tensor:
    """As `Field.encode`, for a batch. A graph cannot refuse a value, so only the shape is checked."""
    if not isinstance(values, Tensor):
        raise ValueError(f"A module takes tensors, not {type(values).__name__}; see torch.as_tensor.")
    layouts = [values]
    if field.is_image and values.ndim == 4:
        layouts += [values.movedim(-1, -3), values.movedim(-3, -1)]
    elif not field.shape and values.ndim == 2:
        layouts += [values.squeeze(1)]
    batch = next((each for each in layouts if each.ndim and each.shape[1:] == field.shape), None)
    if batch is None:
        raise ValueError(f"The observations have shape {tuple(values.shape)}; give a batch of shape {field.shape}.")
    if batch.is_floating_point() and field.dtype.kind != "f":
        batch = batch.round()
    return batch.to(getattr(torch, field.dtype.name))


def _decoder(codec: ActionCodec) -> nn.Module:
    space: Any = codec.space
    low, high = (space.start, space.start + space.n - 1) if codec.discrete else (space.low, space.high)
    centre, half_range = (np.reshape(each, space.shape) for each in (codec.centre, codec.half_range))
    return Partial(_decoded, centre=centre, half_range=half_range, low=np.asarray(low), high=np.asarray(high))


def _decoded(actions: Tensor, centre: Tensor, half_range: Tensor, low: Tensor, high: Tensor) -> Tensor:
    scaled = centre + half_range * actions.reshape(-1, *centre.shape)
    return scaled.clamp(low.to(scaled.dtype), high.to(scaled.dtype)).to(low.dtype)


def within_limits(acting: nn.Module, limits: ActionLimits | None) -> nn.Module:
    return Partial(_within_limits, acting=acting, limits=limits) if limits else acting


def _within_limits(batch: Any, acting: nn.Module, limits: ActionLimits) -> Tensor:
    return limits(batch).clip(acting(batch))


def either(condition: nn.Module, if_true: nn.Module, if_false: nn.Module) -> nn.Module:
    """Each row's action from one of two modules."""
    return Partial(_either, condition=condition, if_true=if_true, if_false=if_false)


def _either(batch: Any, condition: nn.Module, if_true: nn.Module, if_false: nn.Module) -> Tensor:
    rows, actions = condition(batch), if_true(batch)
    return torch.where(rows if actions.ndim == 1 else rows[:, None], actions, if_false(batch))


class Nearest(nn.Module):
    """Vectors (n, k) to the label of the nearest of `points`. Near ties need the precision of float64."""

    columns: Tensor
    half_norms: Tensor
    labels: Tensor

    def __init__(self, points: np.ndarray, labels: np.ndarray) -> None:
        super().__init__()
        self.register_buffer("columns", torch.tensor(points.reshape(len(points), -1).T.astype(float, order="C")))
        self.register_buffer("half_norms", self.columns.square().sum(0) / 2)
        self.register_buffer("labels", torch.tensor(labels))

    def scores(self, vectors: Tensor) -> Tensor:
        """(n, points), in the order of the distances."""
        return self.half_norms - vectors.flatten(1).double() @ self.columns

    def forward(self, vectors: Tensor) -> Tensor:
        return self.labels[self.scores(vectors).argmin(1)]


def fields_of(batch: Any) -> list[Tensor]:
    """Each field of a batch as (n, entries)."""
    return [part[:, None].flatten(1) for part in (batch.values() if isinstance(batch, dict) else [batch])]


class ByteSum(nn.Module):
    """The sum of each stored observation's bytes, by arithmetic, since most ONNX opsets cannot reinterpret bits."""

    powers: Tensor
    units: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("powers", torch.tensor(2.0 ** np.arange(-126, 129)))
        self.register_buffer("units", 256 ** torch.arange(8))

    def forward(self, batch: Any) -> Tensor:
        total: Any = 0
        for values in fields_of(batch):
            bits = self._bits(values) if values.is_floating_point() else values.long()
            total = total + (bits[..., None] // self.units[: values.element_size()] % 256).sum((1, 2))
        return total

    def _bits(self, values: Tensor) -> Tensor:
        """Those of finite float32 `values`, as integers."""
        sizes = values.abs()
        # The logarithm only has to land on one of the two powers around each size.
        place = (sizes.clamp(min=2.0**-126).log2().round() + 126).long()
        place = (place - (sizes.double() < self.powers[place]).long()).clamp(min=0)
        # The leading 1 of a normal number carries into the exponent, and a subnormal one has none.
        significand = (sizes.double() / self.powers[place] * 2**23).long()
        is_negative = (values < 0) | (values.reciprocal() < 0)  # the latter for -0
        return is_negative.long() * 2**31 + place * 2**23 + significand
