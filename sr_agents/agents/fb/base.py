"""What `FB` and `FBPiSwitch` share as agents."""

import warnings
from collections.abc import Collection
from typing import Any, ClassVar

import numpy as np

from sr_agents.agents.base import Agent
from sr_agents.agents.fb.cells.learner import CellLearner
from sr_agents.agents.fb.cells.partition import has_finite_states, patches_suit
from sr_agents.agents.fb.cells.policy import CellPolicy
from sr_agents.agents.fb.policy import LatentPolicy
from sr_agents.agents.fb.settings import MAX_CELLS
from sr_agents.agents.parts.exploration import Explorer
from sr_agents.agents.settings import AUTO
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
    #: Whether there are cells for other data too.
    has_patches: ClassVar[bool] = True
    policy: LatentPolicy | CellPolicy
    learner: Any
    #: Whether `set_parameters` has brought trained weights, and the data that the representation was last held against.
    _has_parameters = False
    _adapted_to: tuple[Dataset, int] | None = None

    @property
    def _most_states(self) -> int:
        return min(self.settings.given("latent_dim") or MAX_CELLS, self.max_finite_states)

    @property
    def _is_trained(self) -> bool:
        return self._n_updates > 0 or self._has_parameters

    def __setattr__(self, name: str, value: Any) -> None:
        if "settings" not in vars(self) or name not in vars(self.settings):
            super().__setattr__(name, value)
            return
        if (
            name in ("representation", "partition")
            and self._is_trained
            and value not in (AUTO, None, getattr(self, name))
        ):
            raise ValueError(f"A trained model keeps its {name}; build a new one with {name}={value!r}.")
        super().__setattr__(name, value)
        self._adapted_to = None
        self._warn_of_unused([name])

    def _warn_of_unused(self, names: Collection[str]) -> None:
        if unused := ", ".join(self.settings.unused(names)):
            warnings.warn(f"With representation={self.representation!r} there is no use for {unused}.", stacklevel=3)

    def _adapt_to(self, data: Dataset) -> None:
        """Until the first update, the latest data chooses. After that only too many states change the choice."""
        state = (data, data.n_seen)
        if state == self._adapted_to:
            return
        if not self._is_trained:
            self._choose(self._kind_for(data))
        elif self._outgrows_its_cells(data):
            self._choose(self._kind_for(data))
            warnings.warn(
                f"The data now has more than {self._most_states} distinct states, too many for a cell each, so "
                "training starts again with another representation.",
                stacklevel=3,
            )
        self.settings.__post_init__()  # a setting may have been given back to the data
        self._adapted_to = state

    def _kind_for(self, data: Dataset) -> str:
        representation, partition = map(self.settings.given, ("representation", "partition"))
        if representation == "learned":
            return "learned"
        # One cell for each state would leave a user's own extractor unused.
        may_count = representation or partition or "features_extractor_class" not in self.settings.policy_kwargs
        if may_count and partition != "patches" and has_finite_states(data, self.blueprint.actions, self._most_states):
            return "states"
        if partition == "states" or ((representation or partition) and not self.has_patches):
            raise ValueError(
                f"{type(self).__name__} can give each state a cell only with Discrete actions and up to "
                f"{self._most_states} distinct states, and only FBPiSwitch has patches; "
                "leave representation and partition out."
            )
        observations, actions = self.blueprint.observations, self.blueprint.actions
        suits = representation or partition or (self.has_patches and patches_suit(data, observations, actions))
        return "patches" if suits else "learned"

    def _outgrows_its_cells(self, data: Dataset) -> bool:
        is_counted = isinstance(self.policy, CellPolicy) and self.settings.partition == "states"
        keeps_cells = self.learner.high_level_only or (self._run and self._knows_more_than_its_buffer)
        return is_counted and not keeps_cells and len(distinct_rows(data.states)) > self._most_states

    def _choose(self, kind: str) -> None:
        if kind == "learned" and not isinstance(self.policy, CellPolicy):
            self.settings.representation = kind  # the networks that stood in are the right ones
        else:
            offline = self.learner.offline
            self.settings.choose_kind(kind, self.blueprint.actions)
            self._rebuild()
            self.learner.offline = offline
        self._warn_of_unused(vars(self.settings))

    def _take_parameters(self, parameters: dict[str, Any], exact_match: bool) -> None:
        weights = parameters.get("policy", {})
        is_trained = bool(float(weights.get("tables.gamma", 0)) and parameters.get("task", {"samples": 1})["samples"])
        over_cells = "tables.projection" in weights
        if weights and over_cells != isinstance(self.policy, CellPolicy) and not self.settings.given("representation"):
            self._choose("learned" if not over_cells else "patches" if weights.get("tables.spacing") else "states")
        super()._take_parameters(parameters, exact_match)
        if weights:
            self._has_parameters, self._adapted_to = is_trained, None
            if is_trained and self.settings.representation == AUTO:
                self.settings.representation = "learned"

    def _policy_loaded(self) -> None:
        super()._policy_loaded()
        if isinstance(self.learner, CellLearner):
            self.learner.restart()

    def features(self, observation: Any) -> np.ndarray:
        """`B` of one observation or a batch."""
        observations, _, single = self._encode(observation)
        features = self.policy.features(observations)
        return features[0] if single else features

    def projected_reward(self, observation: Any) -> np.ndarray:
        """The current task's reward for arriving in `observation`, as nearly as `B` can express it."""
        return self._query(self.policy.projected_reward, observation)

    def _rate_at(self, progress_remaining: float) -> float:
        rate, annealing = super()._rate_at(progress_remaining), self.settings.annealing
        if callable(self.settings.learning_rate) or not annealing:
            return rate
        return rate * min(max(self.learner.left_of_phase(progress_remaining) / annealing, _LEAST_RATE), 1.0)
