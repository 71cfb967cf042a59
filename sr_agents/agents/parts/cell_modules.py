"""Acting over cells as torch modules. A plan is tabulated for each cell, and what depends on the state is traced."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from sr_agents.agents.parts.cells import Cells
from sr_agents.agents.parts.embedding import Embedding, EmbeddingPolicy
from sr_agents.agents.parts.exporting import ByteSum, Nearest, Partial, fields_of
from sr_agents.agents.parts.following import DITHER, PHASES
from sr_agents.agents.parts.low_level import SteeringPolicy, steered

#: At the plan's very end `steer` rests. This near, in slow coordinates, only rounding tells a state from that end.
_ROUNDING = 1e-4


def points_of(embedding: Embedding) -> nn.Module:
    """A batch to its slow coordinates."""
    return Partial(_projected, whitener=embedding.whitener, projection=embedding.projection)


def _projected(batch: Any, whitener: nn.Module, projection: Tensor) -> Tensor:
    return whitener(batch) @ projection


def nearest_of(cells: Cells) -> Nearest:
    """`Cells.nearest`."""
    return Nearest(cells.points[~cells.is_boundary], np.flatnonzero(~cells.is_boundary))


def tabulated(policy: EmbeddingPolicy, plan: Any, cells: Cells) -> nn.Module:
    """For a `policy` whose action depends only on which of the exact `cells` a state is located in."""
    states = cells.observations
    actions = policy.act(plan, states, np.zeros((len(cells), policy.memory_size)), None)
    fields = [states[key] for key in states.dtype.names] if states.dtype.names else [states]
    rows = np.concatenate([field.reshape(len(cells), -1) for field in fields], 1, dtype=float)
    # As in `Cells.locate`, for a state that the data lacks.
    most_alike: nn.Module = nn.Sequential(points_of(policy.embedding), nearest_of(cells))
    if states.dtype.kind in "fu":
        most_alike = nn.Sequential(Partial(_joined), Nearest(rows[cells.departed], cells.departed))
    return Partial(_looked_up, nearest=Nearest(rows, np.arange(len(cells))), most_alike=most_alike, actions=actions)


def _joined(batch: Any) -> Tensor:
    return torch.cat([field.double() for field in fields_of(batch)], 1)


def _looked_up(batch: Any, nearest: Nearest, most_alike: nn.Module, actions: Tensor) -> Tensor:
    rows = _joined(batch)
    found = nearest(rows)
    is_known = (nearest.columns.T[found] - rows).abs().amax(1) == 0
    return actions[torch.where(is_known, found, most_alike(batch))]


def heading_for(policy: SteeringPolicy, point: np.ndarray, guidance: float) -> nn.Module:
    """Steers straight to `point` (1, k)."""
    return _steering(policy, guidance, _straight, end=point.astype(np.float32))


def following(
    policy: SteeringPolicy, cells: Cells, aims: np.ndarray, ends: np.ndarray, radii: np.ndarray, guidance: float
) -> nn.Module:
    """`follow` with no memory. Each cell has an aim, and an end that is final for states within its radius."""
    tables = {"landmarks": cells.points, "aims": aims, "ends": ends, "radii": radii}
    return _steering(
        policy,
        guidance,
        _followed,
        nearest=nearest_of(cells),
        byte_sum=ByteSum(),
        phases=PHASES[: cells.points.shape[1]],
        **{name: table.astype(np.float32) for name, table in tables.items()},
    )


def _steering(policy: SteeringPolicy, guidance: float, offsets: Any, **parts: Any) -> nn.Module:
    near_enough = max(policy.rest_radius, _ROUNDING)
    return Partial(
        steered,
        offsets_of=Partial(offsets, embed=points_of(policy.embedding), near_enough=near_enough, **parts),
        encoder=policy.encoder,
        axes=policy.embedding.axes,
        low_level=policy.low_level,
        guidance=guidance,
    )


def _straight(batch: Any, embed: nn.Module, near_enough: float, end: Tensor) -> Tensor:
    offsets = end - embed(batch)
    return offsets * (_lengths(offsets) >= near_enough)


def _followed(
    batch: Any,
    embed: nn.Module,
    near_enough: float,
    nearest: Nearest,
    byte_sum: ByteSum,
    phases: Tensor,
    landmarks: Tensor,
    aims: Tensor,
    ends: Tensor,
    radii: Tensor,
) -> Tensor:
    points = embed(batch)
    here = nearest(points)
    to_end, ahead, aside = (table[here] - points for table in (ends, aims, landmarks))
    is_final = _lengths(to_end) < radii[here][:, None]
    along = (aside * ahead).sum(1, keepdim=True) / (ahead.square().sum(1, keepdim=True) + 1e-6)
    offsets = torch.where(is_final, to_end, ahead + aside - along * ahead)
    lengths, waves = _lengths(offsets), (byte_sum(batch).double()[:, None] * phases).sin().float()
    return (offsets + DITHER * lengths * waves) * ~(is_final & (lengths < near_enough))


def _lengths(offsets: Tensor) -> Tensor:
    return offsets.square().sum(1, keepdim=True).sqrt()
