"""What `FB` and `FBPiSwitch` share as agents."""

import warnings
from collections.abc import Collection
from typing import Any, ClassVar

import numpy as np
import torch

from sr_agents.agents.base import Agent
from sr_agents.agents.fb.cells.learner import CellLearner
from sr_agents.agents.fb.cells.partition import has_finite_states
from sr_agents.agents.fb.cells.policy import CellPolicy
from sr_agents.agents.fb.policy import LatentPolicy
from sr_agents.agents.fb.settings import MAX_CELLS
from sr_agents.agents.loop import phase_at
from sr_agents.agents.parameters import parameters_in
from sr_agents.agents.parts.exploration import Explorer
from sr_agents.data.collector import Collector
from sr_agents.data.dataset import Dataset
from sr_agents.data.summary.distinct import distinct_rows

_STEPS_BETWEEN_PLANS = 500
#: Annealing stops at this share of the learning rate.
_LEAST_RATE = 0.03


class LatentExplorer(Explorer):
    """Plans again at intervals, because the same reward has another `z` once `B` has trained on."""

    _n_steps = 0

    def observe(self, collector: Collector) -> None:
        self._n_steps += len(collector.starts)
        if self._n_steps >= _STEPS_BETWEEN_PLANS:
            self._plan, self._n_steps = None, 0

    def _follow_policy(self, collector: Collector) -> np.ndarray:
        if getattr(self._plan, "cells", None) is not getattr(self.policy, "cells", None):
            self._plan = None
        return super()._follow_policy(collector)


class LatentAgent(Agent):
    explorer_class = LatentExplorer
    #: Up to this many distinct states, each is a cell.
    max_finite_states: ClassVar[int] = MAX_CELLS
    policy: LatentPolicy | CellPolicy
    #: Whether `set_parameters` has brought trained weights, and the data that the representation was last held against.
    _has_parameters = False
    _adapted_to: tuple[Dataset, int] | None = None

    def _kind_for_many_states(self, data: Dataset) -> str:
        """Either "patches" or "learned", for data whose states cannot each have a cell."""
        raise NotImplementedError

    @property
    def _most_states(self) -> int:
        return min(self.settings.n_cells or MAX_CELLS, self.max_finite_states)

    @property
    def _is_trained(self) -> bool:
        return self._n_updates > 0 or self._has_parameters

    def __setattr__(self, name: str, value: Any) -> None:
        if "settings" not in vars(self) or name not in vars(self.settings):
            return super().__setattr__(name, value)
        if name == "representation" and self._is_trained and value != self.settings.representation:
            raise ValueError(
                f"A trained model keeps its representation; build a new one with representation={value!r}."
            )
        super().__setattr__(name, value)
        self.settings.keep([name])
        self._adapted_to = None
        self._warn_of_unused([name])
        return None

    def _warn_of_unused(self, names: Collection[str]) -> None:
        if self.settings.representation == "cells" and (unused := set(names) & set(self.settings.only_for_learned)):
            listed = ", ".join(sorted(unused))
            warnings.warn(f"Cells do not use {listed}; that takes representation='learned'.", stacklevel=3)

    def _adapt_to(self, data: Dataset) -> None:
        """Until the first update, the latest data chooses. After that only too many states change the choice."""
        settings, state = self.settings, (data, len(data) + data.n_dropped)
        is_open = "representation" in settings.left_to_data
        if state == self._adapted_to:
            return
        if not is_open and settings.representation == "learned":
            if isinstance(self.policy, CellPolicy):  # it was set after an earlier choice
                self._choose("learned")
        elif not self._is_trained:
            # One cell for each state would leave a user's own extractor unused.
            may_count = not is_open or "features_extractor_class" not in settings.policy_kwargs
            is_few = may_count and has_finite_states(data, self.blueprint.actions, self._most_states)
            self._choose("states" if is_few else self._kind_for_many_states(data))
        elif self._outgrows_its_cells(data):
            kind = self._kind_for_many_states(data)
            warnings.warn(
                f"The data now has more than {self._most_states} distinct states, too many for a cell each, so "
                "training starts again with another representation.",
                stacklevel=3,
            )
            self._choose(kind)
        self._adapted_to = state

    def _outgrows_its_cells(self, data: Dataset) -> bool:
        is_counted = isinstance(self.policy, CellPolicy) and self.policy.is_finite
        keeps_cells = getattr(self.learner, "high_level_only", False) or (
            self._run and self._knows_more_than_its_buffer
        )
        return is_counted and not keeps_cells and len(distinct_rows(data.states)) > self._most_states

    def _choose(self, kind: str) -> None:
        settings, offline = self.settings, self.learner.offline
        if kind == "learned" and not isinstance(self.policy, CellPolicy):
            settings.representation = kind  # the networks that stood in are the right ones
        else:
            settings.decide(kind, self.blueprint.actions)
            self._rebuild()
            self.learner.offline = offline
        if isinstance(self.policy, CellPolicy):
            self.policy.is_finite = kind == "states"
        self._warn_of_unused(vars(settings))
        if self.verbose:
            print(f"Using representation={settings.representation!r}")

    def set_parameters(
        self, load_path_or_dict: Any, exact_match: bool = True, device: torch.device | str = "auto"
    ) -> None:
        parameters = parameters_in(load_path_or_dict)
        weights = parameters.get("policy", {})
        is_trained = bool(float(weights.get("tables.gamma", 0)) and parameters.get("task", {"samples": 1})["samples"])
        over_cells = "tables.projection" in weights
        if (
            weights
            and over_cells != isinstance(self.policy, CellPolicy)
            and "representation" in self.settings.left_to_data
        ):
            self._choose("learned" if not over_cells else "patches" if weights.get("tables.spacing") else "states")
        super().set_parameters(parameters, exact_match, device)
        if weights:
            self._has_parameters, self._adapted_to = is_trained, None
            if is_trained and self.settings.representation == "auto":
                self.settings.representation = "learned"
        if isinstance(self.learner, CellLearner) and "learner" not in parameters:
            self.learner.restart()

    def features(self, observation: Any) -> np.ndarray:
        """`B` of one observation or a batch."""
        observations, _, single = self._encode(observation)
        features = self.policy.features(observations)
        return features[0] if single else features

    def projected_reward(self, observation: Any) -> np.ndarray:
        """The current task's reward for arriving in `observation`, as nearly as `B` can express it."""
        return self._query(self.policy.projected_reward, observation)

    def _setup_lr_schedule(self) -> None:
        super()._setup_lr_schedule()
        if not callable(self.settings.learning_rate) and self.settings.annealing:
            self.lr_schedule = self._annealed_rate

    def _annealed_rate(self, progress_remaining: float) -> float:
        left = phase_at(self.learner.phases, 1 - progress_remaining)[1] if self.learner.offline else progress_remaining
        return self.settings.learning_rate * min(max(left / self.settings.annealing, _LEAST_RATE), 1.0)
