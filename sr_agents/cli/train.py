"""`sr-agents train`."""

import signal
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from sr_agents.cli.arguments import EnvArguments, EnvId, Seed, agent_class, keywords, open_env, require_writable
from sr_agents.cli.data import TerminalsMean, open_dataset
from sr_agents.common.files import CHECKPOINT, DATASET

_STOPPING = (signal.SIGINT, signal.SIGTERM)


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
    """Train an agent, offline with --data or else online. Ctrl-C and SIGTERM save a checkpoint for --resume."""
    out = CHECKPOINT.target(out)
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
    buffer = DATASET.target(out.with_name(f"{out.name.removesuffix('.zip')}.buffer.npz"))
    is_the_data = bool(data) and Path(str(data)).expanduser().resolve() == buffer.resolve()
    if buffer.exists() and not (resume or overwrite or is_the_data):
        raise ValueError(f"{buffer} exists; pass --overwrite, or choose another --out.")
    if resume and dataset is None and buffer.exists():
        model.load_replay_buffer(buffer)
    if resume and steps is None and model.num_timesteps == model.offline_span[1] > 0:
        steps = model.num_timesteps  # the default budget is spent
    if resume and steps is not None:
        # --steps is the whole run's length, so that the interrupted command can be repeated with --resume.
        if steps <= model.num_timesteps:
            raise ValueError(f"{out} already has {model.num_timesteps:,} steps; give more --steps to go on.")
        steps = None if dataset is not None and steps == model.offline_span[1] else steps - model.num_timesteps

    received: list[int] = []
    # Training stops between updates, never inside one.
    previous = {kind: signal.signal(kind, lambda number, _: received.append(number)) for kind in _STOPPING}
    options = {"callback": lambda *_: not received, "reset_num_timesteps": not resume, "progress_bar": True}
    failure = None
    try:
        try:
            train_for = model.learn if dataset is None else partial(model.learn_offline, dataset)
            train_for(steps, **options)
        except FloatingPointError as error:
            if out.exists():  # it was saved before the weights went astray
                raise
            failure = error
        if dataset is None:
            model.save_replay_buffer(buffer)
        model.save(out)
        if data and not resume and not is_the_data:
            buffer.unlink(missing_ok=True)  # an earlier run's, which --resume would pick up
    finally:
        for kind, handler in previous.items():
            signal.signal(kind, handler)
    print(f"Saved {out} after {model.num_timesteps:,} steps on {model.data_label} data.")
    if failure:
        raise failure
    if received:
        print("Interrupted. Repeat the command with --resume to finish.")
        raise typer.Exit(128 + received[0])
