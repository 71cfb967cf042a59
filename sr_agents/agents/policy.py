"""What every policy offers: it acts and values for a task, and holds no env and no optimiser."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from importlib import import_module
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from sr_agents import checkpoint
from sr_agents.agents.settings import DeepSettings
from sr_agents.common.files import Location
from sr_agents.data.batches import to_tensor
from sr_agents.data.codec import ActionCodec, ObservationCodec
from sr_agents.networks.encoders import Encoder
from sr_agents.networks.runner import Runner
from sr_agents.tasks.task import GoalTask, RewardTask, Task

#: What `act` samples with. None asks for the likeliest action.
Rng = np.random.Generator | None


@dataclass(frozen=True)
class Blueprint:
    """What a policy is built for."""

    observations: ObservationCodec
    actions: ActionCodec
    policy_name: str
    device: torch.device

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
    _agent: Any = None
    #: Attributes, each a number or an array, that travel in `state_dict`. A subclass's add to its parents'.
    saved: ClassVar[tuple[str, ...]] = ()
    #: The parts of `state_dict` whose shapes may differ from one model to the next.
    sized_by_data: ClassVar[tuple[str, ...]] = ("tables.",)

    def __init__(self, blueprint: Blueprint) -> None:
        super().__init__()
        self.blueprint, self.run = blueprint, Runner(blueprint.device)

    def plan(self, task: Task, samples: RewardTask) -> Plan:
        """The plan for any number of rows that share one task."""
        return self.plan_goals(task.goal, samples) if isinstance(task, GoalTask) else self.plan_reward(task, samples)

    @abstractmethod
    def plan_goals(self, goals: np.ndarray, samples: RewardTask) -> Plan:
        """The plan that takes each row to its own goal, or every row to a single one."""

    def plan_goals_quickly(self, goals: np.ndarray, samples: RewardTask) -> Plan:
        """`plan_goals` for exploring, where every update makes a plan stale."""
        return self.plan_goals(goals, samples)

    def plan_reward(self, task: RewardTask, samples: RewardTask) -> Plan:
        """A policy that knows only goals heads for the sample that pays most."""
        return self.plan_goals(task.observations[[task.rewards.argmax()]], samples)

    @abstractmethod
    def act(self, plan: Plan, observations: np.ndarray, memory: np.ndarray, rng: Rng) -> np.ndarray:
        """Actions, deterministic if `rng` is None. Updates `memory` (n, memory_size) in place.

        Gradients are on, since turning them off costs as much as a layer of `run`, which needs no such switch.
        """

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
