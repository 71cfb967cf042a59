"""What a benchmark's config file may say, and the runs that it stands for."""

import hashlib
import json
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    ValidationError,
    model_validator,
)

from sr_agents.common.names import require_known

SUITES = Path(__file__).parents[1] / "suites"
Seeds = Annotated[list[NonNegativeInt], Field(min_length=1)]
Clock = Literal["wall", "cpu"]


class Table(BaseModel):
    """A table of the file. Where its first key is all that it has, that key's value can stand for it."""

    model_config = ConfigDict(frozen=True, ser_json_inf_nan="constants")

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, table: Any) -> Any:
        keys = [field.alias or name for name, field in cls.model_fields.items()]
        if isinstance(table, str):
            return {keys[0]: table}
        for key in table if isinstance(table, dict) else ():
            require_known("key", key, keys)
        return table

    def plain(self) -> dict[str, Any]:
        """Without defaults, so that adding a key to the format leaves old records current."""
        return self.model_dump(mode="json", by_alias=True, exclude_defaults=True)


class AgentSpec(Table):
    #: One of ours, a baseline, or "module:Class".
    cls: str = Field(alias="class")
    name: str = ""
    policy: str = ""
    settings: dict[str, Any] = {}
    #: Added to each env's arguments, for this agent alone.
    env_arguments: dict[str, Any] = {}
    steps: PositiveInt | None = None
    #: Training is cut off here, while its schedules still span `steps`.
    stop_at: PositiveInt | None = None
    #: Train afresh for each new task, even if the class has `set_task`.
    retrain: bool = False
    #: Settings to change on the trained model, which is then scored again.
    variants: dict[str, dict[str, Any]] = {}

    @property
    def label(self) -> str:
        return self.name or self.cls.rpartition(":")[2]


class EnvSpec(Table):
    id: str
    name: str = ""
    arguments: dict[str, Any] = {}
    #: A "module:callable" that takes the env and returns another.
    wrapper: str = ""
    #: Show the agent its observations rotated, rescaled and padded with noise.
    scrambled: bool = False

    @property
    def label(self) -> str:
        notes = [*(f"{key}={value}" for key, value in self.arguments.items()), self.wrapper.rpartition(":")[2]]
        notes.append("scrambled" if self.scrambled else "")
        return self.name or " ".join([self.id.removeprefix("SR/"), *filter(None, notes)])


class DataSpec(Table):
    file: str = ""
    #: The kind of OGBench dataset for each env, such as "navigate".
    generate: str = ""
    official: str = ""
    #: How many transitions to collect, and with what policy.
    collect: PositiveInt | None = None
    policy: Literal["random", "held", "seeking"] = "random"

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if sum(map(bool, (self.file, self.generate, self.official, self.collect))) != 1:
            raise ValueError("Give exactly one of file, generate, official and collect.")
        return self


class Protocol(Table):
    """What an experiment does to each agent in each env."""

    data: DataSpec | None = None
    steps: PositiveInt | None = None
    seconds: PositiveFloat | None = None
    #: Each score's name, and its number of episodes.
    scores: dict[str, PositiveInt] = {}
    #: How many times the first score is taken during training.
    curve: NonNegativeInt = 0
    #: New tasks, whose whole cost is timed: a number of far goals, or named "module:function" rewards.
    goals: NonNegativeInt = 0
    rewards: dict[str, str] = {}
    #: An agent that trains afresh for each goal gets only this many of them.
    retrained_goals: PositiveInt | None = None
    #: In place of all the above and of agents, a "module:function" from a seed to {row: {column: number}}.
    measure: str = ""


