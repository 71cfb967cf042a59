"""The `sr-agents` command: a thin layer over the library. Each command imports torch only once it runs."""

import sys
import warnings

import typer

from sr_agents.cli import data, plot
from sr_agents.cli.bench import bench
from sr_agents.cli.demo import demo
from sr_agents.cli.evaluate import evaluate
from sr_agents.cli.train import train

app = typer.Typer(
    help="Successor-representation agents: train once, then solve any new goal or reward.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
app.command()(demo)
app.command()(train)
app.command("eval")(evaluate)
app.command()(bench)
app.add_typer(data.app, name="data")
app.add_typer(plot.app, name="plot")


def main() -> None:
    warnings.formatwarning = lambda message, *_, **__: f"warning: {message}\n"
    try:
        app(prog_name="sr-agents")
    except (ValueError, OSError, FloatingPointError) as error:
        sys.exit(f"error: {error}")
