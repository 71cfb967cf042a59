"""`sr-agents demo`."""

import time
from pathlib import Path
from typing import Annotated

import typer

from sr_agents.cli.arguments import Picture, Seed, require_writable, save_figure
from sr_agents.names import make_env

DATASET, ENV_ID, REGION_TASK = "pointmaze-giant-navigate-v0", "SR/pointmaze-giant-v0", "regions-1"
_PATHS_SHOWN = 3


def demo(
    out: Picture = Path("demo.png"),
    episodes: Annotated[int, typer.Option(min=1, help="Episodes for each task.")] = 50,
    data_episodes: Annotated[int | None, typer.Option(min=1, help="Episodes of data; default: OGBench's 500.")] = None,
    steps: Annotated[int | None, typer.Option(min=1, help="Gradient steps; default: the agent's own.")] = None,
    seed: Seed = 0,
) -> None:
    """Train ChainSwitch once on the giant point maze, then solve five goals and a region task with that one model."""
    from sr_agents import ChainSwitch, Dataset, evaluation
    from sr_agents.plots.canvas import new_figure
    from sr_agents.plots.paths import add_legend, draw_task

    require_writable(out)
    data = Dataset.generate(DATASET, seed, episodes=data_episodes, progress_bar=True)
    print(f"Training ChainSwitch on {len(data):,} transitions of {data.label}, with no rewards.")
    start, env = time.perf_counter(), make_env(ENV_ID)
    model = ChainSwitch("MlpPolicy", env, seed=seed).learn_offline(data, steps, progress_bar=True)
    print(f"Trained in {time.perf_counter() - start:.0f} s. Scores with no more training ({data.origin} data):")

    title = f"One ChainSwitch model, six tasks, no retraining ({data.label})"
    figure, axes = new_figure(6, columns=3, panel_size=(4.8, 3.3), title=title)
    for ax, (task, runs) in zip(axes, evaluation.official_goals(model, ENV_ID, episodes, seed).items(), strict=False):
        ax.set_title(f"Goal {task}: {evaluation.success_rate(runs):.0%} success in {len(runs)} episodes")
        print(f"  {ax.get_title()}")
        draw_task(ax, model.set_task(goal=runs[0].goal), env, runs[:_PATHS_SHOWN])

    regions = make_env(ENV_ID, task=REGION_TASK)
    runs = evaluation.region_task(model, ENV_ID, REGION_TASK, episodes, seed)
    axes[-1].set_title(f"Region task: return {evaluation.mean_return(runs):.0f} in {len(runs)} episodes")
    print(f"  {axes[-1].get_title()}")
    model.set_task(reward=regions.get_wrapper_attr("reward_function"))
    draw_task(axes[-1], model, regions, runs[:_PATHS_SHOWN])
    add_legend(figure)
    save_figure(figure, out)
