"""FB π-Switch's policy over cells: a high level picks a cell, and a low level heads for it."""

from typing import Any, cast

import numpy as np
from torch import Tensor, nn

from sr_agents import formulas
from sr_agents.agents.fb.cells.networks import CellMeasure, FiniteLowLevel, HighLevel
from sr_agents.agents.fb.cells.policy import CellPolicy, as_array
from sr_agents.agents.fb.cells.rewards import Reward
from sr_agents.agents.fb.cells.tasks import CellTask, Goals
from sr_agents.agents.fb.settings import FBPiSwitchSettings
from sr_agents.agents.parts.cell_modules import following, tabulated
from sr_agents.agents.parts.cells import Cells
from sr_agents.agents.parts.following import MEMORY_SIZE, follow
from sr_agents.agents.parts.low_level import SteeringPolicy
from sr_agents.agents.policy import Rng
from sr_agents.tasks.task import RewardTask


class CellSwitchPolicy(CellPolicy, SteeringPolicy[CellTask]):
    memory_size = MEMORY_SIZE
    saved = ("high_level_ready", "trained_guidance")
    settings: FBPiSwitchSettings
    #: Whether the high level has been trained since `F` last changed.
    high_level_ready = False
    #: How much guidance the steering low level has learned to give by itself.
    trained_guidance = 1.0

    def networks_beside_the_measure(self) -> dict[str, nn.Module]:
        d, n_actions = len(self.cells), self.blueprint.actions.size
        return {"high_level": HighLevel(d)} | ({"actions": FiniteLowLevel(d, n_actions)} if self.cells.is_exact else {})

    def parts(self) -> tuple[Cells, CellMeasure, Any]:
        switches = self.settings.high_level == "learned" and self.high_level_ready
        return self.cells, self.measure, self.over_cells["high_level"] if switches else None

    def plan_reward(self, task: RewardTask, samples: RewardTask) -> CellTask:
        return Reward(*self.parts(), self.paid_by(task, samples))

    def act(self, plan: CellTask, observations: np.ndarray, memory: np.ndarray, rng: Rng) -> np.ndarray:
        cells = plan.cells
        if cells.is_exact:
            here = self.locate(observations)
            logits = cast(FiniteLowLevel, self.over_cells["actions"]).of_arrays(here, plan.guide(here)[0])
            return self.low_level.choose(logits, rng)
        encoded, points = self.embed(observations)
        here = cells.nearest(points)
        subgoals, aims, is_final = self._aims(plan, here, points)
        offsets = follow(cells, observations, points, here, aims, subgoals, is_final, memory, self.rest_radius)
        return self.steer(encoded, offsets, self._guidance, rng)

    @property
    def _guidance(self) -> float:
        return (1 + self.settings.guidance) / self.trained_guidance

    def as_module(self, plan: CellTask) -> nn.Module:
        cells, here = plan.cells, np.arange(plan.d)
        if cells.is_exact:
            return tabulated(self, plan, cells)
        _, aims, _, spots = plan.guide(here)
        spots = np.broadcast_to(spots, aims.shape)
        # From each cell, `_aims` makes the end final always, never, or only for a state that is near it.
        always, if_near = (self._aims(plan, here, points)[2] for points in (spots + np.inf, spots))
        return following(self, cells, aims, spots, np.where(always, np.inf, if_near * cells.spacing), self._guidance)

    def _aims(self, plan: CellTask, here: np.ndarray, points: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each row's subgoal, the point to steer at, and whether the task ends there."""
        subgoals, aims, ends, spots = plan.guide(here)
        is_final = subgoals == ends
        if np.count_nonzero(is_final):
            cells, gaps = plan.cells, spots - points
            is_near = np.vecdot(gaps, gaps) < cells.spacing**2
            is_final &= ((here == ends) | is_near | (plan.high_level is None)) & ~cells.is_boundary[ends]
            np.copyto(aims, spots, where=is_final[:, None])
        return subgoals, aims, is_final

    # Questions

    def _forward(self, plan: CellTask, observations: np.ndarray) -> tuple[Tensor, Tensor]:
        """`F` of the task's policy with its detour, and the goal where it ends."""
        here, measure = self.locate(observations), plan.measure
        states, ends, first = map(self.tensor, (here, *plan.targets(here)[:2]))
        forward = measure(states, first)
        if (first != ends).any():
            forward = formulas.switching_measure(
                seeking_from_state=forward,
                seeking_from_subgoal=measure(first, first),
                task_from_subgoal=measure(first, ends),
                reach=measure.reach(states, first),
            )
        return forward, ends

    def value(self, plan: CellTask, observations: np.ndarray) -> np.ndarray:
        return (as_array(plan.pay(*self._forward(plan, observations))) + plan.offset) / (1 - plan.measure.gamma)

    def successor_features(self, plan: CellTask, observations: np.ndarray) -> np.ndarray:
        return as_array(self._forward(plan, observations)[0][:, :-1]) / (1 - plan.measure.gamma)

    def subgoal(self, plan: CellTask, observations: np.ndarray) -> np.ndarray:
        subgoals, _, ends, _ = plan.guide(self.locate(observations))
        return plan.cells.as_observations(subgoals, plan.goals if isinstance(plan, Goals) else None, subgoals == ends)

    def switching_terms_of(
        self, plan: CellTask, observations: np.ndarray, subgoals: np.ndarray
    ) -> dict[str, np.ndarray]:
        here, there, measure = self.locate(observations), self.locate(subgoals), plan.measure
        states, ends, goals, onward = map(self.tensor, (here, there, plan.targets(here)[0], plan.targets(there)[0]))
        terms = measure.switching_terms(states, ends, goals, onward, plan.pay)
        return {name: as_array(term) / (1 if name == "reach" else 1 - measure.gamma) for name, term in terms.items()}
