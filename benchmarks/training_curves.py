"""Draws what each agent logs during a healthy run on its defaults, for its page in the manual.

python benchmarks/training_curves.py [AGENT ...]
"""

import csv
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from stable_baselines3.common.logger import configure

import sr_agents
from sr_agents import Dataset
from sr_agents.plots.canvas import new_figure

IMAGES = Path(__file__).parents[1] / "docs/images"
ROOMS = "SR/FourRooms-v0"
#: Each agent's env, and its online steps or a function that makes its data.
RUNS = {
    "SR": ("Taxi-v4", 30_000),
    "SF": ("Pendulum-v1", 4_000),
    "FB": (ROOMS, lambda: Dataset.collect(ROOMS, 100_000, seed=0)),
    "FBPiSwitch": (ROOMS, lambda: Dataset.collect(ROOMS, 100_000, seed=0)),
    "ChainSwitch": ("SR/antmaze-large-v0", lambda: Dataset.generate("antmaze-large-navigate-v0")),
}
SETTINGS = {"FB": {"representation": "learned"}}
UNINFORMATIVE = (
    "auto/",
    "time/",
    "train/n_updates",
    "train/learning_rate",
    "rollout/exploration_rate",
    "rollout/ep_len",
)


def logs_of(name):
    env_id, source = RUNS[name]
    model = getattr(sr_agents, name)("MlpPolicy", env_id, seed=0, **SETTINGS.get(name, {}))
    with TemporaryDirectory() as folder:
        model.set_logger(configure(folder, ["csv"]))
        model.learn_offline(source(), log_interval=50) if callable(source) else model.learn(source, log_interval=1)
        model.logger.close()
        rows = list(csv.DictReader((Path(folder) / "progress.csv").read_text().splitlines()))
    return rows, f"{name} in {env_id}, " + (f"{model.data_label} data" if callable(source) else "online")


for name in sys.argv[1:] or RUNS:
    rows, title = logs_of(name)
    keys = sorted(key for key in rows[0] if not key.startswith(UNINFORMATIVE))
    figure, axes = new_figure(len(keys), columns=5, panel_size=(2.8 if len(keys) > 2 else 4.2, 2.2), title=title)
    for ax, key in zip(axes, keys, strict=True):
        points = [(int(row["time/total_timesteps"]), float(row[key])) for row in rows if row[key]]
        ax.plot(*zip(*points, strict=True), linewidth=1)
        ax.set_title(key, fontsize="medium")
    figure.supxlabel("steps", fontsize="medium")
    figure.savefig(IMAGES / f"training-{name}.png", dpi=70)
