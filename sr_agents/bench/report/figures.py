"""An experiment's pictures: learning curves, cost against the number of tasks, and subgoals."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import groupby

import numpy as np
from matplotlib.figure import Figure

from sr_agents.bench.config.lookup import open_env
from sr_agents.bench.config.schema import Experiment
from sr_agents.bench.report.tables import Cell, interquartile_mean
from sr_agents.plots.canvas import draw_walls, new_figure
from sr_agents.plots.paths import add_legend, mark

_PANEL_SIZE = (4.2, 3.2)
_SUBGOAL_STRIDE = 3


def figures_of(experiment: Experiment, cells: list[Cell]) -> Iterator[tuple[str, Callable[[], Figure]]]:
    """Each picture's kind, and a function that draws it."""
    by_env = [list(group) for _, group in groupby(cells, lambda cell: cell.env)]
    if experiment.curve:
        yield "curves", partial(_curves, by_env)
    if experiment.goals:
        yield "costs", partial(_costs, by_env)
    traced = [[cell for cell in group if "trace" in cell.records[0]] for group in by_env]
    if compared := [group for group in traced if len(group) > 1]:
        yield "subgoals", partial(_subgoals, compared[0])


def _labels(cell: Cell) -> tuple[str, str]:
    assert cell.env and cell.agent
    return _plain(cell.env.label), _plain(cell.agent.label)


def _plain(text: str) -> str:
    """Matplotlib reads dollars as maths, and leaves a label out of the legend if it starts with an underscore."""
    return (" " * text.startswith("_") + text).replace("$", r"\$")


def _curves(by_env: list[list[Cell]]) -> Figure:
    figure, axes = new_figure(2 * len(by_env), panel_size=_PANEL_SIZE)
    for number, ax in enumerate(axes):
        cells, against = by_env[number // 2], number % 2
        for cell in cells:
            curves = cell.curve()
            middle = interquartile_mean(curves) if curves.size else curves[0]
            ax.plot(middle[:, against], middle[:, 2], marker=".", label=_labels(cell)[1])
            ax.fill_between(middle[:, against], curves[..., 2].min(0), curves[..., 2].max(0), alpha=0.15)
        score = next(iter(cells[0].records[0]["scores"][""]))
        ax.set(title=_labels(cells[0])[0], xlabel=("steps", "seconds")[against], ylabel=_plain(score))
        ax.locator_params(axis="x", nbins=5)
        ax.legend()
    return figure


def _costs(by_env: list[list[Cell]]) -> Figure:
    figure, axes = new_figure(len(by_env), panel_size=(6.0, 3.4))
    for ax, cells in zip(axes, by_env, strict=True):
        for cell in cells:
            costs = interquartile_mean(np.array([record["costs"] for record in cell.records]))
            success = interquartile_mean([record["scores"][""]["Success, %"] for record in cell.records])
            ax.plot(np.arange(len(costs)) + 1, costs, marker=".", label=f"{_labels(cell)[1]}, {success:.0f}% solved")
        ax.set(title=_labels(cells[0])[0], xlabel="tasks", ylabel="seconds in all", yscale="log")
        ax.locator_params(axis="x", integer=True)
        ax.legend(fontsize="small", loc="upper left", bbox_to_anchor=(1, 1))
    return figure


def _subgoals(cells: list[Cell]) -> Figure:
    assert cells[0].env
    origin = (cells[0].records[0]["data"] or {"origin": "online"})["origin"]
    title = f"One far goal in {_labels(cells[0])[0]}, {origin} data"
    figure, axes = new_figure(len(cells), panel_size=_PANEL_SIZE, title=title)
    with open_env(cells[0].env.model_copy(update={"wrapper": ""})) as env:
        walls = env.get_wrapper_attr("walls")
    for ax, cell in zip(axes, cells, strict=True):
        trace = {name: np.array(points) for name, points in cell.records[0]["trace"].items()}
        draw_walls(ax, walls)
        ax.autoscale(False)
        for kind, positions in zip(
            ("path", "subgoal", "start", "goal"),
            (trace["path"], trace["subgoals"][::_SUBGOAL_STRIDE], trace["path"][:1], trace["goal"]),
            strict=True,
        ):
            mark(ax, kind, positions)
        ax.set_title(_labels(cell)[1])
    add_legend(figure)
    return figure
