"""An experiment's records as a table of interquartile means with bootstrap intervals (Agarwal et al. 2021)."""

from dataclasses import dataclass, field

import numpy as np
from scipy import stats

from sr_agents.bench.config.schema import AgentSpec, EnvSpec, Experiment
from sr_agents.bench.running.records import Record

#: An agent has arrived once its curve is within this share of the best of the first agent's.
_NEAR = 0.05
_RESAMPLES = 2000


@dataclass(frozen=True)
class Cell:
    """The finished records of one agent in one env, a seed each."""

    env: EnvSpec | None
    agent: AgentSpec | None
    records: list[Record]

    def curve(self) -> np.ndarray:
        """(seeds, points, 3): steps, seconds and the score."""
        length = min(len(record["curve"]) for record in self.records)
        return np.array([record["curve"][:length] for record in self.records]).reshape(len(self.records), length, 3)


@dataclass
class Row:
    labels: dict[str, str]
    #: Each column's value for every seed.
    values: dict[str, list[float]] = field(default_factory=dict)


def interquartile_mean(values: np.ndarray | list[float], axis: int = 0) -> np.ndarray:
    return stats.trim_mean(values, 0.25, axis)


def summary(values: list[float]) -> tuple[float, float, float]:
    """The interquartile mean, and its 95% percentile bootstrap interval."""
    middle = float(interquartile_mean(values))
    if len(set(values)) == 1:
        return middle, middle, middle
    low, high = stats.bootstrap(
        [values], interquartile_mean, n_resamples=_RESAMPLES, method="percentile", rng=0
    ).confidence_interval
    return middle, float(low), float(high)


def rows_of(experiment: Experiment, cells: list[Cell]) -> list[Row]:
    rows = []
    for cell in cells:
        first = cell.records[0]
        for variant, scores in first["scores"].items():
            row = Row(_labels(cell, variant))
            for name in scores:
                if not experiment.show or any(part in name for part in experiment.show):
                    found = (record["scores"].get(variant, {}) for record in cell.records)
                    row.values[name] = [each[name] for each in found if name in each]
            if cell.agent and not variant:
                added = ({} if experiment.show else _arrival(experiment, cell, cells)) | _costs(experiment, cell)
                row.values = {f"{name} (score)" if name in added else name: each for name, each in row.values.items()}
                row.values |= added
            rows.append(row)
    return rows


def _labels(cell: Cell, variant: str) -> dict[str, str]:
    if not (cell.env and cell.agent):
        return {"": variant}
    data = cell.records[0]["data"]
    origin = f"{data['origin']} {data['name'].rpartition('-')[0].rpartition('-')[2]}".strip() if data else "online"
    return {"Env": cell.env.label, "Data": origin, "Agent": ", ".join(filter(None, (cell.agent.label, variant)))}


def _costs(experiment: Experiment, cell: Cell) -> dict[str, list[float]]:
    names = {"steps": "Steps", "seconds": "Seconds", "peak_memory_gb": "Peak GB"}
    costs = {name: [record[key] for record in cell.records] for key, name in names.items()}
    if experiment.goals:
        scale = experiment.goals / len(cell.records[0]["costs"])
        costs[f"Seconds for {experiment.goals}"] = [scale * seconds for seconds in costs["Seconds"]]
    return costs


def _arrival(experiment: Experiment, cell: Cell, cells: list[Cell]) -> dict[str, list[float]]:
    """Where the cell's curve, over seeds, first comes near the best of the first agent's in the same env."""
    # A run can be out of time before its curve's first point.
    rivals = [other for other in cells if experiment.curve and other.env == cell.env and other.curve().size]
    if cell not in rivals or len(rivals) < 2 or rivals[0].agent != experiment.agents[0]:
        return {}
    curve, best = interquartile_mean(cell.curve()), interquartile_mean(rivals[0].curve())[:, 2].max()
    arrived = curve[curve[:, 2] >= best - _NEAR * abs(best)]
    steps, seconds = arrived[0, :2] if len(arrived) else (np.inf, np.inf)
    return {"Best": [curve[:, 2].max()], "Steps to arrive": [steps], "Seconds to arrive": [seconds]}
