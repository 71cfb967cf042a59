"""The tabular agent's settings and policy: transition counts, and plans made from them."""

import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Annotated, Literal

import numpy as np
from pydantic import Field, PositiveInt

from sr_agents.agents.parts.plan_per_goal import PlanPerGoal, by_plan
from sr_agents.agents.policy import Blueprint, Rng
from sr_agents.agents.settings import Flag, Schedule, Settings, Share
from sr_agents.common.arrays import group_means
from sr_agents.common.limits import require_dense_fits
from sr_agents.tabular.counts import TransitionCounts
from sr_agents.tabular.indexing import ObservationIndex
from sr_agents.tabular.model import EmpiricalModel, Plan
from sr_agents.tabular.td import TDSuccessor
from sr_agents.tasks.concerns import MOST_CUT_OFF, PREFERS_TO_END
from sr_agents.tasks.task import RewardTask

MOST_CACHED_VALUES = 10_000_000  # over the plans kept for goals


@dataclass
class SRSettings(Settings):
    #: Replan from the counts for each task. False takes one greedy step on the cached `M r`.
    planning: Flag = True
    #: Where `M` comes from: "closed_form" of the counts, or "td", which keeps a dense matrix.
    sr_method: Literal["closed_form", "td"] = "closed_form"
    learning_rate: Annotated[Share | Schedule, Field()] = 0.05
    td_lambda: Share = 0.0
    #: How many transitions, in time order, make one TD update from the replay buffer or a dataset.
    batch_size: PositiveInt = 4096
    #: Online: each action earns this over its number of tries, in units of the rewards' range.
    exploration_bonus: Annotated[float, Field(ge=0, le=1e6)] = 0.5
    exploration_initial_eps: float = 0.0
    exploration_final_eps: float = 0.0
    learning_starts: int = 0
    train_freq: int = 1000
    #: Each transition is learned from as it happens, so these updates are extra replay for TD.
    gradient_steps: int = 0

    def rate_at(self, progress_remaining: float) -> float:
        return float(self.learning_rate(progress_remaining) if callable(self.learning_rate) else self.learning_rate)


@dataclass(frozen=True)
class TaskPlan:
    """A plan for one task in `model`, with each state's own reward. `goal` is the goal's row, if it has one."""

    model: EmpiricalModel
    plan: Plan
    state_rewards: np.ndarray
    goal: int = -1
    concerns: tuple[str, ...] = ()


#: One plan that all observations share, or a plan for each.
Plans = list[TaskPlan]


