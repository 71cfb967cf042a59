"""What a user is told when the data cannot support a task."""

#: The last steps of a walk often lead somewhere new with no way back yet, so this share of states gets no warning.
MOST_CUT_OFF = 0.1
PREFERS_TO_END = (
    "The reward is negative everywhere, so the agent will prefer to end the episode; add a constant if it should not."
)
OUTSIDE = "lies outside everything in the training data, so the agent goes as near as it can."


def no_way(share: float, what: str, terminates: bool) -> str:
    """The warning that `what` cannot be reached from a `share` of the states."""
    cause = ", or a termination cuts it off" if terminates else ""
    return (
        f"From {share:.0%} of the states, the data shows no way to reach the {what}{cause}. "
        "From there the agent goes as near as it can."
    )
