"""How fast TD(0), TD(λ) and the closed form of the counts approach the exact SR of a random walk."""

import gymnasium as gym
import numpy as np

from sr_agents import SR
from sr_agents.plots.tabular import plot_sr_error
from sr_agents.tabular import successor_matrix

RANDOM_WALK = {"exploration_initial_eps": 1.0, "exploration_final_eps": 1.0}
LEARNERS = {
    "TD(0)": {"sr_method": "td"},
    "TD(0.8)": {"sr_method": "td", "td_lambda": 0.8},
    "closed form": {},
}


def main(n_steps=30_000):
    env = gym.make("SR/Open4x4-v0")
    steps = np.geomspace(100, n_steps, 15).astype(int)
    estimates = {}
    for name, settings in LEARNERS.items():
        model = SR("MlpPolicy", env, gamma=0.95, seed=0, **RANDOM_WALK, **settings)
        estimates[name] = [model.learn(more).successor_matrix() for more in np.diff(steps, prepend=0)]
    figure = plot_sr_error(steps, estimates, successor_matrix(env.unwrapped.transition_matrix(), gamma=0.95))
    figure.savefig("td_convergence.png", dpi=80)
    print("Wrote td_convergence.png")
    return figure


if __name__ == "__main__":
    main()
