"""`sr-agents train`."""

import signal
import threading
from pathlib import Path
from typing import Annotated

import typer

from sr_agents.cli.arguments import EnvArguments, EnvId, Seed, agent_class, keywords, open_env, require_writable
from sr_agents.cli.data import TerminalsMean, open_dataset
from sr_agents.common.files import with_default_suffix


def train(
    agent: Annotated[str, typer.Argument(help="An agent's class name, such as ChainSwitch.")],
    env_id: EnvId,
    data: Annotated[str | None, typer.Option(help="Train offline on an .npz file or a named OGBench dataset.")] = None,
    generated: Annotated[
        bool, typer.Option("--generated", help="Generate the named dataset; do not download it.")
    ] = False,
    terminals_mean: TerminalsMean = None,
    steps: Annotated[int | None, typer.Option(min=1, help="Env steps online; gradient steps offline.")] = None,
    out: Annotated[Path, typer.Option(help="Where to save the checkpoint.")] = Path("model.zip"),
    resume: Annotated[bool, typer.Option("--resume", help="Go on from the checkpoint at --out.")] = False,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace the checkpoint at --out.")] = False,
    policy: Annotated[str, typer.Option(help="MlpPolicy, CnnPolicy or MultiInputPolicy.")] = "MlpPolicy",
    setting: Annotated[
        list[str] | None, typer.Option("--set", help="A setting, such as gamma=0.99. Repeatable.")
    ] = None,
    env_arguments: EnvArguments = None,
    seed: Seed = 0,
) -> None:
    """Train an agent, offline with --data or else online. Ctrl-C saves a checkpoint that --resume goes on from."""
    out = with_default_suffix(out, ".zip")
    require_writable(out)
    if out.exists() and not (resume or overwrite):
        raise ValueError(f"{out} exists; pass --resume or --overwrite, or choose another --out.")
    if data is None and (steps is None or generated):
        raise ValueError("Give --data to train offline, or --steps without --generated to train online.")
    cls, env, settings = agent_class(agent), open_env(env_id, env_arguments), keywords(setting)
    if {"policy", "env"} & set(settings):
        raise ValueError("--set takes the agent's settings; use --policy and --env-arg for the policy and the env.")
    model = cls.load(out, env, **settings) if resume else cls(policy, env, **{"seed": seed} | settings)
    dataset = None if data is None else open_dataset(data, generated, terminals_mean)
    buffer = out.with_name(f"{out.name.removesuffix('.zip')}.buffer.npz")
    if resume and dataset is None and buffer.exists():
        model.load_replay_buffer(buffer)
    if resume and steps is None and model.num_timesteps == model.offline_span[1] > 0:
        steps = model.num_timesteps  # the default budget is spent
    if resume and steps is not None:
        # --steps is the whole run's length, so that the interrupted command can be repeated with --resume.
        if steps <= model.num_timesteps:
            raise ValueError(f"{out} already has {model.num_timesteps:,} steps; give more --steps to go on.")
        steps = None if dataset is not None and steps == model.offline_span[1] else steps - model.num_timesteps

    interrupted = threading.Event()
    previous = signal.signal(signal.SIGINT, lambda *_: interrupted.set())  # stop between updates, never inside one
    options = {"callback": lambda *_: not interrupted.is_set(), "reset_num_timesteps": not resume, "progress_bar": True}
    try:
        if dataset is None:
            model.learn(steps, **options).save_replay_buffer(buffer)
        else:
            model.learn_offline(dataset, steps, **options)
        model.save(out)
    finally:
        signal.signal(signal.SIGINT, previous)
    print(f"Saved {out} after {model.num_timesteps:,} steps on {model.data_label} data.")
    if interrupted.is_set():
        print("Interrupted. Repeat the command with --resume to finish.")
        raise typer.Exit(130)
