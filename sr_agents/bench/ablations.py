"""`FBPiSwitch` without one of the parts that have no setting, so that a suite can say what each is worth."""

import math
from typing import Any
from unittest.mock import patch

import numpy as np

from sr_agents.agents.fb.cells import partition, rewards, tasks
from sr_agents.agents.fb.pi_switch import FBPiSwitch


def _without(module: Any, **replacements: Any) -> type[FBPiSwitch]:
    patched = patch.multiple(module, **replacements)
    methods = {name: patched(getattr(FBPiSwitch, name)) for name in ("learn_offline", "predict")}
    return type("FBPiSwitch", (FBPiSwitch,), methods)


UnevenDraws = _without(partition, _traffic=lambda kinds, _: np.ones(len(kinds)))
MeanSubgoal = _without(tasks, _MODE_COSINE=-math.inf)
IdleSubgoals = _without(tasks, _LEAST_GAIN=-math.inf)
NoDetours = _without(rewards, _LEAST_SAVING=math.inf)
