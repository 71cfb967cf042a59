"""The actions that logs vouch for in each state. Elsewhere a value is a guess, and a maximum would seek the guesses."""

from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from sr_agents.data.batches import Sampler
from sr_agents.data.codec import ActionCodec, ObservationCodec
from sr_agents.data.dataset import Dataset
from sr_agents.networks.encoders import Whitener
from sr_agents.networks.heads import mlp, seeded_weights
from sr_agents.networks.optimizer import Descent
from sr_agents.networks.runner import Runner

MOST_UPDATES, LEAST_UPDATES, _BATCH, _RATE = 3000, 200, 256, 6e-3
_MOST_INPUTS, _MOST_HELD_OUT, _N_BLOCKS = 2048, 10_000, 50
#: The limits hold this share of the logged actions that they were not fitted to.
_COVERAGE = 0.995
#: Logs that leave more than this share of the actions need no limits. With less than the second, little can be learned.
_WIDE, _NARROW = 0.7, 0.2
#: A Discrete action is always allowed if it is at least this share as likely as the logs' favourite.
_LIKELY = 0.02


class Room(NamedTuple):
    """Box actions lie within `reach` of `centre`, both (n, size). Discrete ones have a reach of 1, or 0 if barred.

    The `centre` of Discrete actions, (n,), is the logs' favourite. Both are arrays, or both tensors.
    """

    centre: Any
    reach: Any

    def spread(self, actions: Any) -> Any:
        """Box actions from [-1, 1] into the room."""
        return self.centre + self.reach * actions

    def clip(self, actions: Any) -> Any:
        if self.centre.ndim == 2:
            return self.centre + (actions - self.centre).clip(-self.reach, self.reach)
        take: Any = (
            torch.gather if isinstance(actions, Tensor) else lambda rows, axis, at: np.take_along_axis(rows, at, axis)
        )
        is_barred = take(self.reach, 1, actions[:, None])[:, 0] == 0
        return actions + is_barred * (self.centre - actions)

    def barring(self, values: Any) -> Any:
        """The values (n, actions) of Discrete actions, with the barred ones far below any other."""
        return values - 1e30 * (1 - self.reach)


class ActionLimits(nn.Module):
    """A model of the logs' own policy: a Gaussian for each entry of a Box, or the chance of each Discrete action."""

    #: How many standard deviations the limits lie from the mean, or the least log odds against the favourite action.
    threshold: Tensor
    #: The mean share of all actions that the limits leave, and how far `learn` has since opened them, from 0 to 1.
    share: Tensor
    openness: Tensor

    def __init__(self, observations: ObservationCodec, actions: ActionCodec) -> None:
        super().__init__()
        self.discrete, self.whitener = actions.discrete, Whitener(observations)
        self.layers = mlp(self.whitener.width, (64, 64), actions.size * (2 - self.discrete), nn.SiLU, layer_norm=True)
        for name in ("threshold", "share", "openness"):
            self.register_buffer(name, torch.zeros(()))

    @classmethod
    def of(
        cls,
        data: Dataset,
        codecs: tuple[ObservationCodec, ActionCodec],
        n_updates: int,
        seed: int,
        device: torch.device,
    ) -> Self | None:
        """None if the data tries nearly everything everywhere, or is too small or too wide to model."""
        if len(data) < 4 * _N_BLOCKS or n_updates < LEAST_UPDATES or Whitener(codecs[0]).width > _MOST_INPUTS:
            return None
        with seeded_weights(seed):
            limits = cls(*codecs).to(device)
        limits.whitener.fit(data.states)
        sampler = Sampler(data, codecs[1], torch.Generator(device).manual_seed(seed))
        return limits.requires_grad_(False) if limits._train(sampler, n_updates) else None

    @property
    def is_narrow(self) -> bool:
        n_actions = self.layers[-1].out_features
        return not self.openness and bool(self.share < (1.2 / n_actions if self.discrete else _NARROW))  # type: ignore[operator]

    def forward(self, observations: Tensor) -> Room:
        return self._room(self.layers(self.whitener(observations)))

    def of_array(self, observations: np.ndarray, run: Runner) -> Room:
        outputs = run(self.layers, self.whitener.of_array(observations))
        return Room(*(part.numpy(force=True) for part in self._room(torch.from_numpy(outputs).to(run.device))))

    def _room(self, outputs: Tensor) -> Room:
        if self.discrete:
            best, favourite = outputs.max(1)
            return Room(favourite, ((outputs - best[:, None]) * (1 - self.openness) >= self.threshold).float())
        means, spreads = _gaussian(outputs)
        means = means.clamp(-1, 1)
        low, high = ((means + side * self.threshold * spreads).clamp(-1, 1) for side in (-1, 1))
        low, high = low - self.openness * (1 + low), high + self.openness * (1 - high)
        return Room((high + low) / 2, (high - low) / 2)

    def _train(self, sampler: Sampler, n_updates: int) -> bool:
        """Returns whether the limits bar enough to be worth keeping."""
        # Whole blocks are held out, since a held action would give its neighbours away.
        index = torch.arange(n := len(sampler.data), device=sampler.device)
        is_held_out = index * _N_BLOCKS // n % 10 == 5
        fitted, held_out = index[~is_held_out], index[is_held_out][:: 1 + n // 10 // _MOST_HELD_OUT]
        descent = Descent(self.layers.parameters())
        sampler.indices(1)
        for update in range(n_updates):
            if update == LEAST_UPDATES and self._calibrate(sampler, held_out) > _WIDE:
                return False
            descent.learning_rate = _RATE * (1 - update / n_updates)
            rows = fitted[sampler.below(len(fitted), _BATCH)]
            outputs, taken = self.layers(self.whitener(sampler.observations(rows))), sampler.actions(rows)
            if self.discrete:
                descent.step(functional.cross_entropy(outputs, taken))
                continue
            # Weighted by the spread, rows where the logs switch are not given up as noise (Seitzer et al. 2022).
            means, spreads = _gaussian(outputs)
            surprise = spreads.log() + ((taken - means) / spreads).square() / 2
            descent.step((surprise * spreads.detach()).mean())
        return self._calibrate(sampler, held_out) <= _WIDE

    @torch.no_grad()
    def _calibrate(self, sampler: Sampler, held_out: Tensor) -> float:
        outputs, taken = self.layers(self.whitener(sampler.observations(held_out))), sampler.actions(held_out)
        if self.discrete:
            odds = outputs.gather(1, taken[:, None])[:, 0] - outputs.amax(1)
            self.threshold.copy_((odds.quantile(1 - _COVERAGE) - 1).clamp(max=np.log(_LIKELY)))
        else:
            means, spreads = _gaussian(outputs)
            self.threshold.copy_(((taken - means).abs() / spreads).quantile(_COVERAGE))
        return float(self.share.copy_(self._room(outputs).reach.mean()))


def _gaussian(outputs: Tensor) -> tuple[Tensor, Tensor]:
    means, raw = outputs.chunk(2, 1)
    return means, (raw.clamp(max=1) - 0.5).exp() + 1e-3
