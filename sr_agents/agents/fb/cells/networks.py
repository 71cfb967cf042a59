"""`F` and the two levels over cells. Each is linear in the one-hot `B(s)`, so `states` are cells' indices."""

import math
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from sr_agents.agents.parts.cells import Cells

#: Logits must travel some tens of nats in a few hundred updates, at a learning rate that suits an MLP.
_LOGIT_GAIN, _WAY_GAIN = 30.0, 6.0
#: A cell starts this many nats less likely to be on the way for each TD step of detour. TD is slow to sharpen a blur.
_DETOUR_COST = 4.0
#: A time within this share of the longest was never lowered by any transition.
_UNREACHED = 0.9
#: The high level sees a subgoal's gain in value up to this many TD steps' worth.
_MOST_PROGRESS = 3.0
#: No logit at or below this is ever chosen.
BARRED = -1e9
#: Maps `F` (n, d + 1) and the goals (n,) that it is for to the mean reward of a step.
type Pay = Callable[[Tensor, Tensor], Tensor]


def _shares(logits: Tensor) -> Tensor:
    """A softmax with no subnormal numbers, which would be slow."""
    logits = logits - logits.amax(1, keepdim=True)
    return logits.clamp(min=-40).softmax(1) * (logits > -40)


class CellMeasure(nn.Module):
    """`F(s, z)` for the goal of each cell `z`: the share of its discounted future that the policy spends in each cell.

        F(s, z) = (1 - γ^H) softmax(way(s, z)) + γ^H F(z, z),    H = B(s)·times(z)

    A last, extra entry is the share after a termination. Times are in TD steps of `n_steps` transitions.
    """

    longest = 512.0
    cell_times: Tensor
    terminal: Tensor
    others: Tensor

    def __init__(self, cells: Cells, gamma: float, n_steps: int, terminates: bool) -> None:
        super().__init__()
        self.d = d = len(cells)
        self.gamma, self.n_steps, self.terminates, self.is_exact = gamma, n_steps, terminates, cells.is_exact
        #: The time from each cell to the next arrival in each. It starts at `longest`, which means "no way".
        self.register_buffer("cell_times", torch.full((d, d), self.longest))
        self.way_from, self.way_to, self.way_back = (nn.Parameter(torch.zeros(d, d + 1)) for _ in range(3))
        self.register_buffer("terminal", torch.tensor(cells.terminal), persistent=False)
        self.register_buffer("others", 1 - torch.eye(d), persistent=False)

    @property
    def log_discount(self) -> float:
        """That of one TD step."""
        return self.n_steps * math.log(self.gamma)

    def inherit(self, old: CellMeasure, origins: Tensor, is_new: Tensor) -> None:
        """Start each cell from the weights of its cell `origins` in `old`. No way leads to new ground yet."""
        columns = functional.pad(origins, (0, 1), value=old.d)
        times = old.times(origins)[:, origins]
        rescaled = (times * old.n_steps / self.n_steps).clamp(1, self.longest)
        self.cell_times = torch.where(old.reaches(times) & ~is_new & ~is_new[:, None], rescaled, self.longest)
        for name in ("way_from", "way_to", "way_back"):
            getattr(self, name).data = getattr(old, name).data[origins][:, columns]

    def table(self) -> Tensor:
        """The time from each cell to each, (d, d)."""
        return self.cell_times * self.others

    def times(self, states: Tensor) -> Tensor:
        """The time to each cell, (n, d). From a finite state to itself, it is the time to come back."""
        return (self.cell_times if self.is_exact else self.table())[states]

    def regress(self, states: Tensor, targets: Tensor, errors: Tensor, weights: Tensor, rate: float) -> None:
        """A step of linear TD towards `targets`, which the times exceed by `errors`. All three are (n, d)."""
        counts = torch.zeros_like(self.others[0]).index_add_(0, states, torch.ones_like(errors[:, 0]))
        counts = counts.clamp(min=max(len(errors) / self.d, 1))
        steps = torch.zeros_like(self.cell_times).index_add_(
            0, states, errors * weights * (1 / counts[states])[:, None]
        )
        is_unreached = ~self.reaches(self.cell_times)
        self.cell_times.sub_(steps, alpha=rate).clamp_(0, self.longest)
        if self.is_exact and rate:  # the first way that is found counts in full, so that a value spreads at once
            found = torch.where(weights > 0, targets, self.longest)
            soonest = self.cell_times.scatter_reduce(0, states[:, None].expand_as(found), found, "amin")
            self.cell_times.copy_(torch.where(is_unreached, soonest, self.cell_times))

    def reaches(self, times: Tensor) -> Tensor:
        return times < _UNREACHED * self.longest

    def discount(self, times: Tensor) -> Tensor:
        return (self.log_discount * times).clamp(min=-70).exp() * self.reaches(times)

    def stay(self) -> Tensor:
        """`F(z, z)·z`, (d,). A body that is steered counts as able to rest, which data that never rests cannot show."""
        if not self.is_exact:
            return torch.where(self.terminal, 1 - self.gamma, 1.0)
        return (1 - self.gamma) / (1 - self.discount(self.cell_times.diagonal().clamp(min=1)))

    def way(self, states: Tensor, goals: Tensor) -> tuple[Tensor, Tensor]:
        """`E[γ^H]` (n,), and the logits (n, d + 1) of where the time until then goes.

        A cell is on the way if passing it is no detour, and the weights learn what that rule misses. From a finite goal
        itself, the logits are for the way back to it.
        """
        table = self.table()
        to_cells, onward = table[states], table.T[goals]
        to_goal = to_cells.gather(1, goals[:, None])
        detours = functional.pad((to_cells + onward - to_goal).clamp(min=0), (0, 1))
        is_home = (states == goals) & self.is_exact
        own = torch.where(
            is_home[:, None], self.way_back[goals], self.way_from.index_select(0, states) + self.way_to[goals]
        )
        logits = self.log_discount * torch.cat([to_cells, to_goal], 1) + _WAY_GAIN * own - _DETOUR_COST * detours
        barred = functional.pad(~self.reaches(to_cells), (0, 1), value=not self.terminates)
        logits = logits.masked_fill(barred, BARRED).scatter(1, goals[:, None], 2 * BARRED)
        return self.discount(to_goal[:, 0]), logits

    def until_arrival(self, states: Tensor, goals: Tensor) -> tuple[Tensor, Tensor]:
        """`E[γ^H]` (n, 1), and the part of `F` that comes before `H`, (n, d + 1)."""
        reach, logits = self.way(states, goals)
        return reach[:, None], (1 - reach[:, None]) * _shares(logits)

    def forward(self, states: Tensor, goals: Tensor) -> Tensor:
        """(n, d + 1)."""
        reach, before = self.until_arrival(states, goals)
        stay = self.stay()[goals, None]
        if self.is_exact:
            after = (1 - stay) * _shares(self.way(goals, goals)[1])
        else:
            after = functional.pad(1 - stay, (self.d, 0))
        return before + reach * after.scatter(1, goals[:, None], stay)

    def reach(self, states: Tensor, subgoals: Tensor) -> Tensor:
        """`E[γ^H]`, which is the ratio in `formulas.reach_discount`, (n,)."""
        return self.discount(self.table()[states, subgoals])

    def switching_terms(
        self, states: Tensor, subgoals: Tensor, goals: Tensor, onward_goals: Tensor, pay: Pay
    ) -> dict[str, Tensor]:
        """The arguments of `formulas.switching_advantage`. The task's policy has `goals`, and then `onward_goals`."""
        return {
            "seeking_from_state": pay(self(states, subgoals), subgoals),
            "seeking_from_subgoal": pay(self(subgoals, subgoals), subgoals),
            "task_from_state": pay(self(states, goals), goals),
            "task_from_subgoal": pay(self(subgoals, onward_goals), onward_goals),
            "reach": self.reach(states, subgoals),
        }