class TabularPolicy(PlanPerGoal[TaskPlan]):
    judges_goals = True

    def __init__(self, blueprint: Blueprint, settings: SRSettings) -> None:
        super().__init__(blueprint)
        if not blueprint.actions.discrete:
            raise ValueError(f"The actions {blueprint.actions.space} are continuous, and SR is tabular; use SF.")
        self.settings = settings
        self.index = ObservationIndex(blueprint.observations.space)
        self.counts = TransitionCounts(blueprint.actions.size)
        self._td = TDSuccessor(self.index.size) if settings.sr_method == "td" else None
        self._model: EmpiricalModel | None = None

    def forget_plans(self) -> None:
        super().forget_plans()
        self._model = None

    @property
    def model(self) -> EmpiricalModel:
        if self._model is None:
            self._model = EmpiricalModel(self.counts, self.settings.gamma)
            self.max_kept_goals = MOST_CACHED_VALUES // max(self._model.tries.size, 1)
        return self._model

    @property
    def td(self) -> TDSuccessor | None:
        """The TD estimate of the SR, unless the closed form is in use."""
        if self.settings.sr_method != "td":
            return None
        if self._td is None:
            raise ValueError('This model keeps no TD estimate; build one with sr_method="td", and train it.')
        self._td.gamma, self._td.td_lambda = float(self.settings.gamma), float(self.settings.td_lambda)
        return self._td

    def learned_successors(self) -> np.ndarray | None:
        """The TD estimate between the model's rows, unless the closed form is in use."""
        return self.td.matrix[np.ix_(self.model.states, self.model.states)] if self.td else None

    def samples(self) -> RewardTask:
        """Every outcome ever counted. A state that only starts episodes arrives from itself, with no weight."""
        model = self.model
        starts = np.flatnonzero(np.bincount(model.next_rows, minlength=len(model.states)) == 0)
        states, zeros = self.index.batch_at(model.states), np.zeros(len(starts), np.int64)
        return RewardTask(
            observations=states[np.r_[model.next_rows, starts]],
            rewards=np.r_[model.rewards, zeros],
            weights=np.r_[model.counts / model.counts.sum(), zeros],
            previous=states[np.r_[model.rows, starts]],
            actions=self.blueprint.actions.decode(np.r_[model.actions, zeros]),
        )

    def plan_goal(self, goal: np.ndarray, samples: RewardTask) -> TaskPlan:
        model, row = self.model, self._rows(goal).item()
        if row < 0:
            warnings.warn(
                f"The goal {goal[0]} was never visited, so no plan reaches it; gather more data.", stacklevel=7
            )
        state_rewards = 1.0 * (np.arange(len(model.states)) == row)
        return TaskPlan(model, self._solve(state_rewards[model.next_rows]), state_rewards, row)

    def plan_reward(self, task: RewardTask, samples: RewardTask) -> Plans:
        model, concerns = self.model, []
        if task is samples:
            rewards, state_rewards = model.rewards, model.arrival_rewards(model.rewards)
        elif task.previous is not None:
            rewards = self._outcome_rewards(task)
            state_rewards = model.arrival_rewards(rewards)
        else:
            rows = self._rows(task.observations)
            state_rewards = group_means(rows.clip(0), task.rewards, rows >= 0, np.zeros(len(model.states)))
            rewards = state_rewards[model.next_rows]
            if missed := len(np.unique(self.index.of_batch(task.observations[(rows < 0) & (task.rewards > 0)]))):
                concerns.append(f"{missed} of the observations that pay were never visited; gather more data.")
        if rewards.max() < 0 and model.terminated.any():
            concerns.append(PREFERS_TO_END)
        return [TaskPlan(model, self._solve(rewards), state_rewards, concerns=tuple(concerns))]

    def concerns(self, plan: Plans, samples: RewardTask) -> list[str]:
        model, goal = plan[0].model, plan[0].goal
        if goal < 0:
            return list(plan[0].concerns)
        cut_off = ~model.reaches(goal) & model.tries.any(axis=1)
        extent = f"The data shows no way to the goal from {cut_off.sum():,} of its {len(cut_off):,} states"
        if (cut_off[model.rows] & model.terminated).any():
            return [f"{extent}, where episodes terminate first; gather data in an env that does not end there."]
        return [f"{extent}; gather more data."] if cut_off.mean() > MOST_CUT_OFF else []

    def act(self, plan: Plans, observations: np.ndarray, memory: np.ndarray, rng: Rng) -> np.ndarray:
        def actions(task: TaskPlan, rows: np.ndarray) -> np.ndarray:
            if rng is None:
                return task.plan.actions[rows]
            is_known = (rows >= 0) & task.model.tries[rows].any(axis=1)
            return np.where(is_known, task.plan.actions[rows], self.blueprint.actions.sample(len(rows), rng))

        return self._each(plan, observations, actions)

    def value(self, plan: Plans, observations: np.ndarray) -> np.ndarray:
        def values(task: TaskPlan, rows: np.ndarray) -> np.ndarray:
            ahead = task.plan.q_values[rows, task.plan.actions[rows]]
            return np.where(rows >= 0, task.state_rewards[rows] + task.model.gamma * ahead, 0.0)

        return self._each(plan, observations, values)

    def q_values(self, plan: Plans, observations: np.ndarray) -> np.ndarray:
        return self._each(plan, observations, lambda task, rows: task.plan.q_values[rows] * (rows >= 0)[:, None])

    def successor_features(self, plan: Plans, observations: np.ndarray) -> np.ndarray:
        require_dense_fits("The successor features", len(observations) * self.counts.n_actions * self.index.size)

        def features(task: TaskPlan, rows: np.ndarray) -> np.ndarray:
            model = task.model
            ending, going_on = (model.first_arrivals(rows.clip(0), terminating) for terminating in (True, False))
            learned = None if self.settings.planning else self.learned_successors()
            if learned is None:
                later = model.visits_after(going_on, task.plan.actions if self.settings.planning else None)
            else:
                later = going_on @ learned
            visits = np.zeros((len(rows), self.counts.n_actions, self.index.size))
            visits[..., model.states] = (ending + later).reshape(len(rows), self.counts.n_actions, len(model.states))
            visits[rows < 0] = 0
            return visits

        return self._each(plan, observations, features)

    def tables(self) -> Mapping[str, np.ndarray]:
        return self.counts.arrays() | ({"td": self._td.matrix} if self._td else {})

    def set_tables(self, tables: dict[str, np.ndarray]) -> None:
        if not tables:
            return
        counts, learned = TransitionCounts.from_arrays(tables), tables.get("td", np.zeros(0))
        fits = counts.n_actions == self.counts.n_actions and all(0 <= state < self.index.size for state in counts.rows)
        if not fits or (self._td and learned.shape != self._td.matrix.shape):
            raise ValueError("The tables do not fit this model; build it with the saved spaces and sr_method.")
        self.counts = counts
        if self._td:
            self._td.matrix = np.ascontiguousarray(learned, np.float64)
        self.forget_plans()

    def _rows(self, observations: np.ndarray) -> np.ndarray:
        return self.model.rows_of(self.index.of_batch(observations))

    def _each(
        self, plans: Plans, observations: np.ndarray, look_up: Callable[[TaskPlan, np.ndarray], np.ndarray]
    ) -> np.ndarray:
        """`look_up(plan, rows)` for each observation's own plan. A state that was never met has row -1."""
        return by_plan(look_up, plans, plans[0].model.rows_of(self.index.of_batch(observations)))

    def _solve(self, rewards: np.ndarray) -> Plan:
        if self.settings.planning:
            return self.model.optimal_plan(rewards)
        return self.model.cached_plan(rewards, self.learned_successors())

    def _outcome_rewards(self, task: RewardTask) -> np.ndarray:
        """The labels of a task on transitions, for each outcome of the model. Unlabelled ones pay 0."""
        assert task.previous is not None and task.actions is not None
        model = self.model

        def keys(rows: np.ndarray, actions: np.ndarray, next_rows: np.ndarray) -> np.ndarray:
            return (rows * self.counts.n_actions + actions) * len(model.states) + next_rows

        own = keys(model.rows, model.actions, model.next_rows)
        actions = self.blueprint.actions.encode(task.actions)
        labelled = keys(self._rows(task.previous), actions, self._rows(task.observations))
        distinct, groups = np.unique(np.r_[own, labelled], return_inverse=True)
        means = group_means(groups[len(own) :], task.rewards, np.ones(len(labelled)), np.zeros(len(distinct)))
        return means[groups[: len(own)]]
