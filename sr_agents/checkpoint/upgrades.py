"""The steps that bring an earlier format's contents up to date."""

from collections.abc import Callable
from typing import Any


def _name_the_representation(contents: dict[str, Any]) -> None:
    if contents.get("agent") in ("FB", "FBPiSwitch"):
        contents["arguments"] |= {"representation": "learned", "left_to_data": []}


#: For each earlier format, the step that turns its contents into those of the next.
UPGRADES: dict[int, Callable[[dict[str, Any]], None]] = {1: _name_the_representation}
FORMAT_VERSION = max(UPGRADES) + 1
