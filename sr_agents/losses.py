"""The training losses, as pure functions of tensors."""

import math
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional


def advantage_weighted_loss(log_likelihood: Tensor, advantage: Tensor, temperature: float, cap: float) -> Tensor:
    """`-mean(exp(min(temperature × advantage, cap)) × log_likelihood)`, with no gradient through the weight.

    Both tensors are (n,). Peng et al. 2019.
    """
    assert log_likelihood.shape == advantage.shape and advantage.ndim == 1
    return -((temperature * advantage.detach()).clamp(max=cap).exp() * log_likelihood).mean()


def deterministic_actor_loss(unbounded: Tensor, values: Tensor, taken: Tensor, bc_weight: float) -> Tensor:
    """The deterministic policy gradient (Silver et al. 2014), with behaviour cloning (Fujimoto and Gu 2021).

    `values` (n,) are for the actions `tanh(unbounded)`, and `taken` are the data's. A small penalty keeps the tanh from
    saturating, where it would stop learning.
    """
    assert unbounded.shape == taken.shape and values.shape == taken.shape[:1]
    loss = 1e-3 * unbounded.square().mean() - values.mean()
    return loss + bc_weight * (unbounded.tanh() - taken).square().sum(1).mean() if bc_weight else loss


def soft_actor_loss(
    actions: Tensor, log_chances: Tensor, values: Tensor, temperature: Tensor, taken: Tensor, bc_weight: float
) -> Tensor:
    """`mean(temperature × log π(a) - Q(a))` for sampled `actions` (Haarnoja et al. 2018), with behaviour cloning."""
    assert actions.shape == taken.shape and values.shape == log_chances.shape == taken.shape[:1]
    loss = (temperature * log_chances - values).mean()
    return loss + bc_weight * (actions - taken).square().sum(1).mean() if bc_weight else loss


