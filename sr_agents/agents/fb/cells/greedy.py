"""FB over finite states: `F(s, a, z)` is the counted outcome of `a`, followed by `F(s', z)` of the greedy policy."""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import Self, cast

import numpy as np
import torch
from torch import Tensor, nn

from sr_agents.agents.fb.cells.learner import MEASURE_UPDATES, CellLearner
from sr_agents.agents.fb.cells.networks import CellMeasure
from sr_agents.agents.fb.cells.partition import Partition, Segments
from sr_agents.agents.fb.cells.policy import CellPolicy, as_array
from sr_agents.agents.fb.cells.tasks import CellTask, Goals, PaidTask
from sr_agents.agents.learner import Phase
from sr_agents.agents.parts.cell_modules import tabulated
from sr_agents.agents.policy import Rng
from sr_agents.common.arrays import group_means
from sr_agents.data.dataset import Dataset
from sr_agents.networks.heads import epsilon_greedy
from sr_agents.tasks.task import RewardTask

#: A reward's values take the cube of this many products.
MAX_STATES = 512
#: Each action counts as this many steps slower than the one before it, so that ties always fall the same way.
_TIE_BREAK = 0.01


class Outcomes(nn.Module):
    """The chance of each arrival after each action in each state, (d, actions, d): going on, and terminating."""

    going_on: Tensor
    ending: Tensor
    #: (d,) each state's share of the data's arrivals.
    shares: Tensor

    def __init__(self, d: int, n_actions: int) -> None:
        super().__init__()
        self.register_buffer("going_on", torch.zeros(d, n_actions, d))
        self.register_buffer("ending", torch.zeros(d, n_actions, d))
        self.register_buffer("shares", torch.ones(d))

    def inherit(self, old: Self, origins: Tensor, is_new: Tensor) -> None:
        """They are counted again."""

    def count(self, origins: np.ndarray, actions: np.ndarray, arrivals: np.ndarray, terminated: np.ndarray) -> None:
        counts = np.zeros((2, *self.ending.shape))
        np.add.at(counts, (terminated.astype(int), origins, actions, arrivals), 1)
        chances = torch.from_numpy(counts / counts.sum((0, 3))[..., None].clip(1))
        self.going_on[:], self.ending[:] = chances
        self.shares[:] = torch.from_numpy(counts.sum((0, 1, 2)).clip(1) / len(origins))

    @property
    def tried(self) -> Tensor:
        return (self.going_on.sum(2) + self.ending.sum(2)) > 0

    def goal_values(self, measure: CellMeasure) -> Tensor:
        """`F(s, a, z)·z` as discounted arrivals, (d, actions, d). An action that was never tried has 0."""
        from_arrival = measure.discount(measure.table()) * measure.stay() / (1 - measure.gamma)
        delays = _TIE_BREAK * torch.arange(self.ending.shape[1], device=from_arrival.device)[:, None]
        return (self.going_on @ from_arrival + self.ending) * measure.gamma**delays


class GreedyReward(PaidTask):
    """GPI (Barreto et al. 2017) over every goal's policy, and over those that repeat one action."""

    def __init__(self, policy: GreedyPolicy, task: RewardTask, samples: RewardTask) -> None:
        super().__init__(*policy.parts(), policy.paid_by(task, samples))
        outcomes, gamma, every = policy.outcomes, self.measure.gamma, np.arange(self.d)
        self.going_on, self.ending = as_array(outcomes.going_on), as_array(outcomes.ending)
        tried, chances = outcomes.tried.numpy(force=True), self.going_on + self.ending
        on_arrival = self.paid.passing - self.offset
        paid = _transition_rewards(policy, task, chances @ self.paid.passing) - self.offset
        worst = min(paid[tried].min(), 0) / (1 - gamma)
        paid = np.where(tried, paid, worst) * ~self.cells.terminal[:, None]
        # `F` knows the arrivals at its goal best, so only what they leave unexplained is paid on departure.
        on_departure = paid - chances @ on_arrival
        goal_actions = outcomes.goal_values(self.measure).argmax(1).numpy(force=True).T
        actions = np.r_[goal_actions, np.arange(paid.shape[1])[:, None].repeat(self.d, 1)]
        values = np.array(
            [
                self.visits(number) @ (on_arrival / gamma + on_departure[every, taken]) - on_arrival / gamma
                for number, taken in enumerate(actions)
            ]
        )
        values[: self.d][~self.reachable.T] = -np.inf
        #: (d,) the number of the best policy from each state.
        self.best = values.argmax(0)
        after = paid + gamma * self.going_on @ values.max(0)
        ties = _TIE_BREAK * (1 - gamma) * np.abs(paid[tried]).max() * np.arange(paid.shape[1])
        least = np.where(tried, after, np.inf).min(1, keepdims=True, initial=after.max()) + worst - 2 * ties[-1]
        self.q_values = np.where(tried, after, least) - ties + self.offset / (1 - gamma)
        self.q_values[self.cells.terminal] = 0

    def visits(self, number: int) -> np.ndarray:
        """The successor matrix (d, d) of a goal's policy or, past those, of one that repeats an action."""
        if number < self.d:
            return goal_visits(self.measure, np.arange(self.d), np.full(self.d, number))
        gamma, action, itself = self.measure.gamma, number - self.d, np.eye(self.d)
        return np.linalg.solve(itself - gamma * self.going_on[:, action], itself + gamma * self.ending[:, action])


