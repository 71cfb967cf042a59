"""`sr-agents data`."""

from pathlib import Path
from typing import Annotated, Any, cast

import typer

from sr_agents.cli.arguments import EnvArguments, EnvId, Seed, open_env, require_writable
from sr_agents.common.files import DATASET, with_default_suffix
from sr_agents.data.dataset import Dataset

app = typer.Typer(help="Make, fetch and inspect datasets.", no_args_is_help=True)
Name = Annotated[str, typer.Argument(help="An OGBench dataset, such as pointmaze-giant-navigate-v0.")]
Copy = Annotated[Path | None, typer.Option(help="Also save it to this .npz file.", callback=require_writable)]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace the dataset at --out.")]
TerminalsMean = Annotated[
    str | None, typer.Option(help="What a file's terminals mark, where that is ambiguous: timeout or termination.")
]


def open_dataset(source: str, generated: bool, terminals_mean: Any) -> Dataset:
    """A file, or a named dataset that is generated or else downloaded."""
    if generated:
        return Dataset.generate(source, progress_bar=True)
    path = Path(source)
    is_file = path.suffix or path.name != source or with_default_suffix(path, ".npz").exists()
    if is_file:
        return Dataset.load(path, terminals_mean=terminals_mean)
    return Dataset.from_ogbench(source, progress_bar=True)


@app.command()
def generate(
    name: Name,
    episodes: Annotated[int | None, typer.Option(min=1, help="Default: as many as OGBench's has.")] = None,
    out: Copy = None,
    overwrite: Overwrite = False,
    seed: Seed = 0,
) -> None:
    """Generate a maze dataset by OGBench's recipe, into the cache."""
    out = _target(out, overwrite)
    _report(Dataset.generate(name, seed, episodes=episodes, progress_bar=True), out)


@app.command()
def download(name: Name, out: Copy = None, overwrite: Overwrite = False) -> None:
    """Download an official dataset into OGBench's cache folder."""
    out = _target(out, overwrite)
    _report(Dataset.from_ogbench(name, progress_bar=True), out)


@app.command()
def collect(
    env_id: EnvId,
    steps: Annotated[int, typer.Option(min=1, help="How many transitions.")] = 100_000,
    out: Annotated[Path, typer.Option(help="Where to save them.", callback=require_writable)] = Path("data.npz"),
    overwrite: Overwrite = False,
    env_arguments: EnvArguments = None,
    seed: Seed = 0,
) -> None:
    """Collect transitions with a random policy."""
    target = _target(out, overwrite)
    _report(Dataset.collect(open_env(env_id, env_arguments), steps, seed=seed), target)


@app.command()
def info(
    path: Annotated[Path, typer.Argument(help="An .npz file: ours, OGBench's or D4RL-style.")],
    terminals_mean: TerminalsMean = None,
) -> None:
    """Describe a dataset file."""
    _report(Dataset.load(path, terminals_mean=cast(Any, terminals_mean)), None)


def _target(out: Path | None, overwrite: bool) -> Path | None:
    if out and (out := DATASET.target(out)).exists() and not overwrite:
        raise ValueError(f"{out} exists; pass --overwrite, or choose another --out.")
    return out


def _report(data: Dataset, out: Path | None) -> None:
    print(f"{data.label}: {len(data):,} transitions in {len(data.last):,} episodes")
    for name, array in (("observations", data.states), ("actions", data.actions)):
        print(f"{name} of {array.dtype}, shape {array.shape[1:]}")
    print(f"rewards from {data.rewards.min():g} to {data.rewards.max():g}, {data.terminated.sum():,} terminations")
    if out is not None:
        data.save(out)
        print(f"Saved {out}")
