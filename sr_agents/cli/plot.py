"""`sr-agents plot`."""

from pathlib import Path
from typing import Annotated

import typer

from sr_agents.cli import plot_tabular
from sr_agents.cli.arguments import (
    EnvArguments,
    EnvId,
    Goal,
    ModelPath,
    Picture,
    Seed,
    open_env,
    open_model,
    save_figure,
)
from sr_agents.cli.evaluate import Task, adopt_drawn_task, with_task

app = typer.Typer(help="Draw what a model has learned, as a PNG.", no_args_is_help=True)
app.add_typer(plot_tabular.app)


@app.command()
def paths(
    model_path: ModelPath,
    env_id: EnvId,
    task: Task = None,
    goal: Goal = None,
    episodes: Annotated[int, typer.Option(min=0, help="How many paths to draw.")] = 3,
    out: Picture = Path("paths.png"),
    env_arguments: EnvArguments = None,
    seed: Seed = 0,
) -> None:
    """A task's value over a maze or grid, with the agent's paths and subgoals."""
    from sr_agents.evaluation import run_episodes
    from sr_agents.plots.paths import plot_task, top_down

    arguments = with_task(env_arguments, task)
    env = open_env(env_id, arguments)
    top_down(env)
    model = open_model(model_path, env)
    adopt_drawn_task(model, env, goal)
    runs = run_episodes(model, lambda: open_env(env_id, arguments), [None] * episodes, seed)
    for run in runs:
        run.goal = model.task.goal[0] if hasattr(model.task, "goal") else run.goal
    save_figure(plot_task(model, env, runs, f"{type(model).__name__} on {model.data_label} data"), out)
