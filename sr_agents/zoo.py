"""rl_zoo3's own `train` and `enjoy`, with these agents added: `python -m sr_agents.zoo train --algo sf --env ...`."""

import argparse
import sys
from importlib import import_module

import sr_agents
from sr_agents.common.extras import import_extra

#: rl_zoo3 reads its config from this name. The agents' defaults hold for any env, so one entry serves them all.
hyperparams = {"default": {"policy": "MlpPolicy", "n_timesteps": 50_000}}


def register() -> list[str]:
    """Add each agent to rl_zoo3 under its name in lower case, and return those names."""
    agents = {name.lower(): getattr(sr_agents, name) for name in sr_agents.AGENT_NAMES}
    import_extra("rl_zoo3", "zoo").ALGOS.update(agents)
    return list(agents)


def main() -> None:
    parser = argparse.ArgumentParser("python -m sr_agents.zoo", description="Other options are rl_zoo3's own.")
    parser.add_argument("script", choices=("train", "enjoy"))
    script, options = parser.parse_args(sys.argv[1:2]).script, sys.argv[2:]
    try:
        ours = register()
    except ValueError as error:
        sys.exit(f"error: {error}")
    peek = argparse.ArgumentParser(add_help=False)
    peek.add_argument("--algo")
    # The last --conf-file wins, so the user's own replaces this one.
    config = (
        ["--conf-file", "sr_agents.zoo"] if script == "train" and peek.parse_known_args(options)[0].algo in ours else []
    )
    sys.argv[1:] = [*config, *options]
    getattr(import_module(f"rl_zoo3.{script}"), script)()


if __name__ == "__main__":
    main()
