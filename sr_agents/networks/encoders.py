"""From observations to a network's input."""

from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor, nn

from sr_agents.common.arrays import row_bytes
from sr_agents.data.batches import to_tensor
from sr_agents.data.codec import Field, ObservationCodec
from sr_agents.networks.runner import BufferViews

MAX_INPUT_WIDTH = 200_000


def split_fields(observations: Tensor | dict[str, Tensor], codec: ObservationCodec) -> dict[str, Tensor]:
    """Take apart a batch made by `to_tensor`. An exported module's is apart already."""
    if isinstance(observations, dict):
        return {key: observations[key] for key in codec.fields}
    if not codec.is_dict:
        return {"": observations}
    parts, start = {}, 0
    for key, field in codec.fields.items():
        end = start + int(np.prod(field.shape)) * field.dtype.itemsize
        raw = observations[:, start:end].reshape(-1).clone()  # a fresh copy is aligned for any dtype
        parts[key] = raw.view(getattr(torch, field.dtype.name)).reshape(-1, *field.shape)
        start = end
    return parts


class _Flatten(nn.Module):
    """One field as a vector: indices one-hot, anything else as it is."""

    offsets: Tensor

    def __init__(self, field: Field) -> None:
        super().__init__()
        self.one_hot = field.sizes is not None
        sizes = np.ones(int(np.prod(field.shape)), np.int64) if field.sizes is None else field.sizes.ravel()
        self.width = int(sizes.sum())
        self._offsets = np.cumsum(sizes) - sizes - field.start.ravel()
        self.register_buffer("offsets", torch.tensor(self._offsets), persistent=False)

    def forward(self, values: Tensor) -> Tensor:
        flat = values.reshape(values.shape[0], len(self.offsets))  # `len` would fix an export's batch size
        if not self.one_hot:
            return flat.float()
        return torch.zeros(flat.shape[0], self.width, device=flat.device).scatter_(1, flat + self.offsets, 1.0)

    def of_array(self, values: np.ndarray) -> np.ndarray:
        flat = values.reshape(len(values), len(self._offsets))
        if not self.one_hot:
            return flat.astype(np.float32, copy=False)
        lit = np.zeros((len(flat), self.width), np.float32)
        lit[np.arange(len(flat))[:, None], flat + self._offsets] = 1
        return lit


