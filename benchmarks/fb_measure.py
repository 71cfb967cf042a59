"""FB's learned successor measure in FourRooms against the exact one of its own policy, on non-uniform data.

    python benchmarks/fb_measure.py --picture docs/images/fb-measure-error.png

An error is relative, in the data's L² norm of the density, over every state and action, and averaged over random goals.
"""

import argparse
from pathlib import Path

import numpy as np
from fb_grids import collect, grid, reward_score

from sr_agents import FB, evaluation
from sr_agents.plots.canvas import new_figure
from sr_agents.tabular.exact import successor_matrix

EVERY, N_GOALS = 375, 20
CURVES = ("against the exact measure", "against its projection on B", "the least that B's rank allows")


def errors(model, mdp, shares, goals):
    """One for each of `CURVES`."""
    states, root, found = np.arange(len(mdp)), np.sqrt(shares), []
    basis = np.linalg.svd(model.features(states) * root[:, None], full_matrices=False).U
    for goal in goals:
        policy, _ = model.set_task(goal=goal).predict(states, deterministic=True)
        exact = mdp @ successor_matrix(mdp, model.gamma, policy) / root
        learned, projected = model.successor_density(states, states) * root, exact @ basis @ basis.T
        pairs = ((learned, exact), (learned, projected), (projected, exact))
        found.append([np.linalg.norm(estimate - truth) / np.linalg.norm(truth) for estimate, truth in pairs])
    return np.mean(found, 0)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, help="gradient steps; the default budget if left out")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--picture", type=Path, default=Path("fb-measure-error.png"))
    options = parser.parse_args()
    env, rng, rows = grid("FourRooms"), np.random.default_rng(options.seed), []
    data, mdp = collect(env, "seeking", options.seed), env.unwrapped.transition_matrix()
    shares = np.bincount(data.next_observations) / len(data)
    print(f"The commonest state is {shares.max() / shares.min():.0f} times as common as the rarest.")
    goals, model = rng.choice(len(mdp), N_GOALS, replace=False), FB("MlpPolicy", env, seed=options.seed)

    def record(*_):
        if model.num_timesteps == 1 or model.num_timesteps % EVERY == 0:
            rows.append([model.num_timesteps, *errors(model, mdp, shares, goals)])
            terms = {name: round(float(value), 2) for name, value in model._run.metrics.items()}
            print(np.round(rows[-1], 2).tolist(), terms, flush=True)
        return True

    model.learn_offline(data, options.steps, record)
    success = evaluation.success_rate(evaluation.far_grid_goals(model, env, 300, 1000 + options.seed))
    print(f"Far goals: {success:.3f}. Rewards: {reward_score(model, env, rng):.3f}.")
    figure, (ax,) = new_figure(panel_size=(5.5, 3.6), title="The error of FB's successor measure")
    updates, *curves = np.transpose(rows)
    for label, curve in zip(CURVES, curves, strict=True):
        ax.plot(updates, curve, marker=".", label=label)
    ax.set(xlabel="updates", ylabel="relative error", ylim=(0, 1.3))
    ax.legend(loc="lower left")
    figure.savefig(options.picture, dpi=80)


if __name__ == "__main__":
    main()
