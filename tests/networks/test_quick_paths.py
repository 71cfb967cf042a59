"""Each quick path gives what the plain one does."""

from copy import deepcopy

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from torch import nn

from sr_agents import FB, SF, ChainSwitch, Dataset, FBPiSwitch
from sr_agents.agents.chain import steering_graph
from sr_agents.agents.chain.settings import ChainSettings
from sr_agents.agents.parts.following import AVOIDED, MEMORY_SIZE, steer
from sr_agents.data.batches import to_tensor
from sr_agents.data.codec import Field, ObservationCodec
from sr_agents.data.summary import motion
from sr_agents.networks.encoders import Whitener
from sr_agents.networks.heads import mlp
from sr_agents.networks.runner import Runner

CPU = torch.device("cpu")
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")  # such as of goals that so little data does not reach


@pytest.mark.parametrize("n", [0, 1, 5, 17, 1500])
@pytest.mark.parametrize(("activation", "layer_norm"), [(nn.ReLU, False), (nn.ReLU, True), (nn.GELU, True)])
def test_the_runner_agrees_with_torch_also_after_training(n, activation, layer_norm):
    torch.manual_seed(0)
    network, run, inputs = mlp(3, [8, 6], 2, activation, layer_norm), Runner(CPU), torch.randn(n, 3)
    run(network, inputs.numpy())
    with torch.no_grad():
        for weight in network.parameters():
            weight += torch.randn_like(weight) / 4
        hidden = torch.cat([network[: 2 + layer_norm](inputs), network[:-1](inputs)], 1)
        np.testing.assert_allclose(run(network, inputs.numpy()), network(inputs), atol=1e-5)
    np.testing.assert_allclose(run(network, inputs.numpy(), hidden=True), hidden, atol=1e-5)


@pytest.mark.parametrize(
    "space",
    [
        spaces.Box(-3, 3, (2,)),
        spaces.Discrete(4, start=2),
        spaces.Dict(a=spaces.MultiDiscrete([2, 3], start=[1, -1]), b=spaces.Box(0, 255, (2, 2, 3), np.uint8)),
    ],
)
def test_whitening_arrays_agrees_with_torch_in_a_copy_that_is_fitted_later(space):
    codec = ObservationCodec(space)
    space.seed(0)
    states = np.concatenate([codec.encode(space.sample())[0] for _ in range(30)])
    original = Whitener(codec)
    original.of_array(states)
    whitener = deepcopy(original)
    whitener.of_array(states)
    whitener.fit(states)
    np.testing.assert_allclose(whitener.of_array(states), whitener(to_tensor(states, CPU)), atol=1e-6)


@pytest.mark.filterwarnings("error")
def test_the_quick_check_for_finite_numbers_passes_and_refuses_what_it_should():
    field = Field(spaces.Box(-np.inf, np.inf, (2,)))
    for dtype in (np.float32, np.float64):
        assert field.encode(np.array([3e38, 1], dtype), "observation")[0][0, 0] == np.float32(3e38)
    for value in (np.nan, -np.inf, 1e39, 1e200):
        with pytest.raises(ValueError, match="NaN or infinity"):
            field.encode(np.array([value, 1]), "observation")


def trained(agent):
    data = Dataset.collect("Pendulum-v1", 600, seed=0)
    settings = {"n_sweeps": 2} if agent is SF else {}
    model = agent("MlpPolicy", "Pendulum-v1", seed=0, policy_kwargs={"net_arch": [16]}, **settings)
    return model.learn_offline(data, 8), data


@pytest.mark.parametrize("agent", [SF, FB, FBPiSwitch, ChainSwitch])
def test_a_batch_with_several_goals_acts_as_its_rows_do_alone(agent):
    model, data = trained(agent)
    states, goals = data.states[:100], data.states[[300, 400, 500]][np.arange(100) % 3]
    batch = {"observation": states, "desired_goal": goals}
    actions, values = model.predict(batch, deterministic=True)[0], model.value(batch)
    for row in (0, 1, 2, 50, 99):
        model.set_task(goal=goals[row])
        np.testing.assert_allclose(actions[row], model.predict(states[row], deterministic=True)[0], atol=1e-3)
        np.testing.assert_allclose(values[row], model.value(states[row]), rtol=1e-3, atol=1e-3)


def test_the_plan_for_desired_goals_follows_a_reused_array_and_more_training():
    model, data = trained(FB)
    observation = {"observation": data.states[0], "desired_goal": data.states[100].copy()}

    def require_fresh_plan():
        action = model.predict(observation, deterministic=True)[0]
        model.set_task(goal=observation["desired_goal"])
        np.testing.assert_array_equal(action, model.predict(data.states[0], deterministic=True)[0])

    require_fresh_plan()
    observation["desired_goal"][:] = data.states[300]
    require_fresh_plan()
    model.learn_offline(data, 4)
    require_fresh_plan()


def test_steering_returns_to_the_line_and_gives_up_a_subgoal_as_worked_on_paper():
    memory, point, landmark, aim = np.zeros((1, MEMORY_SIZE)), *np.float32([[[0, 1]], [[1, 0]], [[4, 1]]])

    def step(subgoal):
        return steer(
            np.zeros((1, 8), np.uint8), point, landmark, aim, np.array([subgoal]), np.zeros(1, bool), memory, 2.0, 0.0
        )

    # Ahead is (4, 0), and the landmark lies 1 to the side. Bytes that sum to 0 give no nudge.
    np.testing.assert_allclose(step(6), [[4, -1]], atol=1e-5)
    for _ in range(19):  # it waits 10 + 5 × 2 steps
        step(6)
    assert not memory[0, AVOIDED:].any()
    step(6)
    for _ in range(21):
        step(2)
    assert memory[0, AVOIDED : AVOIDED + 3].tolist() == [3, 7, 0]


def test_the_graph_does_not_depend_on_the_size_of_its_blocks(monkeypatch):
    data = Dataset.collect(gym.make("CartPole-v1"), 3000, seed=0)

    def tables():
        return steering_graph.steering_graph(
            data, 4 * data.states, ChainSettings(max_landmarks=100), np.random.default_rng(0)
        ).to_tables()

    whole = tables()
    monkeypatch.setattr(motion, "_BLOCK", 97)
    for name, table in tables().items():
        np.testing.assert_allclose(table, whole[name], err_msg=name)
