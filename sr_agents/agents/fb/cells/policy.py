"""What the policies over cells share: the cells, the networks whose size is theirs, and goals."""

from abc import abstractmethod
from dataclasses import replace
from typing import Any, cast

import numpy as np
from torch import Tensor, nn

from sr_agents.agents.fb.cells.networks import CellMeasure
from sr_agents.agents.fb.cells.tasks import CellTask, Goals, PaidTask
from sr_agents.agents.fb.settings import MAX_CELLS, LatentSettings
from sr_agents.agents.parts.cell_rewards import CellRewards, cell_rewards
from sr_agents.agents.parts.cells import Cells
from sr_agents.agents.parts.embedding import EmbeddingPolicy
from sr_agents.agents.policy import Blueprint
from sr_agents.tasks.concerns import OUTSIDE, PREFERS_TO_END, no_way
from sr_agents.tasks.task import RewardTask


class CellPolicy(EmbeddingPolicy[CellTask]):
    judges_goals, sized_by_data = True, ("tables.", "over_cells.")
    cells: Cells
    settings: LatentSettings

    def __init__(self, blueprint: Blueprint, settings: LatentSettings) -> None:
        super().__init__(blueprint, settings)
        #: The networks with a row for each cell. There are none until the first data.
        self.over_cells = nn.ModuleDict()

    @abstractmethod
    def networks_beside_the_measure(self) -> dict[str, nn.Module]:
        """New ones for `cells`. Each can `inherit` from the one before."""

    @property
    def measure(self) -> CellMeasure:
        measure = cast(CellMeasure, self.over_cells["measure"])
        measure.gamma = self.settings.gamma  # times do not depend on it, so it can be set on a trained model
        return measure

    def set_cells(self, cells: Cells, n_steps: int, terminates: bool) -> bool:
        """Carry the networks over to `cells`, and say whether they had to be built again."""
        old, old_cells, self.cells = self.over_cells, vars(self).get("cells"), cells
        if old_cells and np.array_equal(cells.observations, old_cells.observations):
            same_ends = terminates == self.measure.terminates and np.array_equal(cells.terminal, old_cells.terminal)
            if same_ends and self.measure.n_steps == n_steps:
                return False
        self._build_over_cells(n_steps, terminates)
        if old_cells:
            moved = replace(old_cells, points=self.embedding(old_cells.observations))
            origins = self.tensor(moved.locate(cells.observations, cells.points))
            is_new = self.tensor(moved.is_outside(cells.observations, cells.points))
            for name in old.keys() & self.over_cells.keys():
                cast(Any, self.over_cells[name]).inherit(old[name], origins, is_new)
        return True

    def _build_over_cells(self, n_steps: int, terminates: bool) -> None:
        if self.settings.choose("partition", partition := "states" if self.cells.is_exact else "patches") != partition:
            raise ValueError(f"These weights are for partition={partition!r}; leave that setting out.")
        self.settings.choose("latent_dim", int(np.clip(len(self.cells), 3, MAX_CELLS)))
        self.settings.choose("n_coordinates", self.cells.points.shape[1])
        self.settings.choose("n_steps", n_steps)
        networks = {
            "measure": CellMeasure(self.cells, self.settings.gamma, n_steps, terminates)
        } | self.networks_beside_the_measure()
        self.over_cells = nn.ModuleDict(networks).to(self.blueprint.device)

    def parts(self) -> tuple[Cells, CellMeasure, Any]:
        """What a `CellTask` is made from."""
        return self.cells, self.measure, None

    def plan_goals(self, goals: np.ndarray, samples: RewardTask) -> CellTask:
        return Goals(*self.parts(), goals, self.embedding(goals))

    def paid_by(self, task: RewardTask, samples: RewardTask) -> CellRewards:
        paid = cell_rewards(self.cells, task, self.embedding(task.observations))
        prefers_to_end = self.measure.terminates and task.rewards.max() < 0 and not task.units_of(samples, True)
        return replace(paid, concern=PREFERS_TO_END) if prefers_to_end else paid

    def concerns(self, plan: CellTask, samples: RewardTask) -> list[str]:
        cells = plan.cells
        if isinstance(plan, PaidTask):
            if plan.paid.concern:
                return [plan.paid.concern]
            what, end = "best reward", plan.paid.holding.argmax()
        else:
            assert isinstance(plan, Goals)
            if cells.is_outside(plan.goals, plan.points).any() or self._is_between_samples(plan, samples):
                return [f"The goal {OUTSIDE}"]
            what, end = "goal", plan.ends[0]
        concerns = no_way(~plan.reachable[~cells.is_boundary, end], what, plan.measure.terminates)
        return [f"{concern} Very short training has the same effect." for concern in concerns]

    def _is_between_samples(self, plan: Goals, samples: RewardTask) -> bool:
        """A patch is too coarse to show that a goal lies in a wall."""
        if plan.cells.is_exact:
            return False
        gaps = np.linalg.norm(self.embedding(samples.observations) - plan.points, axis=1)
        return bool(gaps.min() > max(plan.cells.look_ahead / 2, plan.cells.spacing))

    def locate(self, observations: np.ndarray) -> np.ndarray:
        if self.cells.is_exact and ((found := self.cells.find(observations)) >= 0).all():
            return found
        return self.cells.locate(observations, self.embedding(observations))

    def features(self, observations: np.ndarray) -> np.ndarray:
        """`B`, (n, d)."""
        return 1.0 * (self.locate(observations)[:, None] == np.arange(len(self.cells)))

    def projected_reward(self, plan: CellTask, observations: np.ndarray) -> np.ndarray:
        return plan.rewards(self.locate(observations))

    def tables(self) -> dict[str, np.ndarray]:
        if not self.over_cells:
            return super().tables()
        own = {name: np.array(getattr(self.measure, name)) for name in ("n_steps", "terminates", "gamma")}
        return super().tables() | own | self.cells.to_tables()

    def set_tables(self, tables: dict[str, np.ndarray]) -> None:
        super().set_tables(tables)
        if tables:
            n_steps, terminates, gamma = (tables.pop(name).item() for name in ("n_steps", "terminates", "gamma"))
            self.settings.settle(gamma=gamma)
            self.cells = Cells.from_tables(tables, self.blueprint.observations.layout)
            self._build_over_cells(n_steps, terminates)


def as_array(values: Tensor) -> np.ndarray:
    return values.numpy(force=True).astype(float)