def squashed_gaussian(outputs: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
    """`tanh(mean + spread × noise)` and its log density (n,). `outputs` are the means, and then the raw spreads."""
    means, raw = outputs.chunk(2, 1)
    assert means.shape == noise.shape
    log_spreads = log_spread_of(raw.tanh())
    actions = means.addcmul(noise, log_spreads.exp()).tanh()
    costs = (1.000001 - actions * actions).log().add(log_spreads).addcmul(noise, noise, value=0.5)
    return actions, -0.5 * math.log(math.tau) * noise.shape[1] - costs.sum(1)


def log_spread_of(squashed: Any) -> Any:
    """From [-1, 1] to [-5, 1], for tensors and arrays."""
    return 3 * squashed - 2


def categorical_td_loss(logits: Tensor, ahead: Tensor, rewards: Tensor, discounts: Tensor, atoms: Tensor) -> Tensor:
    """The cross-entropy of `logits` (n, members, atoms) with the distribution of `reward + discount × return`.

    The return has the logits `ahead` (n, atoms). Each of the evenly spaced `atoms` is moved, and its mass is shared
    between the two around where it lands (Bellemare et al. 2017).
    """
    assert logits.shape[::2] == ahead.shape == (len(rewards), len(atoms)) and rewards.shape == discounts.shape
    last, masses = len(atoms) - 1, ahead.detach().softmax(1)
    landed = torch.addr((rewards - atoms[0])[:, None], discounts, atoms) * (last / (atoms[-1] - atoms[0]))
    landed = landed.clamp(0, last)
    below = landed.long().clamp(0, last - 1)
    upper = masses * (landed - below)
    target = torch.zeros_like(masses).scatter_add_(1, below, masses - upper).scatter_add_(1, below + 1, upper)
    return (target[:, None] * logits.log_softmax(2)).sum() / -len(rewards)


def gaussian_log_likelihood(means: Tensor, values: Tensor) -> Tensor:
    """`-|means - values|² / 2` over the last axis: the log density at unit variance, up to a constant."""
    assert means.shape[-1] == values.shape[-1] and means.ndim == values.ndim
    return -0.5 * (means - values).square().sum(-1)


def td_loss(predicted: Tensor, target: Tensor) -> Tensor:
    """`mean((predicted - target)²)`, with no gradient through `target`."""
    assert predicted.shape == target.shape
    return functional.mse_loss(predicted, target.detach())


def universal_td_losses(predicted: Tensor, target: Tensor, n_rewards: int) -> tuple[Tensor, Tensor, Tensor]:
    """The mean squared TD errors of ψ (Borsa et al. 2019): for rewards, for goals, and for the probes of both.

    Both tensors are (n, 2, tasks): `ψ·w` for each task's own `w`, and for a random one. The rewards come first.
    """
    assert predicted.shape == target.shape and target.shape[1] == 2
    errors = (predicted - target.detach()).square().mean(0)
    return errors[0, :n_rewards].mean(), errors[0, n_rewards:].mean(), errors[1].mean()


def measure_loss(forward: Tensor, target: Tensor, backward: Tensor, arrivals: Tensor, weights: Tensor) -> Tensor:
    """The forward-backward TD loss of Touati and Ollivier 2021, with every row of the batch as a target state.

    `mean_i weights_i [mean_{j≠i} ((F_i - target_i)·B_j)² - 2 arrivals_i F_i·B_i / d]`, whose minimum has `d F·B` as the
    density of the discounted arrivals. No gradient passes through `target_i·B_j`.

    :param forward: (heads, n, d) `F` where each transition starts.
    :param target: (n, d) the target network's `F` where it arrives, discounted, and zero after a termination.
    :param backward: (n, d) `B` where it arrives.
    :param arrivals: (n,) what the arrival counts for: 1, or `1 + γ + ...` for a transition of several steps.
    :param weights: (n,).
    """
    _, n, d = forward.shape
    assert target.shape == backward.shape == (n, d) and arrivals.shape == weights.shape == (n,)
    bootstrap, fixed = target.detach(), backward.detach()
    # Σ_j (F·B_j - target·fixed_j)², expanded, needs d × d matrices only. The third term has no gradient.
    squares = (forward @ (backward.T @ backward) - 2 * bootstrap @ (fixed.T @ backward)) * forward
    all_pairs = (squares + (bootstrap @ (fixed.T @ fixed)) * bootstrap).sum(2)
    own = (forward * backward).sum(2)
    others = (all_pairs - (own - (bootstrap * fixed).sum(1)).square()) / (n - 1)
    return (weights * (others - 2 * arrivals * own / d)).mean()


def sampled_measure_loss(forward: Tensor, target: Tensor, backward: Tensor, hits: Tensor, weights: Tensor) -> Tensor:
    """The paper's TD loss, with one target state `g` for each row: `mean(weights δ²)`.

    `δ = 1[g = s] + γ F̄(s', z)·B(g) - F(s, z)·B(g)`, with no gradient through the first two terms.

    :param forward: (heads, n, d) `F(s, z)`.
    :param target: (n, d) `γ F̄(s', z)`, and zero after a termination.
    :param backward: (n, d) `B(g)`.
    :param hits: (n,) `1[g = s]`, plus `γ 1[g = s']` where `s'` ends the episode.
    :param weights: (n,).
    """
    assert forward.shape[1:] == target.shape == backward.shape and hits.shape == weights.shape == target.shape[:1]
    delta = (hits + (target * backward).sum(1)).detach() - (forward * backward).sum(2)
    return (weights * delta.square()).mean()


def value_loss(values: Tensor, target: Tensor, weights: Tensor) -> Tensor:
    """`mean(weights (values - target)²)` for `values` (heads, n), with no gradient through `target` (n,)."""
    assert values.shape[1:] == target.shape == weights.shape
    return (weights * (values - target.detach()).square()).mean()


def cross_entropy(logits: Tensor, target: Tensor, weights: Tensor) -> Tensor:
    """`-mean_i weights_i Σ_j target_ij log softmax(logits_i)_j`. A row of `target` need not sum to 1."""
    assert logits.shape == target.shape and weights.shape == logits.shape[:1]
    return -(weights * (target.detach() * logits.log_softmax(1)).sum(1)).mean()


def expectile_weights(advantage: Tensor, expectile: float) -> Tensor:
    """`expectile` where `advantage` is 0 or more, and `1 - expectile` elsewhere."""
    return (advantage >= 0) * (2 * expectile - 1) + (1 - expectile)


def smoothness_loss(before: Tensor, after: Tensor) -> Tensor:
    """`mean |B(s') - B(s)|²`, both (n, d). With `orthonormality_loss` it favours the Laplacian's eigenvectors."""
    assert before.shape == after.shape
    return (after - before).square().sum(1).mean()


def orthonormality_loss(backward: Tensor) -> Tensor:
    """`mean_{i≠j} (B_i·B_j)² - 2 mean_i |B_i|²` for `backward` (n, d): an estimate of `|E[B Bᵀ] - I|² - d`."""
    n = len(backward)
    lengths = backward.square().sum(1)
    all_pairs = (backward.T @ backward).square().sum()  # equals Σ_ij (B_i·B_j)²
    return (all_pairs - lengths.square().sum()) / (n * (n - 1)) - 2 * lengths.mean()
