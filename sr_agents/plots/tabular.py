"""Pictures of the tabular SR on a grid or MiniGrid env.

Arrays have an entry for each observation's index. Where several states share a cell, as in MiniGrid, the cell shows the
entry of largest size; NaN entries are left out.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import gymnasium as gym
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.image import AxesImage
from numpy.typing import ArrayLike

from sr_agents.common.limits import require_dense_fits
from sr_agents.envs.topdown import MOVES, TopDown
from sr_agents.plots.canvas import draw_walls, new_figure
from sr_agents.tabular.options import Eigenoption, eigenvectors


def plot_place_fields(env: gym.Env, successors: np.ndarray, states: Sequence[int] | None = None) -> Figure:
    """Columns of the SR: how strongly each cell predicts a visit to each of `states` (default: four of them)."""
    grid, met = _Grid(env), _states_met(successors)
    grid.require_per_state(successors[0])
    diagonal = np.outer([0.2, 0.4, 0.6, 0.8], np.subtract(grid.walls.shape, 1))
    nearest = np.linalg.norm(grid.cells[met] - diagonal[:, None], axis=2).argmin(axis=1)
    chosen = met[nearest] if states is None else states
    figure, axes = new_figure(len(chosen), title="Place fields")
    for ax, state in zip(axes, chosen, strict=True):
        grid.require_state(state)
        grid.heatmap(ax, successors[:, state])
        ax.set_title(f"cell {tuple(grid.cells[state].tolist())}")
    return figure


def plot_eigenvectors(env: gym.Env, successors: np.ndarray, k: int = 4, first: int = 0) -> Figure:
    """Grid fields: `k` eigenvectors of the symmetrised SR, leaving out the `first` with the largest eigenvalues."""
    grid, met = _Grid(env), _states_met(successors)
    values, vectors = eigenvectors(successors[np.ix_(met, met)], first + k)
    figure, axes = new_figure(k, title="Eigenvectors of the SR")
    for rank, ax in enumerate(axes, first):
        field = np.zeros(len(successors))
        field[met] = vectors[:, rank]
        grid.heatmap(ax, field, signed=True)
        ax.set_title(f"{rank + 1}: eigenvalue {values[rank]:.3g}")
    return figure


def plot_values(env: gym.Env, values: ArrayLike, policy: ArrayLike | None = None) -> Figure:
    """A value for each state, and an arrow for each action of `policy` where actions are the four moves."""
    grid = _Grid(env)
    figure, (ax,) = new_figure(panel_size=(4.6, 4.0), title="Values")
    figure.colorbar(grid.heatmap(ax, values), shrink=0.8)
    if policy is not None:
        grid.arrows(ax, np.asarray(policy), np.isfinite(values), color="white")
    return figure


def plot_options(env: gym.Env, options: Sequence[Eigenoption]) -> Figure:
    """Each option's arrows over its eigenvector, with a dot wherever it stops."""
    grid = _Grid(env)
    figure, axes = new_figure(len(options), title="Eigenoptions")
    for ax, option in zip(axes, options, strict=True):
        grid.heatmap(ax, option.eigenvector, signed=True)
        grid.arrows(ax, option.policy, ~option.stops, color="black")
        rows, cols = grid.cells[option.stops & (option.eigenvector != 0)].T
        ax.scatter(cols, rows, color="gold", edgecolor="black")
    return figure


def plot_switching_advantage(env: gym.Env, advantages: np.ndarray, state: int) -> Figure:
    """The advantage of each subgoal from `state` (a circle), given `switching_advantages`. A star marks the best."""
    grid = _Grid(env)
    grid.require_state(state)
    figure, (ax,) = new_figure(panel_size=(4.6, 4.0), title="Switching advantage of each subgoal")
    figure.colorbar(grid.heatmap(ax, advantages[state], signed=True), shrink=0.8)
    for marked, marker in ((state, "o"), (np.nanargmax(advantages[state]), "*")):
        row, col = grid.cells[marked]
        ax.scatter(col, row, marker=marker, s=140, color="gold", edgecolor="black")
    return figure


def plot_sr_error(steps: ArrayLike, estimates: Mapping[str, Sequence[np.ndarray]], exact: np.ndarray) -> Figure:
    """Each named learner's relative Frobenius error against the `exact` SR, given its matrix at each of `steps`."""
    figure, (ax,) = new_figure(panel_size=(5.0, 3.6), title="Error against the exact SR")
    for name, matrices in estimates.items():
        if np.shape(matrices) != (np.size(steps), *exact.shape):
            raise ValueError(f"{name!r} has shape {np.shape(matrices)}; give a {exact.shape} matrix for each step.")
        errors = [np.linalg.norm(matrix - exact) / np.linalg.norm(exact) for matrix in matrices]
        ax.loglog(np.asarray(steps), errors, label=name)
    ax.set(xlabel="transitions", ylabel="relative error")
    ax.legend()
    return figure


def _states_met(successors: np.ndarray) -> np.ndarray:
    """The states that lead to another or are led to. The rest would each add an eigenvector of their own."""
    linked = successors != 0
    met = np.flatnonzero(linked.sum(axis=0) + linked.sum(axis=1) > 2)
    if not len(met):
        raise ValueError("The successor matrix links no two states; learn from more transitions first.")
    return met


class _Grid:
    """Where each observation of an env lies on its map."""

    def __init__(self, env: gym.Env) -> None:
        world, space = env.unwrapped, env.observation_space
        if not isinstance(world, TopDown) or not isinstance(space, gym.spaces.Discrete):
            raise ValueError(
                f"{world} has no map of its states; use an SR/ grid or MiniGrid env with obs_type='index'."
            )
        require_dense_fits("The table of positions", 10 * int(space.n))
        self.walls = world.walls
        self.cells = np.rint(world.positions_of(np.arange(space.n))).astype(int)
        self.has_moves = env.action_space == gym.spaces.Discrete(len(MOVES))

    def require_state(self, state: int) -> None:
        if state not in range(len(self.cells)):
            raise ValueError(f"{state!r} is not a state; give an index from 0 to {len(self.cells) - 1}.")

    def heatmap(self, ax: Axes, entries: ArrayLike, signed: bool = False) -> AxesImage:
        values = np.asarray(entries, float)
        self.require_per_state(values)
        shown = np.flatnonzero(np.isfinite(values))
        shown = shown[np.argsort(np.abs(values[shown]))]  # the last write to a cell wins
        picture = np.full(self.walls.shape, np.nan)
        picture[tuple(self.cells[shown].T)] = values[shown]
        limit = np.abs(values[shown]).max(initial=0) or 1.0
        image = ax.imshow(picture, "RdBu_r", vmin=-limit, vmax=limit) if signed else ax.imshow(picture, "viridis")
        draw_walls(ax, self.walls)
        return image

    def arrows(self, ax: Axes, policy: np.ndarray, shown: np.ndarray, color: str) -> None:
        if self.has_moves:
            self.require_per_state(policy)
            down, right = np.array(MOVES)[policy[shown]].T
            rows, cols = self.cells[shown].T
            size: dict[str, Any] = {"angles": "xy", "scale_units": "xy", "scale": 1.7, "units": "xy", "width": 0.07}
            ax.quiver(cols, rows, right, down, pivot="middle", color=color, **size)

    def require_per_state(self, entries: np.ndarray) -> None:
        if entries.shape != (len(self.cells),):
            raise ValueError(f"The env has {len(self.cells)} states, not {entries.shape}; use the env it came from.")