class HighLevel(nn.Module):
    """A distribution over cells. It sees `B(s)`, and the task as `log V(w) - log V(s)` for each cell `w`."""

    def __init__(self, d: int) -> None:
        super().__init__()
        self.logits, self.value_weight = nn.Parameter(torch.zeros(d, d)), nn.Parameter(torch.zeros(()))

    def inherit(self, old: HighLevel, origins: Tensor, is_new: Tensor) -> None:
        self.logits.data, self.value_weight.data = old.logits.data[origins][:, origins], old.value_weight.data

    def forward(self, measure: CellMeasure, states: Tensor, goals: Tensor) -> Tensor:
        """Logits, (n, d). The state's own cell is never a subgoal: staying put has the best advantage there is."""
        onward = measure.table().T[goals]
        progress = (onward.gather(1, states[:, None]) - onward).clamp(-_MOST_PROGRESS, _MOST_PROGRESS)
        logits = _LOGIT_GAIN * (self.logits.index_select(0, states) + self.value_weight * progress / 4)
        return logits.scatter(1, states[:, None], BARRED)


class FiniteLowLevel(nn.Module):
    """The logits of each action, for each pair of a finite state and a subgoal."""

    def __init__(self, d: int, n_actions: int) -> None:
        super().__init__()
        self.logits = nn.Parameter(torch.zeros(d, n_actions, d))

    def inherit(self, old: FiniteLowLevel, origins: Tensor, is_new: Tensor) -> None:
        self.logits.data = old.logits.data[origins][:, :, origins]

    def forward(self, cells: Tensor) -> Tensor:
        """(n, actions, d)."""
        return _LOGIT_GAIN * self.logits.index_select(0, cells)

    def of_arrays(self, cells: np.ndarray, subgoals: np.ndarray) -> np.ndarray:
        return _LOGIT_GAIN * self.logits.numpy(force=True)[cells, :, subgoals]
