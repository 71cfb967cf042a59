"""Choosing actions while learning online: optimism about whatever is untried, uncertain or long unchecked."""

import math

import numpy as np
from scipy import sparse

from sr_agents.common.compiling import kernel
from sr_agents.solver import Choices, solve
from sr_agents.tabular.counts import TransitionCounts, with_room
from sr_agents.tabular.model import EmpiricalModel

# In units of the largest value that rewards can give. What was never tried comes before what is due for another look.
UNTRIED_WORTH, DUE_WORTH = 1000.0, 10.0
RECHECK_SHARE = 0.15  # of the steps, at most


class OptimisticPlanner:
    """Acts greedily in an optimistic model of `counts`, which it keeps up to date.

    An action is due again once the run has doubled in length since its last try, and whenever the world is seen to
    change. Each action also earns `bonus / tries`, scaled by the range of rewards and by how much chance the world has
    shown. Values are solved exactly now and then, and backed up along the way in between.
    """

    def __init__(self, counts: TransitionCounts, gamma: float, bonus: float) -> None:
        self.counts, self.gamma, self.bonus = counts, gamma, bonus
        self._values = np.zeros(0)
        self._untried = self._due = self._bonus = self._ceiling = 0.0
        self._due_until = self._replan_at = 0

    def act(self, row: int, draw: float) -> int:
        """The action to try in a row of the counts. `draw`, uniform in [0, 1), breaks ties."""
        counts = self.counts
        if counts.n_steps >= self._replan_at or counts.changed_at > self._due_until:
            self._replan()
        if len(self._values) < len(counts.rows):
            known = len(self._values)
            self._values = with_room(self._values, len(counts.rows))
            self._values[known:] = self._untried
        return _back_up(
            counts.pairs,
            counts.outcomes,
            self._values,
            row,
            int(draw * counts.n_actions),
            self.gamma,
            self._untried,
            self._due,
            self._due_until,
            self._bonus,
        )

    def has_errand(self, row: int) -> bool:
        """Whether, from a row that was just acted in, it is heading for an action that is untried or due."""
        return bool(self._values[row] > self._ceiling)

    def _replan(self) -> None:
        counts = self.counts
        model = EmpiricalModel(counts, self.gamma)
        pairs = counts.pairs[: len(model.states)]
        spread = float(np.ptp(np.r_[model.rewards, 0.0])) or 1.0
        chance = (pairs["varies"].sum() + 1) / ((model.tries > 1).sum() + 1)
        self._bonus = self.bonus * spread * chance
        self._ceiling = ceiling = spread + (model.rewards[~model.terminated].max(initial=0.0) + self._bonus) / (
            1 - self.gamma
        )
        # Where moves are left to chance, chasing one remote action at any cost wastes more steps than it saves.
        self._untried, self._due = (worth ** (1 - chance) * ceiling for worth in (UNTRIED_WORTH, DUE_WORTH))
        rechecking = 2 * math.log2(counts.n_steps + 1) % 1 < RECHECK_SHARE  # twice in each doubling of the run
        self._due_until = max(counts.n_steps // 2 if rechecking else 0, counts.changed_at)

        is_due = pairs["checked_at"] <= self._due_until
        known = model.expected(model.rewards) + self._bonus / model.tries.clip(1)
        worth = np.where(model.tries == 0, self._untried, np.where(is_due, self._due, known))
        steps = sparse.diags_array(1.0 - is_due.ravel()) @ model.steps
        source = np.repeat(np.arange(len(model.states)), counts.n_actions)
        self._values = solve(Choices(source, steps), worth.ravel()).values
        # Often while little is known, and later no more than keeps planning a small part of the time.
        self._replan_at = counts.n_steps + min(16 + counts.n_steps // 16, 4000 + len(model.rewards) // 4)


@kernel()
def _back_up(
    pairs: np.ndarray,
    outcomes: np.ndarray,
    values: np.ndarray,
    row: int,
    first_action: int,
    gamma: float,
    untried: float,
    due: float,
    due_until: int,
    bonus: float,
) -> int:
    """Set `values[row]` to the worth of the row's best action, and return that action."""
    best, best_worth = first_action, -np.inf
    for offset in range(pairs.shape[1]):
        action = (first_action + offset) % pairs.shape[1]
        pair = pairs[row, action]
        if not pair["count"]:
            worth = untried
        elif pair["checked_at"] <= due_until:
            worth = due
        else:
            total, staying, slot = bonus, 0.0, pair["newest"]
            while slot:
                outcome = outcomes[slot]
                total += outcome["count"] * outcome["reward"]
                if not outcome["terminated"]:
                    if outcome["next_row"] == row:
                        staying += outcome["count"]
                    else:
                        total += outcome["count"] * gamma * values[outcome["next_row"]]
                slot = outcome["older"]
            worth = total / (pair["count"] - gamma * staying)
        if worth > best_worth:
            best, best_worth = action, worth
    values[row] = best_worth
    return best
