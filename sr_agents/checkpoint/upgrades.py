"""The steps that bring an earlier format's contents up to date."""

from collections.abc import Callable
from typing import Any

import torch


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


#: For each earlier format, the step that turns its contents into those of the next.
UPGRADES: dict[int, Callable[[dict[str, Any]], None]] = {1: _name_the_representation, 2: _rename_parts}
FORMAT_VERSION = max(UPGRADES) + 1