class Whitener(nn.Module):
    """Observations (n, ...) to centred and scaled vectors (n, width). It has statistics but no weights."""

    mean: Tensor
    scale: Tensor

    def __init__(self, codec: ObservationCodec) -> None:
        super().__init__()
        self.codec = codec
        self._flatteners = [_Flatten(field) for field in codec.fields.values()]
        self.parts = nn.ModuleList(self._flatteners)
        self.widths = [part.width for part in self._flatteners]
        self.width = sum(self.widths)
        if self.width > MAX_INPUT_WIDTH:
            raise ValueError(f"{codec.space} makes {self.width:,} inputs, past the limit of {MAX_INPUT_WIDTH:,}.")
        self._is_vector = (
            not codec.is_dict and codec.fields[""].dtype == np.float32 and len(codec.fields[""].shape) == 1
        )
        self.register_buffer("mean", torch.zeros(self.width))
        self.register_buffer("scale", torch.ones(self.width))
        self._views = BufferViews("mean", "scale")

    def forward(self, observations: Tensor) -> Tensor:
        return (self._flatten(observations) - self.mean) / self.scale

    def of_array(self, observations: np.ndarray) -> np.ndarray:
        """`forward` on a batch from the codec. It skips torch, whose calls cost more than the sums."""
        if not self._is_vector:
            fields = zip(self.codec.fields, self._flatteners, strict=True)
            parts = [flatten.of_array(observations[key] if key else observations) for key, flatten in fields]
            observations = np.concatenate(parts, 1)
        mean, scale = self._views.of(self)
        return (observations - mean) / scale

    def fit(self, states: np.ndarray, damps_spikes: bool = False) -> None:
        """Take the statistics from evenly spaced `states`.

        With `damps_spikes`, real entries that are often 0, such as contact forces, together weigh less than one.
        """
        rows = np.linspace(0, len(states) - 1, min(len(states), 100_000, 2**25 // self.width)).astype(int)
        flat = self._flatten(to_tensor(states[rows], self.mean.device))
        # In units of a power of two, which round nothing, the squares neither overflow nor vanish.
        units = 2.0 ** (flat.abs().amax(0).frexp().exponent - 1).clamp(min=-126)
        variance, mean = torch.var_mean(flat / units, 0, correction=0)
        mean *= units
        self.mean.copy_(mean)
        columns = (values.split(self.widths, -1) for values in (flat, mean, variance, units, self.scale))
        for field, values, centre, squares, unit, scale in zip(self.codec.fields.values(), *columns, strict=True):
            spread = squares.sqrt() * unit
            if field.is_image or ((values == 0) | (values == 1)).all():
                # One scale for all of them, or a rarely lit pixel or index would swamp the rest.
                spread = ((squares * unit**2).sum() / min(len(spread), 16)).sqrt().expand_as(spread)
            elif damps_spikes:
                spread = _damped(values, spread)
            scale.copy_(torch.where(spread > 1e-6 * centre.abs(), spread, centre.abs().clamp(min=1e6) / 1e6))

    def _flatten(self, observations: Tensor) -> Tensor:
        if self._is_vector:
            return observations
        fields = split_fields(observations, self.codec).values()
        return torch.cat([part(values) for part, values in zip(self.parts, fields, strict=True)], 1)


def _damped(values: Tensor, spreads: Tensor) -> Tensor:
    are_zero = values == 0
    is_spiky = (are_zero.sum(0) > 0.1 * len(values)) & (are_zero.all(0) | (values % 1 != 0).any(0))
    peaks = values.abs().amax(0)
    return spreads.where(~is_spiky, peaks.where(peaks > 0, 1) * is_spiky.sum().sqrt())


class _SmallCnn(nn.Module):
    """Convolutions that fit any image; SB3's NatureCNN needs 36 pixels a side."""

    def __init__(self, space: spaces.Box, features_dim: int = 256) -> None:
        super().__init__()
        self.features_dim = features_dim
        channels, height, width = space.shape
        layers: list[nn.Module] = []
        while not layers or max(height, width) > 16:
            stride = 2 if max(height, width) > 16 else 1
            layers += [nn.Conv2d(channels, 16, 3, stride, padding=1), nn.ReLU()]
            channels, height, width = 16, -(-height // stride), -(-width // stride)
        top = nn.Linear(channels * height * width, features_dim)
        self.layers = nn.Sequential(*layers, nn.Flatten(), top, nn.LayerNorm(features_dim), nn.ReLU())

    def forward(self, images: Tensor) -> Tensor:
        return self.layers(images)


class Encoder(nn.Module):
    """Observations (n, ...) to a network's input (n, width).

    They are whitened. With `convolve`, images then pass through a small CNN. A `features_extractor_class` in
    `policy_kwargs` replaces both, and gets what SB3 would give it: one-hot indices and channels-first images in [0, 1].
    """

    def __init__(self, codec: ObservationCodec, convolve: bool, policy_kwargs: dict[str, Any]) -> None:
        super().__init__()
        self.codec, self.whitener = codec, Whitener(codec)
        self.cnns, self.extractor = nn.ModuleDict(), None
        arguments = policy_kwargs.get("features_extractor_kwargs") or {}
        parts = {key: _channels_first_space(field) for key, field in codec.fields.items()}
        widths = list(self.whitener.widths)
        if extractor := policy_kwargs.get("features_extractor_class"):
            self.extractor = extractor(spaces.Dict(parts) if codec.is_dict else parts[""], **arguments)
            widths = [self.extractor.features_dim]
        elif convolve:
            for place, (field, space) in enumerate(zip(codec.fields.values(), parts.values(), strict=True)):
                if field.is_image:
                    self.cnns[str(place)] = cnn = _SmallCnn(space, **arguments)
                    widths[place] = cnn.features_dim
        self.width = sum(widths)
        #: Whether there are weights to train.
        self.learned = self.extractor is not None or len(self.cnns) > 0

    def forward(self, observations: Tensor) -> Tensor:
        if not self.learned:
            return self.whitener(observations)
        fields = self.codec.fields
        if self.extractor is not None:
            raw = zip(split_fields(observations, self.codec).items(), self.whitener.parts, strict=True)
            parts = {
                key: _channels_first(values, fields[key]) / 255
                if fields[key].is_image
                else (flatten(values) if flatten.one_hot and not _is_binary(fields[key]) else values.float())
                for (key, values), flatten in raw
            }
            # As in SB3, dropout and batch statistics are for updates only.
            return self.extractor.train(torch.is_grad_enabled())(parts if self.codec.is_dict else parts[""])
        features = list(self.whitener(observations).split(self.whitener.widths, 1))
        for place, field in enumerate(fields.values()):
            if field.is_image:
                features[place] = self.cnns[str(place)](_channels_first(features[place].view(-1, *field.shape), field))
        return torch.cat(features, 1)

    def of_array(self, observations: np.ndarray) -> np.ndarray:
        """`forward` on a batch from the codec."""
        if not self.learned:
            return self.whitener.of_array(observations)
        with torch.no_grad():
            return self.forward(to_tensor(observations, self.whitener.mean.device)).numpy(force=True)

    def once_each(self, observations: Tensor) -> Tensor:
        """The same as `forward`, but on the CPU an image that the batch repeats is convolved only once."""
        if not self.learned or not observations.is_cpu:
            return self(observations)
        firsts: dict[bytes, int] = {}
        keys = row_bytes(observations.numpy()).tolist()
        rows, places = torch.tensor([firsts.setdefault(key, row) for row, key in enumerate(keys)]).unique(
            return_inverse=True
        )
        return self(observations[rows]).index_select(0, places)


def _is_binary(field: Field) -> bool:
    return isinstance(field.space, spaces.MultiBinary)


def _is_channels_last(field: Field) -> bool:
    return field.is_image and field.shape[2] < field.shape[0]


def _channels_first(images: Tensor, field: Field) -> Tensor:
    return images.permute(0, 3, 1, 2) if _is_channels_last(field) else images


def _channels_first_space(field: Field) -> Any:
    if not _is_channels_last(field):
        return field.space
    return spaces.Box(0, 255, (field.shape[2], *field.shape[:2]), np.uint8)
