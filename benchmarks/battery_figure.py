"""Draws the picture of docs/logs.md.

python benchmarks/battery_figure.py
"""

from pathlib import Path

import numpy as np

from sr_agents import SF
from sr_agents.bench.users.logs import logs_of, runs_of
from sr_agents.bench.users.problems import Battery, profit, timer
from sr_agents.plots.canvas import new_figure

if __name__ == "__main__":
    model = SF("MlpPolicy", None, seed=0).learn_offline(logs_of(Battery(), timer, 50_400, 0))
    model.set_task(transition_reward=profit).finetune()
    figure, (price, power, earned) = new_figure(3, columns=1, panel_size=(7, 1.7))
    for name, policy in {"The logs' timer": timer(np.random.default_rng(1)), "Fine-tuned SF": model}.items():
        states, actions, _ = (run[:, 0] for run in runs_of(policy, Battery, 1, 48))
        power.stairs(actions[:, 0], baseline=None, linewidth=1.5, label=name)
        earned.plot(np.r_[0, profit(states[:-1], actions, states[1:]).cumsum()], label=name)
    price.plot(states[:, 1], color="black")
    price.set(ylabel="Price")
    power.set(ylabel="Charging, kW")
    earned.set(ylabel="Profit so far", xlabel="Hour")
    earned.legend()
    figure.savefig(Path(__file__).parents[1] / "docs/images/battery.png")