class Experiment(Protocol):
    name: str
    about: str = ""
    agents: list[AgentSpec] = []
    envs: list[EnvSpec] = []
    seeds: Seeds | None = None
    threads: PositiveInt | None = None
    #: Every other agent without `steps` of its own trains for as long as this one took.
    same_time_as: str = ""
    #: The report shows only the scores whose names hold one of these.
    show: list[str] = []

    @model_validator(mode="after")
    def _complete(self) -> Self:
        if bool(self.measure) == bool(self.agents or self.envs) or bool(self.agents) != bool(self.envs):
            raise ValueError("Give either agents and envs, or measure.")
        if self.agents and sum(map(bool, (self.scores, self.goals, self.rewards))) != 1:
            raise ValueError("Give exactly one of scores, goals and rewards, such as scores = { return = 20 }.")
        if self.curve and not self.scores:
            raise ValueError("curve follows the first of scores; give scores.")
        if not self.scores and any(agent.variants for agent in self.agents):
            raise ValueError("variants take the scores again, so they need scores, not goals or rewards.")
        if self.retrained_goals and not self.goals:
            raise ValueError("retrained_goals limits the goals; give goals.")
        for parts in (self.agents, self.envs):
            labels = [part.label for part in parts]
            if repeated := {label for label in labels if labels.count(label) > 1}:
                raise ValueError(f"Two entries are called {min(repeated)!r}; give each its own name.")
        if self.same_time_as:
            require_known("same_time_as agent", self.same_time_as, [agent.label for agent in self.agents])
        return self


class Run(Protocol):
    """Everything that decides one record, and nothing that only labels it."""

    agent: AgentSpec | None = None
    env: EnvSpec | None = None
    seed: int
    threads: int
    clock: Clock
    #: The run whose training time is this one's budget.
    same_time_as: Run | None = None
    #: The checksum of each of the user's files that the run reads.
    files: dict[str, str] = {}

    @property
    def key(self) -> str:
        # The order of the scores matters: a curve follows the first.
        description = json.dumps([self.plain(), list(self.scores)], sort_keys=True)
        return hashlib.sha256(description.encode()).hexdigest()[:16]

    @property
    def label(self) -> str:
        what = f"{self.agent.label} on {self.env.label}" if self.agent and self.env else self.measure.rpartition(":")[2]
        return f"{what}, seed {self.seed}"


class Suite(Table):
    title: str = "Benchmark"
    about: str = ""
    seeds: Seeds = [0, 1, 2]
    #: Each run's threads, and the most runs at once; by default, as many as fill the cores.
    threads: PositiveInt = 1
    jobs: PositiveInt | None = None
    clock: Clock = "wall"
    experiments: list[Experiment] = Field(min_length=1)

    def cells(self, experiment: Experiment) -> Iterator[tuple[EnvSpec | None, AgentSpec | None, list[Run]]]:
        """Each env and agent of an experiment, with its run for every seed."""
        seeds = dict.fromkeys(experiment.seeds or self.seeds)
        envs: list[Any] = experiment.envs or [None]
        agents: list[Any] = experiment.agents or [None]
        for env in envs:
            for agent in agents:
                yield env, agent, [self._run(experiment, env, agent, seed) for seed in seeds]

    def _run(self, experiment: Experiment, env: EnvSpec | None, agent: AgentSpec | None, seed: int) -> Run:
        fields = {name: getattr(experiment, name) for name in Protocol.model_fields}
        if agent and env:
            fields["agent"] = agent.model_copy(update={"name": "", "env_arguments": {}})
            fields["env"] = env.model_copy(update={"name": "", "arguments": env.arguments | agent.env_arguments})
            if experiment.same_time_as not in ("", agent.label) and not agent.steps:
                pace = next(other for other in experiment.agents if other.label == experiment.same_time_as)
                fields["same_time_as"] = self._run(experiment, env, pace, seed)
        return Run(**fields, seed=seed, threads=experiment.threads or self.threads, clock=self.clock)


def suite_names() -> list[str]:
    return sorted(path.stem for path in SUITES.glob("*.toml"))


def suite_path(name: str) -> Path:
    """A config file, or a shipped suite by its name."""
    path = Path(name).expanduser()
    if path.suffix or path.is_file():
        return path
    require_known("suite", name, suite_names())
    return SUITES / f"{name}.toml"


def read_suite(path: Path) -> Suite:
    try:
        return Suite.model_validate(tomllib.loads(path.read_text("utf-8-sig")))
    except ValidationError as invalid:
        error = min(invalid.errors(), key=lambda error: error["type"] == "missing")
        place = " ".join(f"{part + 1}" if isinstance(part, int) else part for part in error["loc"]) or "the top"
        raise ValueError(f"{path}, at {place}: {error['msg'].removeprefix('Value error, ')}") from None
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise ValueError(f"{path} is not TOML in UTF-8: {error}") from None
