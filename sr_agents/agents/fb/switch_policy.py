"""FB π-Switch's policy: a high level proposes a subgoal, and a low level heads for it."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from sr_agents import formulas
from sr_agents.agents.fb.networks import ForwardMap, LatentActor
from sr_agents.agents.fb.policy import LatentPlan, LatentPolicy
from sr_agents.agents.fb.settings import FBPiSwitchSettings
from sr_agents.agents.policy import Blueprint, Rng
from sr_agents.networks.heads import mlp

#: A subgoal's latent is shown as the nearest of at most this many sample states.
_MAX_CANDIDATES = 20_000
_MANY_ROWS = 64
_FADED_COSINE = 0.35
#: A reward says how to behave on the way. A goal does not, and from afar its `z` is less reliable than a subgoal's.
_GOAL_BLEND = 0.3


class SwitchPolicy(LatentPolicy):
    settings: FBPiSwitchSettings
    saved = ("high_level_ready", "guided")

    def __init__(self, blueprint: Blueprint, settings: FBPiSwitchSettings) -> None:
        paper = settings.recipe == "paper"
        super().__init__(blueprint, settings, constant=not paper)
        inputs = self.encoder.width + self.d
        #: The paper's `F` counts the state that it is in. The CPU recipe's starts at the next one.
        self.counts_current_state = paper
        self.forward_map = ForwardMap(self.encoder.width, self.d, settings, has_shortcut=not paper)
        #: Whether the low level also regresses the data's actions with no weights, in order to move away from them.
        self.guided = settings.guidance > 0
        self.low_level = LatentActor(inputs, self.d, blueprint.actions, settings, not paper, 1 + self.guided)
        self.high_level = mlp(inputs, settings.net_arch, self.d, settings.activation)
        #: Whether the high level has been trained since `B` last changed.
        self.high_level_ready = False

    def act(self, plan: LatentPlan, observations: np.ndarray, memory: np.ndarray, rng: Rng) -> np.ndarray:
        inputs = self.acting_inputs(plan, observations)
        blend = self._blend(plan.is_goal)
        return self.low_level.choose(self.run.in_chunks(partial(self._low_level_outputs, blend), inputs), rng)

    def likeliest(self, states: Tensor, latents: Tensor, is_goal: bool) -> Tensor:
        if self.switches:
            subgoals = self.high_level(torch.cat([states, latents], 1))
            latents = self.switched(subgoals, latents, self._blend(is_goal), torch.linalg.vecdot)
        outputs = self.low_level(torch.cat([states, latents], 1))
        outputs = self._guide(outputs.T).T if self.guided else outputs
        return outputs.argmax(1) if self.low_level.discrete else outputs

    def _blend(self, is_goal: bool) -> float:
        return self.settings.task_blend * (_GOAL_BLEND if is_goal else 1)

    def _low_level_outputs(self, blend: float, inputs: np.ndarray) -> np.ndarray:
        actor = self.low_level
        if self.switches:
            inputs[:, -self.d :] = self.switched(self.run(self.high_level, inputs), inputs[:, -self.d :], blend)
        if self.guided and len(inputs) > _MANY_ROWS:
            # Guidance is linear. Applied to the last layer's weights, it halves the widest product.
            *layers, last = actor.layers
            weight, bias = (self._guide(part.detach()) for part in last.parameters())
            outputs = self.run.in_torch([*layers, lambda units: functional.linear(units, weight, bias)], inputs)
            return actor.combine(outputs, inputs, np.vecdot)
        outputs = actor.combine(self.run(actor.layers, inputs), inputs, np.vecdot)
        return self._guide(outputs.T).T if self.guided else outputs

    def _guide[Array: (np.ndarray, Tensor)](self, both: Array) -> Array:
        """Extrapolate the weighted regression, the first half of `both`, away from the plain one."""
        weighted, plain = both[: len(both) // 2], both[len(both) // 2 :]
        return weighted + self.settings.guidance * (weighted - plain)

    @property
    def switches(self) -> bool:
        return self.settings.high_level == "learned" and self.high_level_ready

    def switched[Array: (np.ndarray, Tensor)](
        self, subgoals: Array, latents: Array, blend: float, vecdot: Callable[..., Any] = np.vecdot
    ) -> Array:
        """The low level's `z`, given the high level's outputs and the task's `z`."""
        if blend:
            # Near the goal, the subgoal comes to resemble it. It then fades, as a mean of subgoals would miss it.
            likeness = vecdot(subgoals, latents)[:, None] / (_lengths(subgoals, vecdot) * (self.d**0.5 * _FADED_COSINE))
            subgoals = _from_0_to_1(1 - likeness) * subgoals + blend * latents
        return subgoals * (self.d**0.5 / _lengths(subgoals, vecdot))

    def forward_of(self, states: Tensor, latents: Tensor) -> Tensor:
        """The mean of `F`'s heads, (n, d)."""
        return self.forward_map(states, latents, self.shortcut).mean(0)

    def onward(self, states: Tensor, latents: Tensor) -> Tensor:
        forward = self.forward_of(states, latents)
        if self.counts_current_state:
            return (forward - self.backward_map(states) @ self.precision) / self.settings.gamma
        return forward

    def switching_terms(
        self, states: Tensor, subgoals: Tensor, seeking: Tensor, latents: Tensor, rewards: Tensor, goes_on: Tensor
    ) -> dict[str, Tensor]:
        """The arguments of `formulas.switching_advantage`, for encoded states and subgoals.

        :param seeking: (n, d) `z_w = B(w)`.
        :param latents: (n, d) the `z` of the task's policy.
        :param rewards: (1 or n, d) the `z` of its reward.
        :param goes_on: (n,) false where the subgoal ends the episode.
        """
        pairs = [(states, seeking), (states, latents), (subgoals, seeking), (subgoals, latents)]
        from_state, from_subgoal = torch.stack([self.forward_of(*pair) for pair in pairs]).chunk(2)
        arrival = seeking @ self.precision
        if not self.counts_current_state:
            from_state = self.backward_map(states) @ self.precision + self.settings.gamma * from_state
            from_subgoal = arrival + self.settings.gamma * from_subgoal
        from_subgoal = torch.where(goes_on[:, None], from_subgoal, arrival)
        return {
            "seeking_from_state": (from_state[0] * rewards).sum(1),
            "seeking_from_subgoal": (from_subgoal[0] * rewards).sum(1),
            "task_from_state": (from_state[1] * rewards).sum(1),
            "task_from_subgoal": (from_subgoal[1] * rewards).sum(1),
            "reach": formulas.reach_discount((from_state[0] * seeking).sum(1), (from_subgoal[0] * seeking).sum(1)),
        }

    # Questions

    def successor_features(self, plan: LatentPlan, observations: np.ndarray) -> np.ndarray:
        latents = plan.latents.expand(len(observations), -1)
        onward = self.features_of(self.onward(self.encode(observations), latents))
        return self.features(observations) + self.settings.gamma * self.goes_on(observations)[:, None] * onward

    def subgoal(self, plan: LatentPlan, observations: np.ndarray) -> np.ndarray:
        candidates = plan.samples.observations[:: 1 + len(plan.samples.rewards) // _MAX_CANDIDATES]
        if plan.candidate_features is None:
            plan.candidate_features = self.features(candidates)
        features = plan.candidate_features
        inputs = self.acting_inputs(plan, observations)
        latents = self.run(self.high_level, inputs) if self.switches else inputs[:, -self.d :]
        return candidates[self.run.in_chunks(lambda chunk: (chunk @ features.T).argmax(1), latents)]

    def switching_terms_of(
        self, plan: LatentPlan, observations: np.ndarray, subgoals: np.ndarray
    ) -> dict[str, np.ndarray]:
        states, ends = self.encode(observations), self.encode(subgoals)
        latents, goes_on = plan.latents.expand(len(ends), -1), self.tensor(self.goes_on(subgoals))
        terms = self.switching_terms(states, ends, self.backward_map(ends), latents, plan.reward_latents, goes_on)
        scale = self.projection(plan).scale
        return {name: (1 if name == "reach" else scale) * term.numpy(force=True) for name, term in terms.items()}


def _from_0_to_1(values: Any) -> Any:
    # On a single row, NumPy's own `clip` would slow `predict`.
    return np.minimum(np.maximum(values, 0), 1) if type(values) is np.ndarray else values.clamp(0, 1)


def _lengths(rows: Any, vecdot: Callable[..., Any]) -> Any:
    return ((vecdot(rows, rows) + 1e-12) ** 0.5)[:, None]
