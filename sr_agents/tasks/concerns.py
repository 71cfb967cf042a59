"""What a user is told when the data cannot support a task."""

import numpy as np

#: The last steps of a walk often lead somewhere new with no way back yet, so this share of states gets no warning.
MOST_CUT_OFF = 0.1
PREFERS_TO_END = (
    "The reward is negative everywhere, so the agent prefers to terminate; add a constant if it should not."
)
CONFUSED = (
    "The agent steers by slow coordinates that do not show this goal, so it may not reach it; "
    "raise n_coordinates, or use SF."
)
NARROW_LOGS = "The logs try few actions in each state, so for any task the agent stays close to their controller."
OUTSIDE = "lies outside everything in the training data, so the agent goes as near as it can."


def no_way(cut_off: np.ndarray, what: str, terminates: bool, tolerated: float = MOST_CUT_OFF) -> list[str]:
    """The warning that `what` cannot be reached from the states that are `cut_off`, unless those are few."""
    if cut_off.mean() <= tolerated:
        return []
    cause = ", or a termination cuts it off" if terminates else ""
    return [
        f"From {cut_off.mean():.0%} of the states, the data shows no way to reach the {what}{cause}. "
        "From there the agent goes as near as it can."
    ]
