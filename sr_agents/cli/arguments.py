"""Arguments that several commands take."""

import ast
import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import gymnasium as gym
import typer

import sr_agents
from sr_agents.common.files import atomic_write
from sr_agents.common.names import make_env, require_known

if TYPE_CHECKING:
    from matplotlib.figure import Figure

ModelPath = Annotated[Path, typer.Argument(help="A checkpoint.")]
EnvId = Annotated[str, typer.Argument(help="A Gymnasium id, such as SR/pointmaze-giant-v0.")]
EnvArguments = Annotated[
    list[str] | None, typer.Option("--env-arg", help="An argument of the env, such as obs_type=coords. Repeatable.")
]
Seed = Annotated[int, typer.Option(min=0, help="Equal seeds give equal results.")]
Goal = Annotated[str | None, typer.Option(help="A goal cell as row,col, in place of the model's own task.")]


def keywords(pairs: Sequence[str] | None) -> dict[str, Any]:
    """`name=value` pairs. A value is a Python literal, true or false, or else text."""
    parsed: dict[str, Any] = {}
    for pair in pairs or ():
        name, equals, text = pair.partition("=")
        if not equals:
            raise ValueError(f"{pair!r} has no value; write it as name=value.")
        try:
            parsed[name] = ast.literal_eval({"true": "True", "false": "False"}.get(text, text))
        except ValueError, SyntaxError:
            parsed[name] = text
    return parsed


def open_env(env_id: str, arguments: Sequence[str] | None) -> gym.Env:
    try:
        return make_env(env_id, **keywords(arguments))
    except (TypeError, KeyError, AssertionError) as error:  # other libraries' envs refuse in these ways
        raise ValueError(f"{env_id} does not take those arguments: {str(error).split(' was raised')[0]}.") from None
    except (gym.error.DependencyNotInstalled, ModuleNotFoundError) as error:
        raise ValueError(f"{env_id} cannot be made. {error}") from None


def agent_class(name: str) -> Any:
    require_known("agent", name, sr_agents.AGENT_NAMES)
    return getattr(sr_agents, name)


def open_model(path: Path, env: gym.Env) -> Any:
    """Load a checkpoint of any agent, and check that it fits `env`."""
    from sr_agents import checkpoint

    return agent_class(checkpoint.read(path)["agent"]).load(path, env)


def goal_in(env: gym.Env, cell: str) -> Any:
    """The observation at a cell written as row,col."""
    if not hasattr(env.unwrapped, "observation_of"):
        raise ValueError("--goal names a cell, so it needs one of the SR/ grids or mazes.")
    return env.unwrapped.observation_of(keywords([f"cell={cell}"])["cell"])


def require_writable(path: Path | None) -> Path | None:
    """Fail now, not after the work."""
    if path is None:
        return None
    target = path.expanduser().absolute()
    folder = next((parent for parent in target.parents if parent.exists()), target)
    if target.is_dir() or not folder.is_dir() or not os.access(folder, os.W_OK):
        raise ValueError(f"Cannot write the file {path}; choose another path.")
    return path


Picture = Annotated[Path, typer.Option(help="Where to save the picture.", callback=require_writable)]


def save_figure(figure: Figure, path: Path) -> None:
    path = path.expanduser()
    if path.suffix[1:].lower() not in figure.canvas.get_supported_filetypes():  # such as that of gamma_0.9
        path = Path(f"{path}.png")
    with atomic_write(path) as file:
        figure.savefig(file, format=path.suffix[1:], dpi=110)
    print(f"Saved {path}")
