"""Top-down pictures of a task: its value map, the paths that an agent took, and its subgoals."""

from collections.abc import Callable, Sequence
from typing import Any

import gymnasium as gym
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from scipy.spatial import KDTree

from sr_agents.envs.topdown import TopDown
from sr_agents.evaluation import Episode
from sr_agents.plots.canvas import draw_walls, new_figure

_PIXELS_PER_CELL = 8
_STEPS_BETWEEN_SUBGOALS = 20
_LABEL_BOX = {"facecolor": "white", "edgecolor": "none", "alpha": 0.8, "pad": 0.8}
_MARKS: dict[str, dict[str, Any]] = {
    "path": {"color": "#d62728", "linewidth": 1.0},
    "subgoal": {"marker": "o", "markersize": 4, "color": "white", "markeredgecolor": "black", "linestyle": ""},
    "start": {"marker": "s", "markersize": 7, "color": "#ff9f1c", "markeredgecolor": "black", "linestyle": ""},
    "goal": {"marker": "*", "markersize": 15, "color": "#ff4fa3", "markeredgecolor": "black", "linestyle": ""},
}


def top_down(env: gym.Env) -> TopDown:
    if not isinstance(env.unwrapped, TopDown):
        raise ValueError(f"{type(env.unwrapped).__name__} has no map to draw; use one of the SR/ grids or mazes.")
    return env.unwrapped


def plot_task(model: Any, env: gym.Env, episodes: Sequence[Episode] = (), title: str | None = None) -> Figure:
    """The value of the model's current task over the env's map, with the paths and subgoals of `episodes`."""
    figure, (ax,) = new_figure(panel_size=(6.5, 5.0), title=title)
    draw_task(ax, model, env, episodes)
    if episodes:
        add_legend(figure)
    return figure


def draw_task(ax: Axes, model: Any, env: gym.Env, episodes: Sequence[Episode] = ()) -> None:
    view = top_down(env)
    draw_map(ax, model, view, model.value, "value")
    if region := getattr(view, "region_task", None):
        for (row, col), reward in region.cell_rewards.items():
            ax.text(col, row, f"{reward:+g}", ha="center", va="center", fontsize=7, zorder=5, bbox=_LABEL_BOX)
    for episode in episodes:
        mark(ax, "path", view.positions_of(np.array(episode.observations)))
    for episode in episodes[:1]:
        observations = np.array(episode.observations)
        if hasattr(model, "subgoal"):
            is_brief = len(observations) < 3 * _STEPS_BETWEEN_SUBGOALS or not env.action_space.shape
            stride = 1 if is_brief else _STEPS_BETWEEN_SUBGOALS
            mark(ax, "subgoal", view.positions_of(model.subgoal(observations[::stride])))
        mark(ax, "start", view.positions_of(observations[:1]))
        if episode.goal is not None:
            mark(ax, "goal", view.positions_of(np.array([episode.goal])))


def add_legend(figure: Figure) -> None:
    handles = [Line2D([], [], label=name, **style) for name, style in _MARKS.items()]
    figure.legend(handles=handles, loc="outside lower center", ncols=len(handles), frameon=False)


def mark(ax: Axes, kind: str, positions: np.ndarray) -> None:
    ax.plot(positions[:, 1], positions[:, 0], **_MARKS[kind])


def draw_map(ax: Axes, model: Any, view: TopDown, function: Callable[[Any], np.ndarray], label: str) -> None:
    """Draw the walls, and on each pixel of the floor `function` of the nearest of the model's sample states."""
    states = model.trained_samples().observations
    walls = view.walls.repeat(_PIXELS_PER_CELL, 0).repeat(_PIXELS_PER_CELL, 1)
    pixels = (np.argwhere(~walls) + 0.5) / _PIXELS_PER_CELL - 0.5
    gaps, nearest = KDTree(view.positions_of(states)).query(pixels, p=np.inf)
    shown, inverse = np.unique(nearest, return_inverse=True)
    image = np.full(walls.shape, np.nan)
    image[~walls] = np.where(gaps < 0.5, function(states[shown])[inverse], np.nan)
    rows, cols = view.walls.shape
    drawn = ax.imshow(image, extent=(-0.5, cols - 0.5, rows - 0.5, -0.5), cmap="viridis", interpolation="nearest")
    ax.figure.colorbar(drawn, ax=ax, shrink=0.75, pad=0.02, label=label)
    draw_walls(ax, view.walls)
