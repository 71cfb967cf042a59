"""Each batched loss, and its gradient, against a plain loop over the batch."""

import math

import pytest
import torch

from sr_agents import losses

HEADS, N, D = 2, 7, 3
ROWS = range(N)


@pytest.fixture
def draw():
    generator = torch.Generator().manual_seed(0)
    return lambda *shape: torch.randn(shape, generator=generator).requires_grad_()


def assert_same(batched, looped, *inputs):
    torch.testing.assert_close(batched, looped, rtol=1e-5, atol=1e-5)
    gradients = (torch.autograd.grad(loss, inputs, materialize_grads=True) for loss in (batched, looped))
    torch.testing.assert_close(*gradients, rtol=1e-5, atol=1e-5)


def test_measure_loss(draw):
    forward, target, backward = draw(HEADS, N, D), draw(N, D), draw(N, D)
    arrivals, weights = draw(2, N).detach().abs()
    total = 0
    for head in forward:
        for i in ROWS:
            for j in ROWS:
                if j != i:
                    total += weights[i] * (head[i] @ backward[j] - (target[i] @ backward[j]).detach()) ** 2 / (N - 1)
            total -= weights[i] * 2 * arrivals[i] * (head[i] @ backward[i]) / D
    batched = losses.measure_loss(forward, target, backward, arrivals, weights)
    assert_same(batched, total / (HEADS * N), forward, target, backward)


def test_sampled_measure_loss(draw):
    forward, target, backward = draw(HEADS, N, D), draw(N, D), draw(N, D)
    hits, weights = torch.tensor([1.0, 0, 0, 1, 0, 0.9, 0]), draw(N).detach().abs()
    total = sum(
        weights[i] * (hits[i] + (target[i] @ backward[i]).detach() - head[i] @ backward[i]) ** 2
        for head in forward
        for i in ROWS
    )
    batched = losses.sampled_measure_loss(forward, target, backward, hits, weights)
    assert_same(batched, total / (HEADS * N), forward, target, backward)


def test_value_loss(draw):
    values, target, weights = draw(HEADS, N), draw(N), draw(N).detach().abs()
    total = sum(weights[i] * (head[i] - target[i].detach()) ** 2 for head in values for i in ROWS)
    assert_same(losses.value_loss(values, target, weights), total / (HEADS * N), values, target)


def test_orthonormality_loss(draw):
    backward = draw(N, D)
    off_diagonal = sum((backward[i] @ backward[j]) ** 2 for i in ROWS for j in ROWS if i != j) / (N * (N - 1))
    looped = off_diagonal - 2 * sum(row @ row for row in backward) / N
    assert_same(losses.orthonormality_loss(backward), looped, backward)


def test_smoothness_loss(draw):
    before, after = draw(N, D), draw(N, D)
    looped = sum((after[i, k] - before[i, k]) ** 2 for i in ROWS for k in range(D)) / N
    assert_same(losses.smoothness_loss(before, after), looped, before, after)


def test_advantage_weighted_loss(draw):
    log_likelihood, advantage = draw(N), draw(N)
    assert (3 * advantage).max() > 1  # the cap takes part
    looped = -sum(math.exp(min(3 * advantage[i].item(), 1)) * log_likelihood[i] for i in ROWS) / N
    assert_same(losses.advantage_weighted_loss(log_likelihood, advantage, 3, 1), looped, log_likelihood, advantage)


def test_expectile_weights_favour_a_tie():
    weights = losses.expectile_weights(torch.tensor([-2.0, 0.0, 0.1]), 0.7)
    assert weights.tolist() == pytest.approx([0.3, 0.7, 0.7])


@pytest.mark.parametrize("bc_weight", [0, 0.7])
def test_deterministic_actor_loss(draw, bc_weight):
    unbounded, values, taken = draw(N, D), draw(N), draw(N, D).detach()
    total = sum(
        1e-3 * unbounded[i] @ unbounded[i] / D - values[i] + bc_weight * torch.dist(unbounded[i].tanh(), taken[i]) ** 2
        for i in ROWS
    )
    assert_same(losses.deterministic_actor_loss(unbounded, values, taken, bc_weight), total / N, unbounded, values)


def test_gaussian_log_likelihood(draw):
    means, values = draw(N, D), draw(N, D)
    exact = torch.distributions.Normal(means, 1).log_prob(values).sum() + N * D * math.log(2 * math.pi) / 2
    assert_same(losses.gaussian_log_likelihood(means, values).sum(), exact, means, values)


def test_td_losses(draw):
    predicted, target = draw(N, 2, 3), draw(N, 2, 3)

    def mean_square(*places):
        return sum((predicted[i, *at] - target[i, *at].item()) ** 2 for i in ROWS for at in places) / N / len(places)

    expected = [mean_square((0, 0)), mean_square((0, 1), (0, 2)), mean_square((1, 0), (1, 1), (1, 2))]
    for part in range(3):
        assert_same(losses.universal_td_losses(predicted, target, 1)[part], expected[part], predicted, target)
    assert_same(losses.td_loss(predicted[:, 0, 0], target[:, 0, 0]), mean_square((0, 0)), predicted, target)


def test_a_squashed_gaussian_has_the_density_that_torch_gives_it(draw):
    outputs, noise = draw(N, 2 * D) / 3, draw(N, D).detach() / 2
    actions, log_chances = losses.squashed_gaussian(outputs, noise)
    normal = torch.distributions.Normal(outputs[:, :D], (3 * outputs[:, D:].tanh() - 2).exp())
    squashed = torch.distributions.TransformedDistribution(normal, [torch.distributions.TanhTransform()])
    torch.testing.assert_close(actions, (normal.mean + normal.stddev * noise).tanh())
    torch.testing.assert_close(log_chances, squashed.log_prob(actions).sum(1), atol=1e-3, rtol=0)


def test_soft_actor_loss(draw):
    actions, log_chances, values, taken = draw(N, D), draw(N), draw(N), draw(N, D).detach()
    total = sum(0.2 * log_chances[i] - values[i] + 0.5 * ((actions[i] - taken[i]) ** 2).sum() for i in ROWS)
    batched = losses.soft_actor_loss(actions, log_chances, values, torch.tensor(0.2), taken, 0.5)
    assert_same(batched, total / N, actions, log_chances, values)


def test_categorical_td_loss(draw):
    atoms, logits, ahead = torch.linspace(-2, 4, 4), draw(N, HEADS, 4), draw(N, 4)
    rewards, discounts = 3 * draw(N).detach(), torch.tensor([0.9] * (N - 1) + [0])
    total = 0
    for i in ROWS:
        for atom, mass in zip(atoms, ahead[i].detach().softmax(0), strict=True):
            shares = (1 - ((rewards[i] + discounts[i] * atom).clamp(-2, 4) - atoms).abs() / 2).clamp(min=0)
            total = total - mass * (shares * logits[i].log_softmax(1)).sum()
    assert_same(losses.categorical_td_loss(logits, ahead, rewards, discounts, atoms), total / N, logits, ahead)
