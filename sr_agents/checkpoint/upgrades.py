"""The steps that bring an earlier format's contents up to date."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from sr_agents.data.codec import goal_kind_of


def _name_the_representation(contents: dict[str, Any]) -> None:
    if contents.get("agent") in ("FB", "FBPiSwitch"):
        contents["arguments"] |= {"representation": "learned", "left_to_data": []}


def _rename_parts(contents: dict[str, Any]) -> None:
    if not (parameters := contents.get("parameters")):
        return
    policy, modules = parameters["policy"], parameters["learner"]["modules"]
    if contents["agent"] in ("ChainSwitch", "FB", "FBPiSwitch"):
        _rename(policy, "tables.brink", "tables.jumps")
    for weights in (policy, modules) if contents["agent"] == "SF" else ():
        _rename(weights, "generalist.", "universal.")
        _rename(weights, "specialist.", "actor_critic.")
    if contents["agent"] in ("FB", "FBPiSwitch") and modules:
        _rename(modules, "target.", "target.network.")
        modules["target.n_updates"] = torch.tensor(0)


def _rename(weights: dict[str, Any], old: str, new: str) -> None:
    for name in [name for name in weights if name.startswith(old)]:
        weights[new + name.removeprefix(old)] = weights.pop(name)


def _extend(contents: dict[str, Any]) -> None:
    if "progress" in contents:
        contents["progress"] |= {"env_arguments": {}, "current_progress_remaining": 0.0}
    if contents.get("agent") == "SF":
        _soften_the_actor_critic(contents)


def _soften_the_actor_critic(contents: dict[str, Any]) -> None:
    """`SF`'s one plain critic stays. Its actor gets outputs for a spread, which start at about the old 0.1."""
    policy, arguments = contents["parameters"]["policy"], contents["arguments"]
    scale = policy["features.reward_scale"].clone()
    added = {"reward_scale": scale, "atoms": torch.zeros(1), "log_ent_coef": (0.01 * scale).log()}
    policy |= {f"actor_critic.{name}": value for name, value in added.items()}
    arguments |= (shape := {"n_critics": 1, "n_atoms": 1, "batch_norm": False, "width_factor": 1})
    chosen = shape | {name: arguments[name] for name in ("gamma", "gap_weight")}
    policy |= {f"tables.{name}": torch.tensor(np.array(value)) for name, value in chosen.items()}
    if layers := [name for name in policy if name.startswith("actor_critic.actor.")]:
        moments = contents["parameters"]["learner"]["optimizers"]["actor"]
        for holder, keys in [(policy, layers[-2:]), (moments["means"], (-2, -1)), (moments["mean_squares"], (-2, -1))]:
            for key in keys:
                holder[key] = torch.cat([holder[key], torch.zeros_like(holder[key])])
    else:
        arguments["ent_coef"] = 0.0  # it stays greedy


def _name_the_goal_kind(contents: dict[str, Any]) -> None:
    """A goal that was no whole observation was a part of the state, and the networks still take it as one."""
    if contents.get("agent") == "FB":
        contents["arguments"]["n_sweeps"] = 0 if contents["arguments"]["representation"] == "learned" else 200
    if "progress" in contents:
        contents["progress"]["has_logged_spaces"] = False
        contents["goal_kind"] = "whole" if goal_kind_of(contents["observation_space"]) == "whole" else "none"


#: For each earlier format, the step that turns its contents into those of the next.
UPGRADES: dict[int, Callable[[dict[str, Any]], None]] = {
    1: _name_the_representation,
    2: _rename_parts,
    3: _extend,
    4: _name_the_goal_kind,
}
FORMAT_VERSION = max(UPGRADES) + 1
