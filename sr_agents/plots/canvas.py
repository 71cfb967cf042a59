"""Figures, and top-down maps to draw on."""

import math

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure

WALL_COLOR = "#3b3f46"


def new_figure(
    n_panels: int = 1, *, columns: int = 4, panel_size: tuple[float, float] = (3.0, 3.0), title: str | None = None
) -> tuple[Figure, list[Axes]]:
    """A figure and its `n_panels` axes, in rows of at most `columns`. `panel_size` is (width, height) in inches."""
    if n_panels < 1:
        raise ValueError(f"A figure needs at least one panel, not {n_panels}; give it something to draw.")
    columns = min(columns, n_panels)
    rows = math.ceil(n_panels / columns)
    figure = Figure(figsize=(columns * panel_size[0], rows * panel_size[1]), layout="constrained")
    if title:
        figure.suptitle(title)
    return figure, [figure.add_subplot(rows, columns, panel + 1) for panel in range(n_panels)]


def draw_walls(ax: Axes, walls: np.ndarray) -> None:
    """Draw the true cells of `walls` (rows, cols), with row 0 on top. Cell (row, col) is centred on x=col, y=row.

    The floor stays clear. Walls lie above other images and below lines, markers and arrows.
    """
    ax.imshow(np.where(walls, 1.0, np.nan), cmap=ListedColormap([WALL_COLOR]), interpolation="nearest", zorder=0.5)
    ax.set(xticks=[], yticks=[])
