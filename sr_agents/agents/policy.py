"""What every policy offers: it acts and values for a task, and holds no env and no optimiser."""

import zlib
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from importlib import import_module
from typing import Any, ClassVar

import numpy as np
import torch
from scipy.spatial import KDTree
from torch import Tensor, nn

from sr_agents import checkpoint
from sr_agents.agents.settings import DeepSettings
from sr_agents.common.files import Location
from sr_agents.data.batches import to_tensor
from sr_agents.data.codec import ActionCodec, ObservationCodec
from sr_agents.data.dataset import Dataset
from sr_agents.data.goals import GoalSpace
from sr_agents.networks.encoders import Encoder
from sr_agents.networks.limits import LEAST_UPDATES, MOST_UPDATES, ActionLimits, Room
from sr_agents.networks.runner import Runner
from sr_agents.tasks.task import GoalTask, RewardTask

#: What `act` samples with. None asks for the likeliest action.
Rng = np.random.Generator | None


@dataclass(frozen=True)
class Blueprint:
    """What a policy is built for."""

    observations: ObservationCodec
    actions: ActionCodec
    policy_name: str
    device: torch.device
    #: None where goals are whole observations.
    goals: GoalSpace | None = None

    def encoder(self, settings: DeepSettings) -> Encoder:
        return Encoder(self.observations, self.policy_name != "MlpPolicy", settings.policy_kwargs)


