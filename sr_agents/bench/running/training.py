"""Training one model within a budget of steps or seconds, with the clock stopped while it is scored."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from stable_baselines3.common.callbacks import BaseCallback

from sr_agents.bench.config.schema import Clock, Run
from sr_agents.data.dataset import Dataset

_TRIAL_STEPS, _TRIAL_SHARE, _WARM_UP_STEPS = 1000, 0.1, 20
_NO_LIMIT = 10**9


class Stopwatch:
    def __init__(self, clock: Clock) -> None:
        self._now = time.process_time if clock == "cpu" else time.perf_counter
        self._start = self._now()

    @property
    def seconds(self) -> float:
        return self._now() - self._start

    @contextmanager
    def paused(self) -> Iterator[None]:
        before = self.seconds
        yield
        self._start = self._now() - before


class Supervisor(BaseCallback):
    """Stops at `steps`, after `seconds`, or when `check` returns True.

    That is called at `n_checks` even shares of the steps, or of the seconds if there are no steps.
    """

    def __init__(
        self, watch: Stopwatch, steps: int | None, seconds: float | None, n_checks: int, check: Callable[[float], bool]
    ) -> None:
        super().__init__()
        self.watch, self.steps, self.seconds, self.check, self.start = watch, steps, seconds, check, watch.seconds
        self.every = math.inf
        if n_checks:
            self.every = max(steps // n_checks, 1) if steps else (seconds or math.inf) / n_checks
        self.due = self.every

    def _on_step(self) -> bool:
        elapsed = self.watch.seconds - self.start if self.seconds else 0
        done = self.num_timesteps > (self.steps or math.inf) or elapsed > (self.seconds or math.inf)
        if self.seconds and elapsed and not self.steps:
            # Schedules are shares of this total. Left at no limit, DQN would act at random to the end.
            self.model._total_timesteps = math.ceil(self.num_timesteps * max(self.seconds / elapsed, 1))
        if (self.num_timesteps if self.steps else elapsed) >= self.due:
            self.due += self.every
            seconds = self.watch.seconds
            with self.watch.paused():
                done |= self.check(seconds)
        return not done


def train(
    run: Run,
    build: Callable[[], Any],
    data: Dataset | None,
    watch: Stopwatch,
    n_checks: int = 0,
    check: Callable[[Any, float], bool] = lambda *_: False,
) -> Any:
    """A model trained on `data`, or online. `check(model, seconds)` is called `n_checks` times, and may end it."""
    assert run.agent
    # Beside `same_time_as`, the experiment's steps are for the agent that sets the pace.
    model, steps, seconds = build(), run.agent.steps or (None if run.same_time_as else run.steps), run.seconds
    offline = data is not None
    if offline and seconds and not steps:
        # Phases and schedules are shares of the steps, so those must be known beforehand.
        with watch.paused():
            steps, seconds = _steps_within(seconds, build(), data, run.clock), None
    elif offline and n_checks and not steps:
        steps = model.learner.default_budget(data)
    last = min(filter(None, (run.agent.stop_at, steps)), default=None)
    supervisor = Supervisor(watch, last, seconds, n_checks, lambda now: check(model, now))
    if offline:
        model.learn_offline(data, steps, callback=supervisor)
    else:
        model.learn(steps or _NO_LIMIT, callback=supervisor)
    return model


def _steps_within(seconds: float, trial: Any, data: Dataset | None, clock: Clock) -> int:
    """How many updates fit in `seconds`, going by two short runs of a model that is then thrown away."""
    _, each = _time_of_steps(trial, data, _WARM_UP_STEPS, clock)
    n = min(max(int(_TRIAL_SHARE * seconds / each), _WARM_UP_STEPS), _TRIAL_STEPS)
    fixed, each = _time_of_steps(trial, data, n, clock)
    return max(int((seconds - fixed) / each), 1)


def _time_of_steps(model: Any, data: Dataset | None, n: int, clock: Clock) -> tuple[float, float]:
    """The seconds that `learn_offline` takes however short it is, and those for each update."""
    watch, times = Stopwatch(clock), []

    def note(*_: Any) -> bool:
        times.append(watch.seconds)
        return True

    model.learn_offline(data, n, callback=note)
    each = max((times[-1] - times[0]) / max(len(times) - 1, 1), 1e-6)
    return watch.seconds - each * n, each
