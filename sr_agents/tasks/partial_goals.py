"""A goal for a part of the state, as a reward that any agent can plan for."""

from dataclasses import replace

from sr_agents.data.goals import GoalSpace
from sr_agents.tasks.concerns import OUTSIDE
from sr_agents.tasks.task import PartialGoal, RewardTask


def as_reward(goal: PartialGoal, space: GoalSpace, samples: RewardTask) -> tuple[RewardTask, list[str]]:
    """1 for the samples within the tolerance, or else for the nearest, with a warning of that."""
    achieved = space(samples.observations)
    gaps, radius = goal.gaps(achieved), goal.radius_among(achieved)
    is_outside = gaps.min() > radius
    paid = gaps <= radius + is_outside * gaps.min()
    concerns = [f"The goal {OUTSIDE} The nearest state is {gaps.min():.3g} away."] * bool(is_outside)
    if paid.all():
        concerns.append(f"Every state of the data is within {radius:.3g} of the goal, so any behaviour is best.")
    return replace(samples, rewards=1.0 * paid, previous=None, actions=None), concerns
