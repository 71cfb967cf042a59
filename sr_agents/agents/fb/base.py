"""What `FB` and `FBPiSwitch` share as agents."""

import warnings
from copy import copy
from typing import Any, ClassVar

import numpy as np
import torch

from sr_agents.agents import persistence
from sr_agents.agents.base import Agent
from sr_agents.agents.exploration import Explorer
from sr_agents.agents.fb.cells.partition import MAX_CELLS, finite_states
from sr_agents.agents.fb.cells.policy import CellPolicy
from sr_agents.agents.fb.policy import LatentPolicy
from sr_agents.agents.loop import phase_at
from sr_agents.data.collector import Collector
from sr_agents.data.dataset import Dataset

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
    #: The settings that finite data filled in, as they were.
    _before_choice: dict[str, Any] | None = None

    def _kind_for_many_states(self, data: Dataset) -> str:
        """The key of `settings.CHOSEN` for data whose states cannot each have a cell."""
        raise NotImplementedError

    @property
    def _most_states(self) -> int:
        given = self.settings.latent_dim
        return self.max_finite_states if given == "auto" else min(given, self.max_finite_states)

    def _settings_to_build_by(self) -> Any:
        """Until there is data to choose by, a learned `B` stands in."""
        settings = copy(self.settings) if self.settings.is_undecided else self.settings
        over_cells = settings.representation == "cells" and not settings.is_undecided
        settings.decide("patches" if over_cells else "learned", self.blueprint.actions)
        return settings

    def _adapt_to(self, data: Dataset) -> None:
        settings = self.settings
        was_finite = isinstance(self.policy, CellPolicy) and (not self.policy.over_cells or self.policy.cells.is_exact)
        if not (settings.is_undecided or was_finite):
            return
        if finite_states(data, self.blueprint.actions, self._most_states) is not None:
            if settings.is_undecided:
                names = ("representation", "policy_kwargs", *settings.left_open)
                self._before_choice = {name: getattr(settings, name) for name in names}
                self._choose("states")
            return
        if self._before_choice:  # the states have come to outnumber the cells that they may have
            vars(settings).update(self._before_choice)
            self._before_choice = None
        kind = self._kind_for_many_states(data)
        if settings.is_undecided:
            self._choose(kind)

    def _choose(self, kind: str) -> None:
        settings, offline = self.settings, self.learner.offline
        settings.decide(kind, self.blueprint.actions)
        if kind != "learned" and (unused := ", ".join(settings.only_for_learned)):
            message = f"Cells, which this data gets, do not use {unused}; to use it, pass representation='learned'."
            warnings.warn(message, stacklevel=4)
        if self.verbose:
            print(f"Using representation={settings.representation!r}")
        self._rebuild()
        self.learner.offline = offline

    def set_parameters(
        self, load_path_or_dict: Any, exact_match: bool = True, device: torch.device | str = "auto"
    ) -> None:
        parameters = persistence.parameters_in(load_path_or_dict)
        weights = parameters.get("policy", {})
        if self.settings.is_undecided and weights and parameters.get("task", {"samples": True})["samples"]:
            spacing = weights.get("tables.spacing")
            self._choose("learned" if spacing is None else "patches" if spacing else "states")
        super().set_parameters(parameters, exact_match, device)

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