def _transition_rewards(policy: CellPolicy, task: RewardTask, of_arrivals: np.ndarray) -> np.ndarray:
    """The mean reward of each action in each state, (d, actions). It is `of_arrivals` where the task has no label."""
    if task.previous is None or task.actions is None:
        return of_arrivals
    pairs = policy.locate(task.previous) * of_arrivals.shape[1] + policy.blueprint.actions.encode(task.actions)
    weights = task.weights * (policy.cells.find(task.previous) >= 0)
    return group_means(pairs, task.rewards, weights, of_arrivals.ravel()).reshape(of_arrivals.shape)


class GreedyGoals(Goals):
    def __init__(self, policy: GreedyPolicy, goals: np.ndarray) -> None:
        super().__init__(*policy.parts(), goals, policy.embedding(goals))
        self.outcomes = policy.outcomes

    @cached_property
    def q_values(self) -> np.ndarray:
        """(d, actions, d)."""
        return as_array(self.outcomes.goal_values(self.measure))


@torch.no_grad()
def goal_visits(measure: CellMeasure, states: np.ndarray, goals: np.ndarray) -> np.ndarray:
    """The discounted visits to each state, (n, d)."""
    first, second = (torch.from_numpy(each).to(measure.cell_times.device) for each in (states, goals))
    return as_array(measure(first, second)[:, :-1]) / (1 - measure.gamma)


class GreedyPolicy(CellPolicy):
    def networks_beside_the_measure(self) -> dict[str, nn.Module]:
        return {"outcomes": Outcomes(len(self.cells), self.blueprint.actions.size)}

    @property
    def outcomes(self) -> Outcomes:
        return cast(Outcomes, self.over_cells["outcomes"])

    def plan_goals(self, goals: np.ndarray, samples: RewardTask) -> CellTask:
        return GreedyGoals(self, goals)

    def plan_reward(self, task: RewardTask, samples: RewardTask) -> CellTask:
        return GreedyReward(self, task, samples)

    def act(self, plan: CellTask, observations: np.ndarray, memory: np.ndarray, rng: Rng) -> np.ndarray:
        here = self.locate(observations)
        # With no high level, a goal's subgoal is that goal, or the nearest state that can be reached.
        values = self._q_values(plan, here, plan.guide(here)[0] if isinstance(plan, Goals) else None)
        return epsilon_greedy(values, self.settings.exploration_final_eps, rng)

    def as_module(self, plan: CellTask) -> nn.Module:
        return tabulated(self, plan, plan.cells)

    def _q_values(self, plan: CellTask, here: np.ndarray, goals: np.ndarray | None = None) -> np.ndarray:
        if isinstance(plan, GreedyGoals):
            return plan.q_values[here, :, plan.ends if goals is None else goals]
        return cast(GreedyReward, plan).q_values[here]

    def value(self, plan: CellTask, observations: np.ndarray) -> np.ndarray:
        here = self.locate(observations)
        return self.projected_reward(plan, observations) + plan.measure.gamma * self._q_values(plan, here).max(1)

    def q_values(self, plan: CellTask, observations: np.ndarray, actions: np.ndarray | None) -> np.ndarray:
        return _after(self._q_values(plan, self.locate(observations)), actions)

    def successor_features(self, plan: CellTask, observations: np.ndarray, actions: np.ndarray | None) -> np.ndarray:
        here, every = self.locate(observations), np.arange(plan.d)
        going_on, visits = (as_array(chances)[here] for chances in (self.outcomes.going_on, self.outcomes.ending))
        if isinstance(plan, GreedyReward):
            onward = sum(plan.visits(number) * (plan.best == number)[:, None] for number in np.unique(plan.best))
            return _after(visits + going_on @ onward, actions)
        ends = plan.targets(here)[0]
        for goal in np.unique(ends):
            visits[ends == goal] += going_on[ends == goal] @ goal_visits(plan.measure, every, np.full(plan.d, goal))
        return _after(visits, actions)

    def successor_density(
        self, plan: CellTask, observations: np.ndarray, actions: np.ndarray | None, targets: np.ndarray
    ) -> np.ndarray:
        densities = self.successor_features(plan, observations, actions) / as_array(self.outcomes.shares)
        return densities[..., self.locate(targets)]


def _after(each_action: np.ndarray, actions: np.ndarray | None) -> np.ndarray:
    return each_action if actions is None else each_action[np.arange(len(actions)), actions]


class GreedyLearner(CellLearner):
    policy: GreedyPolicy

    @property
    def phases(self) -> Sequence[Phase]:
        return [Phase("measure", 1.0, self.sample_steps, self.update_measure)]

    def default_budget(self, data: Dataset) -> int:
        return 2 * MEASURE_UPDATES

    def adopt(self, partition: Partition, data: Dataset) -> None:
        super().adopt(partition, data)
        ids, taken = self.policy.locate(data.states), self.policy.blueprint.actions.encode(data.actions)
        self.policy.outcomes.count(ids[data.rows], taken, ids[data.next_rows], data.terminated)

    def weigh(self, batch: Segments, errors: Tensor) -> tuple[Tensor, Tensor]:
        measure = self.policy.measure
        greedy = self.policy.outcomes.goal_values(measure).argmax(1)[batch.start]
        # A delay counts by the value that it loses, so that chance is averaged as values are, and not as times.
        rate = -math.log(measure.gamma)
        return (greedy == batch.actions[:, None]).float(), torch.where(
            errors < 0, (rate * errors).expm1() / rate, errors
        )
