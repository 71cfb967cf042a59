"""FB's learned successor measure in FourRooms against the exact one of its own policy, on non-uniform data.

    python benchmarks/fb_measure.py --picture docs/images/fb-measure-error.png

The error is the relative Frobenius norm over every state, action and target, averaged over random goals.
"""

import argparse
from pathlib import Path

import numpy as np
from fb_grids import collect, grid

from sr_agents import FB
from sr_agents.plots.canvas import new_figure
from sr_agents.tabular.exact import successor_matrix

N_POINTS, N_GOALS = 12, 20


def errors(model, mdp, shares, goals):
    """The learned measure's error, and the least that any `F` could have with this `B`."""
    states, found = np.arange(len(mdp)), []
    basis = np.linalg.svd(model.features(states) * shares[:, None], full_matrices=False).U
    for goal in goals:
        policy, _ = model.set_task(goal=goal).predict(states, deterministic=True)
        exact = mdp @ successor_matrix(mdp, model.gamma, policy)
        estimates = (model.successor_density(states, states) * shares, exact @ basis @ basis.T)
        found.append([np.linalg.norm(estimate - exact) / np.linalg.norm(exact) for estimate in estimates])
    return np.mean(found, 0)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=6000)
    parser.add_argument("--latent-dim", type=int, default=104, help="104 is the number of states")
    parser.add_argument("--gamma", type=float, default=0.9)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--picture", type=Path, default=Path("fb-measure-error.png"))
    options = parser.parse_args()
    env = grid("FourRooms")
    data, mdp = collect(env, "seeking", options.seed), env.unwrapped.transition_matrix()
    shares = np.bincount(data.next_observations) / len(data)
    print(f"The commonest state is {shares.max() / shares.min():.0f} times as common as the rarest.")
    goals, rows = np.random.default_rng(options.seed).choice(len(mdp), N_GOALS, replace=False), []
    model = FB("MlpPolicy", env, seed=options.seed, latent_dim=options.latent_dim, gamma=options.gamma)

    def record(*_):
        if model.num_timesteps == 1 or model.num_timesteps % (options.steps // N_POINTS) == 0:
            rows.append([model.num_timesteps, *errors(model, mdp, shares, goals)])
            print("{} updates: error {:.3f}, of which B alone forces {:.3f}".format(*rows[-1]), flush=True)
        return True

    model.learn_offline(data, options.steps, record)
    figure, (ax,) = new_figure(panel_size=(5.0, 3.4), title="FB against the exact successor measure")
    updates, learned, _ = np.transpose(rows)
    ax.plot(updates, learned, marker="o")
    ax.set(xlabel="updates", ylabel="relative error", ylim=(0, None))
    figure.savefig(options.picture, dpi=80)


if __name__ == "__main__":
    main()
