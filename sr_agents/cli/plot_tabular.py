"""The kinds of `sr-agents plot` that draw the tabular SR."""

from pathlib import Path
from typing import Annotated, Any

import gymnasium as gym
import numpy as np
import typer

from sr_agents.cli.arguments import (
    EnvArguments,
    EnvId,
    Goal,
    ModelPath,
    Picture,
    Seed,
    goal_in,
    open_env,
    open_model,
    save_figure,
)
from sr_agents.cli.evaluate import adopt_drawn_task

app = typer.Typer()
Count = Annotated[int, typer.Option(min=1, max=64, help="How many to draw.")]
Gamma = Annotated[float, typer.Option(help="The discount.")]


@app.command()
def place_fields(
    model_path: ModelPath, env_id: EnvId, out: Picture = Path("place-fields.png"), env_arguments: EnvArguments = None
) -> None:
    """Columns of an SR model's successor matrix."""
    from sr_agents.plots.tabular import plot_place_fields

    model, env = _open(model_path, env_id, env_arguments)
    save_figure(plot_place_fields(env, model.successor_matrix()), out)


@app.command()
def eigenvectors(
    model_path: ModelPath,
    env_id: EnvId,
    count: Count = 4,
    out: Picture = Path("eigenvectors.png"),
    env_arguments: EnvArguments = None,
) -> None:
    """Grid fields: eigenvectors of an SR model's successor matrix."""
    from sr_agents.plots.tabular import plot_eigenvectors

    model, env = _open(model_path, env_id, env_arguments)
    save_figure(plot_eigenvectors(env, model.successor_matrix(), count), out)


@app.command()
def options(
    model_path: ModelPath,
    env_id: EnvId,
    count: Count = 4,
    out: Picture = Path("options.png"),
    env_arguments: EnvArguments = None,
) -> None:
    """The arrows of an SR model's eigenoptions."""
    from sr_agents.plots.tabular import plot_options

    model, env = _open(model_path, env_id, env_arguments)
    save_figure(plot_options(env, model.eigenoptions(count)), out)


@app.command()
def values(
    model_path: ModelPath,
    env_id: EnvId,
    goal: Goal = None,
    out: Picture = Path("values.png"),
    env_arguments: EnvArguments = None,
) -> None:
    """An SR model's values and policy for a task."""
    from sr_agents.plots.tabular import plot_values

    model, env = _open(model_path, env_id, env_arguments)
    adopt_drawn_task(model, env, goal)
    states, met = np.arange(model.policy.index.size), model.policy.model.states
    shown = np.where(np.isin(states, met), model.value(states), np.nan)
    save_figure(plot_values(env, shown, model.predict(states, deterministic=True)[0]), out)


@app.command()
def advantage(
    env_id: EnvId,
    start: Annotated[str, typer.Option(help="The cell to start from, as row,col.")],
    goal: Annotated[str, typer.Option(help="The cell that pays, as row,col.")],
    gamma: Gamma = 0.95,
    out: Picture = Path("advantage.png"),
    env_arguments: EnvArguments = None,
) -> None:
    """The exact advantage, in a grid, of going to each subgoal before walking at random."""
    from sr_agents.plots.tabular import plot_switching_advantage
    from sr_agents.tabular import switching_advantages

    env, transitions = _open_grid(env_id, env_arguments)
    state, rewards = goal_in(env, start), np.arange(len(transitions)) == goal_in(env, goal)
    save_figure(plot_switching_advantage(env, switching_advantages(transitions, rewards, gamma), state), out)


@app.command()
def error(
    env_id: EnvId,
    steps: Annotated[int, typer.Option(min=100, help="The length of the walk.")] = 100_000,
    gamma: Gamma = 0.95,
    out: Picture = Path("error.png"),
    env_arguments: EnvArguments = None,
    seed: Seed = 0,
) -> None:
    """The error of TD(0) and TD(0.8) against a grid's exact SR, along a random walk."""
    from sr_agents import Dataset
    from sr_agents.plots.tabular import plot_sr_error
    from sr_agents.tabular import TDSuccessor, successor_matrix

    env, transitions = _open_grid(env_id, env_arguments)
    exact, data = successor_matrix(transitions, gamma), Dataset.collect(env, steps, seed=seed)
    columns = (data.observations, data.next_observations, data.terminated, np.isin(np.arange(steps), data.last))
    marks = np.geomspace(10, steps, 15).round().astype(int)
    estimates: dict[str, list[np.ndarray]] = {}
    for td_lambda in (0.0, 0.8):
        learner = TDSuccessor(len(exact), gamma, 0.05, td_lambda)
        for first, end in zip([0, *marks], marks, strict=False):
            states, arrivals, terminated, ended = (column[first:end] for column in columns)
            learner.update(states, arrivals, terminated, ended)
            estimates.setdefault(f"TD({td_lambda:g})", []).append(learner.matrix.copy())
    save_figure(plot_sr_error(marks, estimates, exact), out)


def _open(model_path: Path, env_id: str, env_arguments: list[str] | None) -> tuple[Any, gym.Env]:
    env = open_env(env_id, env_arguments)
    model = open_model(model_path, env)
    if not hasattr(model, "successor_matrix"):
        raise ValueError(f"This plot needs an SR model, not {type(model).__name__}; use `sr-agents plot paths`.")
    return model, env


def _open_grid(env_id: str, env_arguments: list[str] | None) -> tuple[gym.Env, np.ndarray]:
    env = open_env(env_id, env_arguments)
    grid: Any = env.unwrapped
    if not hasattr(grid, "transition_matrix") or not isinstance(env.observation_space, gym.spaces.Discrete):
        raise ValueError("This plot needs a grid with index observations, such as SR/FourRooms-v0.")
    return env, grid.transition_matrix() * ~grid.terminal[:, None, None]
