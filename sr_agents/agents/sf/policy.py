"""How `SF` acts: greedily for the training reward, and by GPI and least-squares backups for any other task."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from sr_agents.agents.policy import Blueprint, Policy
from sr_agents.agents.sf.features import Features
from sr_agents.agents.sf.generalist import Generalist, best_actions, evaluate
from sr_agents.agents.sf.networks import Specialist
from sr_agents.agents.sf.rewards import FittedReward
from sr_agents.agents.sf.settings import SFSettings
from sr_agents.agents.sf.sweeps import Sweeper
from sr_agents.networks.heads import Actor
from sr_agents.networks.runner import product
from sr_agents.tasks.task import RewardTask

_MAX_KEPT_GOALS = 1024


@dataclass(eq=False)
class Solution:
    """One task. With neither `factors` nor `swept` it is the training reward, which has a network of its own."""

    samples: RewardTask
    reward: FittedReward | None = None
    #: (rank, policies): the task's side of `ψ·w` for each policy that GPI compares.
    factors: Tensor | None = None
    #: Results of `Sweeper`: the values, and on demand the successor features.
    swept: np.ndarray | None = None
    successors: Tensor | None = None
    #: The task pays `scale` × the reward that was solved + `shift`.
    scale: float = 1.0
    shift: float = 0.0


class SFPolicy(Policy[list[Solution]]):
    """A plan is one solution for all observations, or one for each."""

    def __init__(self, blueprint: Blueprint, settings: SFSettings) -> None:
        super().__init__(blueprint)
        self.settings = settings
        self.features = Features(blueprint, settings)
        self.generalist = Generalist(self.features.encoder.width, self.features.size, blueprint.actions, settings)
        self.encoder = blueprint.encoder(settings)
        self.specialist = Specialist(self.encoder.width, blueprint.actions, settings)
        self._sweeper: Sweeper | None = None
        self._goals: dict[bytes, Solution] = {}

    def forget_solutions(self) -> None:
        if self._sweeper is not None or self._goals:
            self._sweeper, self._goals = None, {}

    @torch.no_grad()
    def plan_goals(self, goals: np.ndarray, samples: RewardTask, sweep: bool = True) -> list[Solution]:
        if len(self._goals) > max(_MAX_KEPT_GOALS, len(goals)):
            self._goals.clear()
        solved = self._goals if sweep else {}
        for goal in goals[:, None]:
            if goal.tobytes() not in solved:
                solved[goal.tobytes()] = self._solve(FittedReward.of_goal(self.features, goal), samples, sweep)
        return [solved[goal.tobytes()] for goal in goals[:, None]]

    @torch.no_grad()
    def plan_reward(self, task: RewardTask, samples: RewardTask) -> list[Solution]:
        terminates = bool(self.features.terminates)
        if units := task.units_of(samples, terminates):
            return [Solution(samples, scale=units[0], shift=units[1])]
        # Where nothing terminates a constant changes no policy, but it would swamp the regularised fits.
        shift = 0.0 if terminates or not np.ptp(task.rewards) else float(np.median(task.rewards))
        centred = replace(task, rewards=task.rewards - shift)
        reward = FittedReward.of(self.features, centred, samples, self.settings.n_policies - 1)
        return [replace(self._solve(reward, samples, True), shift=shift)]

    def act(
        self, plan: list[Solution], observations: np.ndarray, memory: np.ndarray, rng: np.random.Generator | None
    ) -> np.ndarray:
        actions = _by_solution(self._best_actions, plan, observations)
        if rng is None or self.blueprint.actions.discrete:
            return actions
        return (actions + Actor.NOISE * rng.standard_normal(actions.shape, np.float32)).clip(-1, 1)

    def value(self, plan: list[Solution], observations: np.ndarray) -> np.ndarray:
        ahead = self.q_values(plan, observations).reshape(len(observations), -1).max(1)
        return _by_solution(self._arrival_rewards, plan, observations) + self.settings.gamma * ahead

    def q_values(self, plan: list[Solution], observations: np.ndarray) -> np.ndarray:
        """(n, actions), or (n,) for the best continuous action."""

        def in_task_units(solution: Solution, rows: np.ndarray) -> np.ndarray:
            return solution.scale * self._q_values(solution, rows) + solution.shift / (1 - self.settings.gamma)

        return _by_solution(in_task_units, plan, observations)

    def successor_features(self, plan: list[Solution], observations: np.ndarray) -> np.ndarray:
        """(n, actions, d), or (n, d) for the best continuous action."""
        return _by_solution(self._successor_features, plan, observations)

    def _solve(self, reward: FittedReward, samples: RewardTask, sweep: bool) -> Solution:
        # GPI (Barreto et al. 2017) compares the policies that go to each goal, and the best one for `φ·weights`.
        features, tasks, pay = self.features, self.features.goal_tasks(reward.goals), reward.pay
        if reward.task is not None:
            tasks, pay = torch.cat([features.reward_tasks(reward.weights), tasks]), functional.pad(pay, (1, 0))
        weights = torch.cat([features.decisive(reward.weights).expand(len(tasks), -1), pay[:, None]], 1)
        solution = Solution(samples, reward, self.generalist.of_tasks(tasks, weights).T)
        if sweep and self.settings.n_sweeps:
            sweeper = self._sweeper_of(samples)
            if reward.task is not None and reward.task.actions is not None:
                rewards = reward.task.rewards[sweeper.rows]
            else:
                rewards = reward.on_arrival(sweeper.arrivals)
            if reward.task is None:
                rewards /= rewards.max()  # the nearest sample stands for a goal that is not among them
            values = self._q_values(solution, sweeper.arrivals).reshape(len(rewards), -1).max(1)
            solution.swept = sweeper.improve(rewards, self.tensor(values), self.settings.n_sweeps).numpy(force=True)
        return solution

    def _sweeper_of(self, samples: RewardTask) -> Sweeper:
        if self._sweeper is None:
            self._sweeper = Sweeper(self._hidden, samples, self.blueprint.actions, self.settings.gamma)
        return self._sweeper

    def _hidden(self, observations: np.ndarray) -> np.ndarray:
        encoded = self.run.in_chunks(self.features.encoder.of_array, observations)
        return self.run(self.generalist.states, encoded, hidden=True)

    def _coefficients(self, solution: Solution, observations: np.ndarray) -> Tensor:
        """(n, 1 + terms, policies)"""
        if solution.swept is not None:
            basis = self._sweeper_of(solution.samples).basis(observations)
            return self.tensor(product(basis, solution.swept)[..., None])
        with torch.no_grad():
            encoded = self.features.in_chunks(self.features.encoder, observations)
            return self.generalist.of_states(encoded) @ solution.factors  # type: ignore[operator]

    def _best_actions(self, solution: Solution, observations: np.ndarray) -> np.ndarray:
        codec = self.blueprint.actions
        if solution.factors is None:
            encoded = self.encoder.of_array(observations)
            return self.specialist.forward(encoded, lambda *given: torch.from_numpy(self.run(*given))).numpy()
        actions = best_actions(coefficients := self._coefficients(solution, observations), codec)
        if coefficients.shape[2] > 1:
            actions = actions.take_along_dim(evaluate(coefficients, actions, codec).argmax(1)[:, None, None], 2)
        return actions.numpy(force=True)[:, 0, 0] if codec.discrete else actions.numpy(force=True)[..., 0]

    def _q_values(self, solution: Solution, observations: np.ndarray) -> np.ndarray:
        codec = self.blueprint.actions
        if solution.factors is None:
            encoded = self.encoder(self.tensor(observations))
            values = self.specialist.critic(encoded, None if codec.discrete else self.specialist(encoded))[..., 0]
            if codec.discrete:
                values = values.lerp(values.amax(1, keepdim=True), self.settings.gap_weight)
            return (values * self.features.reward_scale).numpy(force=True)
        coefficients = self._coefficients(solution, observations)
        if codec.discrete:
            values = _for_each_action(coefficients).amax(2)
        else:
            values = evaluate(coefficients, best_actions(coefficients, codec), codec).amax(1)
        if solution.swept is None and solution.reward is not None:
            values = values + self.features.constant_return(solution.reward.weights, self.settings.gamma)[0]
        return values.numpy(force=True)

    def _arrival_rewards(self, solution: Solution, observations: np.ndarray) -> np.ndarray:
        if solution.reward is None:
            samples = solution.samples
            arrivals = RewardTask(samples.observations, samples.rewards, samples.weights)
            solution.reward = FittedReward.of(self.features, arrivals, samples, n_goals=0)
        return solution.scale * solution.reward.on_arrival(observations) + solution.shift

    def _successor_features(self, solution: Solution, observations: np.ndarray) -> np.ndarray:
        sweeper, codec = self._sweeper_of(solution.samples), self.blueprint.actions
        if solution.successors is None:
            next_actions = self._best_actions(solution, sweeper.arrivals)
            solution.successors = sweeper.successors(self.features.public(sweeper.arrivals), next_actions)
        coefficients = torch.tensordot(self.tensor(sweeper.basis(observations)), solution.successors, 1)
        if codec.discrete:
            return _for_each_action(coefficients).numpy(force=True)
        actions = self.tensor(self._best_actions(solution, observations))
        return evaluate(coefficients, actions[..., None], codec).numpy(force=True)


def _by_solution(function: Callable[[Solution, np.ndarray], Any], plan: list[Solution], rows: np.ndarray) -> np.ndarray:
    groups: dict[Solution, list[int]] = {}
    for row, solution in enumerate(plan):
        groups.setdefault(solution, []).append(row)
    if len(groups) == 1:
        return function(plan[0], rows)
    results = np.concatenate([function(solution, rows[group]) for solution, group in groups.items()])
    return results[np.argsort(np.concatenate(list(groups.values())))]


def _for_each_action(coefficients: Tensor) -> Tensor:
    return coefficients[:, :1] + coefficients[:, 1:]
