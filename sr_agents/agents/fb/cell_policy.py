"""FB π-Switch's policy over cells: a high level picks a cell, and a low level heads for it."""

from dataclasses import replace
from typing import Any, cast

import numpy as np
from torch import Tensor, nn

from sr_agents import formulas
from sr_agents.agents.fb.cell_networks import CellMeasure, FiniteLowLevel, HighLevel
from sr_agents.agents.fb.cell_tasks import CellTask, Goals, Reward
from sr_agents.agents.fb.partition import Members, members_of
from sr_agents.agents.fb.settings import FBPiSwitchSettings
from sr_agents.agents.parts.cell_rewards import cell_rewards
from sr_agents.agents.parts.cells import Cells
from sr_agents.agents.parts.following import MEMORY_SIZE, follow
from sr_agents.agents.parts.low_level import SteeringPolicy
from sr_agents.agents.policy import Blueprint
from sr_agents.tasks import OUTSIDE, RewardTask, no_way


class CellPolicy(SteeringPolicy[CellTask]):
    memory_size = MEMORY_SIZE

    def __init__(self, blueprint: Blueprint, settings: FBPiSwitchSettings) -> None:
        super().__init__(blueprint, settings)
        self.settings = settings
        self.cells: Any = None
        #: The networks whose size is that of `cells`.
        self.over_cells = nn.ModuleDict()
        #: Whether the high level has been trained since `F` last changed.
        self.high_level_ready = False
        #: How much guidance the steering low level has learned to give by itself.
        self.trained_guidance = 1.0

    @property
    def measure(self) -> CellMeasure:
        return cast(CellMeasure, self.over_cells["measure"])

    def set_cells(self, cells: Cells, n_steps: int, terminates: bool) -> bool:
        """Carry the networks over to `cells`, and say whether they are new ones."""
        old_cells, old = self.cells, self.over_cells
        self.cells = cells
        if old_cells is not None and np.array_equal(cells.observations, old_cells.observations):
            measure = self.measure
            if (measure.n_steps, measure.terminates, measure.gamma) == (n_steps, terminates, self.settings.gamma):
                return False
        self._build_over_cells(n_steps, terminates, self.settings.gamma)
        if old_cells is not None:
            moved = replace(old_cells, points=self.embedding(old_cells.observations))
            origins = self.tensor(moved.locate(cells.observations, cells.points))
            for name in old.keys() & self.over_cells.keys():
                self.over_cells[name].inherit(old[name], origins)
        return True

    def _build_over_cells(self, n_steps: int, terminates: bool, gamma: float) -> None:
        cells = self.cells
        networks = {"measure": CellMeasure(cells, gamma, n_steps, terminates), "high_level": HighLevel(len(cells))}
        if cells.is_exact:
            networks["actions"] = FiniteLowLevel(len(cells), self.blueprint.actions.size)
        self.over_cells = nn.ModuleDict(networks).to(self.blueprint.device)

    def _parts(self) -> tuple[Cells, CellMeasure, Any]:
        switches = self.settings.high_level == "learned" and self.high_level_ready
        return self.cells, self.measure, self.over_cells["high_level"] if switches else None

    def plan_goals(self, goals: np.ndarray, samples: RewardTask) -> CellTask:
        return Goals(*self._parts(), goals, self.embedding(goals))

    def plan_reward(self, task: RewardTask, samples: RewardTask) -> CellTask:
        return Reward(*self._parts(), cell_rewards(self.cells, task, self.embedding(task.observations)))

    def act(
        self, plan: CellTask, observations: np.ndarray, memory: np.ndarray, rng: np.random.Generator | None
    ) -> np.ndarray:
        cells = plan.cells
        if cells.is_exact:
            here = self._locate(observations)
            logits = self.over_cells["actions"].of_arrays(here, plan.guide(here)[0])
            return self.low_level.choose(logits, rng)
        encoded, points = self.embed(observations)
        here = cells.nearest(points)
        subgoals, aims, is_final = self._aims(plan, here, points)
        offsets = follow(cells, observations, points, here, aims, subgoals, is_final, memory, self.rest_radius)
        return self.steer(encoded, offsets, (1 + self.settings.guidance) / self.trained_guidance, rng)

    def _aims(self, plan: CellTask, here: np.ndarray, points: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each row's subgoal, the point to steer at, and whether the task ends there."""
        subgoals, aims, ends, spots = plan.guide(here)
        is_final = subgoals == ends
        if np.count_nonzero(is_final):
            cells, gaps = plan.cells, spots - points
            is_near = np.vecdot(gaps, gaps) < cells.spacing**2
            is_final &= ((here == ends) | is_near | (plan.high_level is None)) & ~cells.is_edge[ends]
            np.copyto(aims, spots, where=is_final[:, None])
        return subgoals, aims, is_final

    def _locate(self, observations: np.ndarray) -> np.ndarray:
        if self.cells.is_exact and ((found := self.cells.find(observations)) >= 0).all():
            return found
        return self.cells.locate(observations, self.embedding(observations))

    def concerns(self, plan: CellTask) -> list[str]:
        cells = plan.cells
        if isinstance(plan, Goals):
            if cells.is_outside(plan.goals, plan.points).any():
                return [f"The goal {OUTSIDE}"]
            what, end = "goal", plan.ends[0]
        elif plan.paid.concern:
            return [plan.paid.concern]
        else:
            what, end = "best reward", plan.paid.holding.argmax()
        cut_off = float(np.mean(~plan.reachable[~cells.is_edge, end]))
        return [no_way(cut_off, what, plan.measure.terminates)] if cut_off > 0.1 else []

    # Questions

    def members(self, observations: np.ndarray) -> Members:
        return Members(*map(self.tensor, members_of(self.cells, observations, self.embedding(observations))))

    def features(self, observations: np.ndarray) -> np.ndarray:
        """`B`, (n, d)."""
        return self.members(observations).dense(len(self.cells)).numpy(force=True).astype(float)

    def projected_reward(self, plan: CellTask, observations: np.ndarray) -> np.ndarray:
        return _as_array(plan.rewards(self.members(observations))) + plan.offset

    def _goals_from(self, plan: CellTask, cells: Tensor) -> Tensor:
        return self.tensor(plan.targets(cells.numpy(force=True))[0])

    def _forward(self, plan: CellTask, observations: np.ndarray) -> tuple[Tensor, Tensor]:
        """`F` of the task's policy with its detour, and the goal where it ends."""
        states, measure = self.members(observations), plan.measure
        ends, first = map(self.tensor, plan.targets(states.cells[:, 0].numpy(force=True))[:2])
        forward = measure(states, first)
        if (first != ends).any():
            there = Members.of_centres(first)
            forward = formulas.switching_measure(
                seeking_from_state=forward,
                seeking_from_subgoal=measure(there, first),
                task_from_subgoal=measure(there, ends),
                reach=measure.reach(states, first),
            )
        return forward, ends

    def value(self, plan: CellTask, observations: np.ndarray) -> np.ndarray:
        return (_as_array(plan.pay(*self._forward(plan, observations))) + plan.offset) / (1 - plan.measure.gamma)

    def successor_features(self, plan: CellTask, observations: np.ndarray) -> np.ndarray:
        return _as_array(self._forward(plan, observations)[0][:, :-1]) / (1 - plan.measure.gamma)

    def subgoal(self, plan: CellTask, observations: np.ndarray) -> np.ndarray:
        subgoals, _, ends, _ = plan.guide(self._locate(observations))
        shown = plan.cells.observations[subgoals]
        if isinstance(plan, Goals):
            shown[subgoals == ends] = np.broadcast_to(plan.goals, shown.shape)[subgoals == ends]
        return shown

    def switching_terms_of(
        self, plan: CellTask, observations: np.ndarray, subgoals: np.ndarray
    ) -> dict[str, np.ndarray]:
        states, there, measure = self.members(observations), self.tensor(self._locate(subgoals)), plan.measure
        goals = (self._goals_from(plan, cells) for cells in (states.cells[:, 0], there))
        terms = measure.switching_terms(states, there, *goals, lambda *given: plan.pay(*given) / (1 - measure.gamma))
        return {name: _as_array(term) for name, term in terms.items()}

    def tables(self) -> dict[str, np.ndarray]:
        if self.cells is None:
            return super().tables()
        measure = self.measure
        own = {"n_steps": measure.n_steps, "terminates": measure.terminates, "gamma": measure.gamma}
        own |= {"high_level_ready": self.high_level_ready, "trained_guidance": self.trained_guidance}
        return super().tables() | {name: np.array(value) for name, value in own.items()} | self.cells.to_tables()

    def set_tables(self, tables: dict[str, np.ndarray]) -> None:
        super().set_tables(tables)
        if tables:
            self.high_level_ready = bool(tables.pop("high_level_ready"))
            self.trained_guidance = float(tables.pop("trained_guidance"))
            n_steps, terminates, gamma = (tables.pop(name).item() for name in ("n_steps", "terminates", "gamma"))
            self.settings.gamma = self.settings.gamma or gamma
            self.cells = Cells.from_tables(tables, self.blueprint.observations.layout)
            self._build_over_cells(n_steps, terminates, gamma)


def _as_array(values: Tensor) -> np.ndarray:
    return values.numpy(force=True).astype(float)
