"""How `SF` acts: greedily for the training reward, and by GPI and least-squares backups for any other task."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from sr_agents.agents.parts.action_terms import best_actions, evaluate, for_each_action
from sr_agents.agents.parts.actor_critic.hindsight import GoalActorCritic
from sr_agents.agents.parts.actor_critic.networks import ActorCritic
from sr_agents.agents.parts.actor_critic.settings import CRITIC_SHAPE
from sr_agents.agents.parts.exporting import Partial, within_limits
from sr_agents.agents.parts.fitted_q import FittedQIteration, fitted_module
from sr_agents.agents.parts.plan_per_goal import PlanPerGoal, by_plan
from sr_agents.agents.policy import Blueprint, Rng
from sr_agents.agents.settings import AUTO
from sr_agents.agents.sf.features import Features
from sr_agents.agents.sf.rewards import FittedReward
from sr_agents.agents.sf.settings import SFSettings
from sr_agents.agents.sf.universal import UniversalSF
from sr_agents.data.codec import ActionCodec
from sr_agents.networks.heads import Actor
from sr_agents.networks.runner import hidden_units
from sr_agents.tasks.rewards import stands_out
from sr_agents.tasks.task import RewardTask

_TRAINED_FOR = ("gamma", "gap_weight")


@dataclass(eq=False)
class Solution:
    """One task. With neither `factors` nor `fitted` it is the training reward, which has a network of its own."""

    samples: RewardTask
    reward: FittedReward | None = None
    #: (rank, policies): the task's side of `ψ·w` for each policy that GPI compares.
    factors: Tensor | None = None
    #: Results of `FittedQIteration`: the values, and on demand the successor features.
    fitted: np.ndarray | None = None
    successors: Tensor | None = None
    #: The task pays `scale` × the reward that was solved + `shift`.
    scale: float = 1.0
    shift: float = 0.0
    #: Points of the goal space, one or one for each row. They too have a network of their own.
    goals: np.ndarray | None = None


class SFPolicy(PlanPerGoal[Solution]):
    needs_limits = True

    def __init__(self, blueprint: Blueprint, settings: SFSettings) -> None:
        super().__init__(blueprint)
        self.settings = settings
        self.features = Features(blueprint, settings)
        self.universal = UniversalSF(self.features.encoder.width, self.features.size, blueprint.actions, settings)
        self.encoder = blueprint.encoder(settings)
        self.actor_critic = ActorCritic(self.encoder.width, blueprint.actions, settings)
        self.goal_critic = blueprint.goals and GoalActorCritic(blueprint, settings)
        self.knows_goal_space = self.goal_critic is not None
        self._fitted_q: FittedQIteration | None = None

    def tables(self) -> dict[str, np.ndarray]:
        """The choices that the weights were trained for, so that they go wherever the weights do."""
        chosen = {name: getattr(self.settings, name) for name in (*_TRAINED_FOR, *CRITIC_SHAPE)}
        return {name: np.array(value) for name, value in chosen.items() if value != AUTO}

    def set_tables(self, tables: dict[str, np.ndarray]) -> None:
        for name in tables.keys() & _TRAINED_FOR:
            self.settings.choose(name, tables[name].item())

    def forget_plans(self) -> None:
        super().forget_plans()
        vars(self)["_fitted_q"] = None  # after every update, so it skips the checks of torch's `__setattr__`

    @torch.no_grad()
    def plan_goal(self, goal: np.ndarray, samples: RewardTask, sweep: bool = True) -> Solution:
        return self._solve(FittedReward.of_goal(self.features, goal), samples, sweep)

    def plan_goals_quickly(self, goals: np.ndarray, samples: RewardTask) -> list[Solution]:
        return [self.plan_goal(goal, samples, sweep=False) for goal in goals[:, None]]

    def plan_desired(self, goals: np.ndarray, samples: RewardTask, quickly: bool = False) -> list[Solution]:
        return [Solution(samples, goals=goals)] if self.goal_critic else super().plan_desired(goals, samples, quickly)

    @torch.no_grad()
    def plan_reward(self, task: RewardTask, samples: RewardTask) -> list[Solution]:
        terminates = bool(self.features.terminates)
        if units := task.units_of(samples, terminates):
            return [Solution(samples, scale=units[0], shift=units[1])]
        shift = task.baseline(terminates)
        centred = replace(task, rewards=task.rewards - shift)
        reward = FittedReward.of(self.features, centred, samples, self.settings.n_policies - 1)
        return [replace(self._solve(reward, samples, True), shift=shift)]

    def act(self, plan: list[Solution], observations: np.ndarray, memory: np.ndarray, rng: Rng) -> np.ndarray:
        if plan[0].factors is None:
            networks, inputs = self._actor_critic_for(plan[0], observations)
            return networks.act(inputs, self.run, rng, self.room(observations))
        actions = by_plan(self._best_actions, plan, observations)
        if rng is None or self.blueprint.actions.discrete:
            return actions
        actions = actions + Actor.NOISE * rng.standard_normal(actions.shape, np.float32)
        return room.clip(actions) if (room := self.room(observations)) else actions.clip(-1, 1)

    def as_module(self, plan: list[Solution]) -> nn.Module:
        (solution,) = plan
        encoder, codec = self.features.encoder, self.blueprint.actions
        if self.goal_critic and solution.goals is not None:
            return self.goal_critic.as_module(solution.goals, self.limits)
        if solution.factors is None:
            return self.actor_critic.as_module(self.encoder, self.limits)
        if solution.fitted is not None:
            return fitted_module(
                nn.Sequential(encoder, Partial(_hidden_units, layers=self.universal.states)),
                solution.fitted,
                codec,
                self.limits,
            )
        gpi = Partial(_by_gpi, codec=codec, universal=self.universal, factors=solution.factors)
        return within_limits(nn.Sequential(encoder, gpi), self.limits)

    def value(self, plan: list[Solution], observations: np.ndarray) -> np.ndarray:
        ahead = self.best_of(self.q_values(plan, observations), observations)
        return by_plan(self._arrival_rewards, plan, observations) + self.settings.gamma * ahead

    def q_values(self, plan: list[Solution], observations: np.ndarray) -> np.ndarray:
        """(n, actions), or (n,) for the best continuous action."""

        def in_task_units(solution: Solution, rows: np.ndarray) -> np.ndarray:
            return solution.scale * self._q_values(solution, rows) + solution.shift / (1 - self.settings.gamma)

        return by_plan(in_task_units, plan, observations)

    def successor_features(self, plan: list[Solution], observations: np.ndarray) -> np.ndarray:
        """(n, actions, d), or (n, d) for the best continuous action."""
        return by_plan(self._successor_features, plan, observations)

    def _actor_critic_for(self, solution: Solution, observations: np.ndarray) -> tuple[ActorCritic, np.ndarray]:
        if self.goal_critic and solution.goals is not None:
            return self.goal_critic.networks, self.goal_critic.of_arrays(observations, solution.goals)
        return self.actor_critic, self.encoder.of_array(observations)

    def _solve(self, reward: FittedReward, samples: RewardTask, sweep: bool) -> Solution:
        # GPI (Barreto et al. 2017) compares the policies that go to each goal, and the best one for `φ·weights`.
        features, tasks, pay = self.features, self.features.goal_tasks(reward.goals), reward.pay
        if reward.task is not None:
            tasks, pay = torch.cat([features.reward_tasks(reward.weights), tasks]), functional.pad(pay, (1, 0))
        weights = torch.cat([features.decisive(reward.weights).expand(len(tasks), -1), pay[:, None]], 1)
        solution = Solution(samples, reward, self.universal.of_tasks(tasks, weights).T)
        if sweep and self.settings.n_sweeps:
            fitted_q = self._fitted_q_of(samples)
            if reward.task is not None and reward.task.actions is not None:
                rewards = reward.task.rewards[fitted_q.rows]
            else:
                rewards = reward.on_arrival(fitted_q.arrivals)
            if reward.task is None:
                rewards /= rewards.max()  # the nearest sample stands for a goal that is not among them
            elif stands_out(reward.task.rewards.max(), rewards):  # and likewise for a narrow reward
                peak = features.of_goals(reward.task.observations[[reward.task.rewards.argmax()]])
                rewards[int((features.of_goals(fitted_q.arrivals) @ peak.T).argmax())] = reward.task.rewards.max()
            values = self.best_of(self._q_values(solution, fitted_q.arrivals), fitted_q.arrivals)
            solution.fitted = fitted_q.improve(rewards, values, self.settings.n_sweeps)
        return solution

    def _fitted_q_of(self, samples: RewardTask) -> FittedQIteration:
        if self._fitted_q is None or self._fitted_q.samples is not samples:
            self._fitted_q = FittedQIteration(
                self._hidden, samples, self.blueprint.actions, self.settings.gamma, self.features.is_finite, self.room
            )
        return self._fitted_q

    def _hidden(self, observations: np.ndarray) -> np.ndarray:
        encoded = self.run.in_chunks(self.features.encoder.of_array, observations)
        return self.run(self.universal.states, encoded, hidden=True)

    def _coefficients(self, solution: Solution, observations: np.ndarray) -> Tensor:
        """(n, 1 + terms, policies)"""
        with torch.no_grad():
            encoded = self.features.in_chunks(self.features.encoder, observations)
            return self.universal.of_states(encoded) @ solution.factors  # type: ignore[operator]

    def _best_actions(self, solution: Solution, observations: np.ndarray) -> np.ndarray:
        codec = self.blueprint.actions
        if solution.factors is None:
            networks, inputs = self._actor_critic_for(solution, observations)
            return networks.act(inputs, self.run, None, self.room(observations))
        if solution.fitted is not None:
            return self._fitted_q_of(solution.samples).best_actions(solution.fitted, observations)
        with torch.no_grad():
            encoded = self.features.in_chunks(self.features.encoder, observations)
            best = _by_gpi(encoded, codec, self.universal, solution.factors).numpy(force=True)
        return room.clip(best) if (room := self.room(observations)) else best

    def _q_values(self, solution: Solution, observations: np.ndarray) -> np.ndarray:
        codec = self.blueprint.actions
        if solution.factors is None:
            networks, inputs = self._actor_critic_for(solution, observations)
            return networks.q_values(self.tensor(inputs), self.room(observations)).numpy(force=True)
        if solution.fitted is not None:
            return self._fitted_q_of(solution.samples).q_values(solution.fitted, observations)
        coefficients = self._coefficients(solution, observations)
        if codec.discrete:
            values = for_each_action(coefficients).amax(2)
        else:
            values = evaluate(coefficients, best_actions(coefficients, codec), codec).amax(1)
        if solution.reward is not None:
            values = values + self.features.constant_return(solution.reward.weights, self.settings.gamma)[0]
        return values.numpy(force=True)

    def _arrival_rewards(self, solution: Solution, observations: np.ndarray) -> np.ndarray:
        if self.goal_critic and solution.goals is not None:
            return self.goal_critic.is_there(observations, solution.goals, solution.samples.observations)
        if solution.reward is None:
            arrivals = replace(solution.samples, previous=None, actions=None)
            solution.reward = FittedReward.of(self.features, arrivals, solution.samples, n_goals=0)
        return solution.scale * solution.reward.on_arrival(observations) + solution.shift

    def _successor_features(self, solution: Solution, observations: np.ndarray) -> np.ndarray:
        fitted_q, codec = self._fitted_q_of(solution.samples), self.blueprint.actions
        if solution.goals is not None and len(solution.goals) > 1:
            raise ValueError("successor_features takes one desired_goal at a time.")
        if solution.successors is None:
            next_actions = self._best_actions(solution, fitted_q.arrivals)
            solution.successors = fitted_q.successors(self.features.public(fitted_q.arrivals), next_actions)
        coefficients = torch.tensordot(self.tensor(fitted_q.basis(observations)), solution.successors, 1)
        if codec.discrete:
            return for_each_action(coefficients).numpy(force=True)
        actions = self.tensor(self._best_actions(solution, observations))
        return evaluate(coefficients, actions[..., None], codec).numpy(force=True)


def _hidden_units(encoded: Tensor, layers: nn.Sequential) -> Tensor:
    return hidden_units(layers, encoded)


def _by_gpi(encoded: Tensor, codec: ActionCodec, universal: UniversalSF, factors: Tensor) -> Tensor:
    """The best action of the policy that is worth most."""
    actions = best_actions(coefficients := universal.of_states(encoded) @ factors, codec)
    best = evaluate(coefficients, actions, codec).argmax(1)[:, None, None]
    actions = actions.gather(2, best.expand(-1, actions.shape[1], 1))[..., 0]
    return actions[:, 0] if codec.discrete else actions