class Policy[Plan](nn.Module, ABC):
    """A task becomes a `Plan`, which is whatever acting needs: a latent vector, a table, a route.

    Observations are batches from the codec, and actions are in the agents' units (see `ActionCodec`). `samples` are
    states that stand for the training data, with the training rewards.
    """

    #: How many numbers each row remembers during an episode. They start as zeros and travel in `predict`'s `state`.
    memory_size = 0
    #: Whether `concerns` reports a goal that is outside the data or out of reach. If not, the agent checks the samples.
    judges_goals = False
    #: Whether it is trained on the model's goal space, so that `plan_desired` is its best plan for a partial goal.
    knows_goal_space = False
    settings: Any
    _agent: Any = None
    _limited = (0, 0)
    _achieved: tuple[RewardTask, KDTree] | None = None
    #: Attributes, each a number or an array, that travel in `state_dict`. A subclass's add to its parents'.
    saved: ClassVar[tuple[str, ...]] = ()
    #: The parts of `state_dict` whose shapes may differ from one model to the next.
    sized_by_data: ClassVar[tuple[str, ...]] = ("tables.", "limits.")
    #: Whether it maximises learned values, and so must keep to the logged actions after offline training.
    needs_limits = False

    def __init__(self, blueprint: Blueprint) -> None:
        super().__init__()
        self.blueprint, self.run = blueprint, Runner(blueprint.device)
        self.limits: ActionLimits | None = None

    def plan(self, task: GoalTask | RewardTask, samples: RewardTask) -> Plan:
        """The plan for any number of rows that share one task."""
        return self.plan_goals(task.goal, samples) if isinstance(task, GoalTask) else self.plan_reward(task, samples)

    @abstractmethod
    def plan_goals(self, goals: np.ndarray, samples: RewardTask) -> Plan:
        """The plan that takes each row to its own goal, or every row to a single one."""

    def plan_goals_quickly(self, goals: np.ndarray, samples: RewardTask) -> Plan:
        """`plan_goals` for exploring, where every update makes a plan stale."""
        return self.plan_goals(goals, samples)

    def plan_desired(self, goals: np.ndarray, samples: RewardTask, quickly: bool = False) -> Plan:
        """The plan for goals in the model's goal space. For each, it heads for the sample state that comes nearest."""
        if space := self.blueprint.goals:
            if self._achieved is None or self._achieved[0] is not samples:
                self._achieved = (samples, KDTree(space(samples.observations), balanced_tree=False))
            goals = samples.observations[self._achieved[1].query(goals)[1]]
        return (self.plan_goals_quickly if quickly else self.plan_goals)(goals, samples)

    def confuses(self, achieved: np.ndarray, samples: RewardTask) -> bool:
        """Whether the policy cannot tell apart samples that differ in the values `achieved`."""
        return False

    def plan_reward(self, task: RewardTask, samples: RewardTask) -> Plan:
        """A policy that knows only goals heads for the sample that pays most."""
        return self.plan_goals(task.observations[[task.rewards.argmax()]], samples)

    @abstractmethod
    def act(self, plan: Plan, observations: np.ndarray, memory: np.ndarray, rng: Rng) -> np.ndarray:
        """Actions, deterministic if `rng` is None. Updates `memory` (n, memory_size) in place.

        Gradients are on, since turning them off costs as much as a layer of `run`, which needs no such switch.
        """

    def room(self, observations: np.ndarray) -> Room | None:
        return self.limits.of_array(observations, self.run) if self.limits else None

    def best_of(self, q_values: np.ndarray, observations: np.ndarray) -> np.ndarray:
        """(n,): the best allowed Discrete action's value. A Box's values are those of the best action already."""
        room = self.room(observations) if q_values.ndim == 2 else None
        return (room.barring(q_values) if room else q_values).reshape(len(observations), -1).max(1)

    def fit_limits(self, data: Dataset, n_updates: int, seed: int) -> None:
        """On the same data, it is done again only once the budget has doubled."""
        blueprint, n_updates = self.blueprint, min(n_updates, MOST_UPDATES)
        if not (self.needs_limits and self.settings.limit_actions):
            return
        checksum = zlib.crc32(data.actions.tobytes())
        if checksum != self._limited[0] or n_updates >= 2 * self._limited[1]:
            codecs = (blueprint.observations, blueprint.actions)
            self.limits = ActionLimits.of(data, codecs, n_updates, seed, blueprint.device)
            self._limited = (checksum, n_updates * (n_updates >= LEAST_UPDATES))

    def value(self, plan: Plan, observations: np.ndarray) -> np.ndarray:
        """(n,), the reward of each observation itself included."""
        raise ValueError(f"{type(self).__name__} learns no values.")

    def as_module(self, plan: Plan) -> nn.Module:
        """`act` with no memory and no `rng`, for one task, in torch. It may share this policy's networks."""
        raise ValueError("Only SF, FB, FBPiSwitch and ChainSwitch act by torch alone and have as_module; use predict.")

    def concerns(self, plan: Plan, samples: RewardTask) -> list[str]:
        """What the user should be warned of, such as a goal that the data shows no way to reach."""
        return []

    def forget_plans(self) -> None:
        """The weights, settings or samples have changed, so drop whatever was computed from them."""

    def __getstate__(self) -> dict[str, Any]:
        """A copy holds the weights alone, and not the agent's env, data and task."""
        return {name: value for name, value in vars(self).items() if name != "_agent"}

    def serve(self, agent: Any) -> None:
        """Become `agent`'s policy, which SB3's scripts expect to predict and save as the agent does."""
        self._agent = agent

    def predict(self, *arguments: Any, **keywords: Any) -> Any:
        return self._served().predict(*arguments, **keywords)

    def set_training_mode(self, mode: bool) -> None:
        """It changes nothing, since the networks are in training mode only while they are updated."""

    def save(self, path: Location) -> None:
        """Write the agent's checkpoint."""
        self._served().save(path)

    def _served(self) -> Any:
        if self._agent is None:
            raise ValueError("A copy of a policy has no task; copy the model, or use policy.save and policy.load.")
        return self._agent

    @classmethod
    def load(cls, path: Location, device: torch.device | str = "auto") -> Any:
        """The policy of a checkpoint of one of this package's agents."""
        return getattr(import_module("sr_agents"), checkpoint.read(path)["agent"]).load(path, device=device).policy

    def load_state_dict(self, state_dict: Mapping[str, Any], strict: bool = True, assign: bool = False) -> Any:
        """It copies whatever `assign` says, since the optimisers and target networks hold the present tensors."""
        blueprint = self.blueprint
        if any(name.startswith("limits.") for name in state_dict):
            with torch.random.fork_rng(devices=[]):
                limits = self.limits or ActionLimits(blueprint.observations, blueprint.actions)
            self.limits = limits.to(blueprint.device).requires_grad_(False)
        elif strict:
            self.limits = None
        self._limited = (0, 0)
        result = super().load_state_dict(state_dict, strict)
        if self._agent is not None:
            self._agent._policy_loaded()
        return result

    def _apply(self, function: Any, recurse: bool = True) -> Any:
        """A cast or a move keeps each buffer's identity, as torch keeps each weight's."""
        buffers = dict(self.named_buffers())
        super()._apply(function, recurse)
        for name, buffer in buffers.items():
            if (moved := self.get_buffer(name)) is not buffer and moved.device == buffer.device:
                owner, _, own_name = name.rpartition(".")
                buffer.data = moved
                setattr(self.get_submodule(owner), own_name, buffer)
        return self

    def tensor(self, batch: np.ndarray) -> Tensor:
        return to_tensor(batch, self.blueprint.device)

    def tables(self) -> Mapping[str, np.ndarray]:
        """Arrays whose size depends on the data. They travel in `state_dict`, and come back through `set_tables`."""
        return {}

    def set_tables(self, tables: dict[str, np.ndarray]) -> None:
        assert not tables

    def require_same_shapes(self, weights: Mapping[str, Tensor], all_of_them: bool) -> None:
        """Refuse weights of another architecture before any is copied."""
        own, given = ({name: each.shape for name, each in part.items()} for part in (self.state_dict(), weights))
        for name in own.keys() | given.keys() if all_of_them else own.keys() & given.keys():
            if not name.startswith(self.sized_by_data) and own.get(name) != given.get(name):
                raise ValueError(f"The weights {name} do not fit this model; build it with the saved spaces and sizes.")

    def _saved_names(self) -> set[str]:
        return {name for parent in type(self).__mro__ for name in vars(parent).get("saved", ())}

    def _save_to_state_dict(self, destination: dict[str, Any], prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        tables = {name: np.asarray(getattr(self, name)) for name in sorted(self._saved_names())} | dict(self.tables())
        destination.update({f"{prefix}tables.{name}": torch.tensor(array) for name, array in tables.items()})

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any) -> None:
        own = f"{prefix}tables."
        keys = [key for key in state_dict if key.startswith(own)]
        tables = {key.removeprefix(own): state_dict.pop(key).numpy(force=True).copy() for key in keys}
        for name in self._saved_names() & tables.keys():
            setattr(self, name, table if (table := tables.pop(name)).ndim else table.item())
        self.set_tables(tables)
        super()._load_from_state_dict(state_dict, prefix, *args)
