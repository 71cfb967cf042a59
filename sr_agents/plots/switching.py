"""Pictures of what a forward-backward agent has learned, over any grid or maze."""

from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np
from matplotlib.figure import Figure

from sr_agents.evaluation import Episode, keeping_task
from sr_agents.plots.canvas import new_figure
from sr_agents.plots.paths import add_legend, draw_map, draw_task, mark, top_down

_PANEL_SIZE = (4.4, 3.7)


def plot_switching(model: Any, env: gym.Env, episode: Episode) -> Figure:
    """An episode of `FBPiSwitch` with its subgoals, beside the switching advantage of every subgoal from its start.

    The task is the episode's goal if it has one, and else the model's current task.
    """
    if not hasattr(model, "switching_advantage"):
        raise ValueError(f"{type(model).__name__} has no switching advantage to draw; use FBPiSwitch, or plot_task.")
    view, start = top_down(env), episode.observations[0]
    figure, (path, advantage) = new_figure(2, panel_size=_PANEL_SIZE)
    with keeping_task(model):
        if episode.goal is not None:
            model.set_task(goal=episode.goal)
        draw_task(path, model, env, [episode])
        draw_map(advantage, model, view, lambda subgoals: model.switching_advantage(start, subgoals), "advantage")
    mark(advantage, "start", view.positions_of(np.array([start])))
    path.set_title("Path and subgoals")
    advantage.set_title("Going here first, from the start")
    add_legend(figure)
    return figure


def plot_projection(model: Any, env: gym.Env, reward: Callable[[Any], np.ndarray]) -> Figure:
    """A reward function, beside its projection on the backward map `B` and its value."""
    if not hasattr(model, "projected_reward"):
        raise ValueError(f"{type(model).__name__} has no backward map to project on; use FB or FBPiSwitch.")
    view = top_down(env)
    panels = {"Reward": reward, "Its projection on B": model.projected_reward, "Value": model.value}
    figure, axes = new_figure(len(panels), panel_size=_PANEL_SIZE)
    with keeping_task(model):
        model.set_task(reward=reward)
        for ax, (title, function) in zip(axes, panels.items(), strict=True):
            draw_map(ax, model, view, function, "")
            ax.set_title(title)
    return figure
