"""FB π-Switch's policy for a reward, chosen among those for goals."""

from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from sr_agents import formulas
from sr_agents.agents.fb.cells.networks import CellMeasure, HighLevel
from sr_agents.agents.fb.cells.tasks import Memo, PaidTask
from sr_agents.agents.parts.cell_rewards import CellRewards
from sr_agents.agents.parts.cells import Cells

#: A detour must save this share of the penalties ahead, and this share of one TD step in the worst of them.
_LEAST_SAVING = 0.1


class Reward(PaidTask):
    """From each cell, the best of the goal policies (GPI; Barreto et al. 2017), with one switch to avoid penalties."""

    def __init__(self, cells: Cells, measure: CellMeasure, high_level: HighLevel | None, paid: CellRewards) -> None:
        super().__init__(cells, measure, high_level, paid)
        usual = float(np.median(paid.passing))
        self._usual = usual - self.offset
        self._passing = self.tensor(np.r_[paid.passing - self.offset, 0].astype(np.float32))
        self._holding = self.tensor((paid.holding - self.offset).astype(np.float32))
        self._penalties = self.tensor(np.r_[(paid.passing - usual).clip(max=0), 0].astype(np.float32))
        self._targets = Memo(self.d, 1, self._find_targets)
        self._onward = Memo(self.d, 1, self._find_onward)

    def targets(self, here: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        ends, first = self._targets[here]
        return ends, first, self.paid.spots.take(ends, 0)

    def pay(self, forward: Tensor, goals: Tensor) -> Tensor:
        at_goal = forward.gather(1, goals[:, None])[:, 0]
        return forward @ self._passing + at_goal * (self._holding - self._passing[:-1])[goals]

    @cached_property
    def _every(self) -> Tensor:
        return self.tensor(np.arange(self.d))

    @cached_property
    def _at_rest(self) -> Tensor:
        """The penalties of each goal's policy, from that goal on."""
        return self.measure(self._every, self._every) @ self._penalties

    def _find_onward(self, goal: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """From every cell: the share of the future spent at `goal`, and the penalties on the way."""
        forward = self.measure(self._every, self.tensor(goal).expand(self.d))
        at_goal = forward[:, goal.item()]
        on_the_way = forward @ self._penalties - at_goal * self._penalties[goal.item()]
        return at_goal.numpy(force=True)[None], on_the_way.numpy(force=True)[None]

    def _find_targets(self, cell: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        here, measure = cell.item(), self.measure
        forward = measure(self.tensor(cell).expand(self.d), self._every)
        at_goal, holding = forward.diagonal(), self._holding
        # A goal gets no credit for better cells beside it, where ties decide whether its policy really goes.
        caps = torch.where(measure.terminal, torch.inf, holding.maximum(holding.new_tensor(self._usual)))
        passing = self._passing.minimum(caps[:, None])
        passing[:, -1] = 0
        values = (forward * passing).sum(1) + at_goal * (holding - passing.diagonal())
        values, penalties = values.numpy(force=True), (forward @ self._penalties).numpy(force=True)
        # A goal is held at its best spot, so no detour saves the penalties of its own cell.
        on_the_way = penalties - (at_goal * self._penalties[:-1]).numpy(force=True)
        values[~self.reachable[here] | self.cells.jumps] = -np.inf
        best = end = first = int(values.argmax())
        if self.high_level is not None and self._penalties.any():
            most = values[best]
            for goal in {best, int((values - on_the_way).argmax())}:
                gains = self._gains_of_detours(here, goal, penalties)
                least = _LEAST_SAVING * max(-on_the_way[goal], measure.log_discount * float(self._penalties.min()))
                if gains.max() > least and values[goal] + gains.max() > most:
                    end, first, most = goal, int(gains.argmax()), values[goal] + gains.max()
        return np.array([end]), np.array([first])

    def _gains_of_detours(self, here: int, goal: int, penalties: np.ndarray) -> np.ndarray:
        """The switching advantage of every cell, counting only the goal's reward and the `penalties` to each cell."""
        (at_goal,), (onward,) = self._onward[np.array([goal])]
        reach = self.measure.discount(self.measure.table()[here]).numpy(force=True)
        saved = formulas.switching_advantage(
            seeking_from_state=penalties,
            seeking_from_subgoal=self._at_rest.numpy(force=True),
            task_from_state=np.full(self.d, onward[here]),
            task_from_subgoal=onward,
            reach=reach,
        )
        # No switch reaches the goal sooner than the goal's own policy, whatever the errors of `F` say.
        delay = (at_goal[here] - reach * at_goal).clip(0) * abs(float(self._holding[goal]) - self._usual)
        usable = self.reachable[here] & self.reachable[:, goal] & ~self.cells.is_boundary & (np.arange(self.d) != here)
        return np.where(usable, saved - delay, -np.inf)
