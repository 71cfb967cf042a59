"""The baselines are sound: each gets the exact answer on a small problem."""

import gymnasium as gym
import numpy as np
import pytest
from plane import TWO_WAYS, Plane, wandering

from sr_agents import Dataset, FBPiSwitch
from sr_agents.agents.environments import SpacesOnly
from sr_agents.bench import ablations
from sr_agents.bench.baselines.her import HER, WithGoalOffset
from sr_agents.bench.baselines.hiql import GCBC, HIQL
from sr_agents.bench.baselines.q_learning import QLearning
from sr_agents.bench.config.sources import seeking
from sr_agents.evaluation import far_grid_goals, success_rate

SMALL = {"policy_kwargs": {"net_arch": [64, 64]}, "batch_size": 128, "seed": 0}


def test_q_learning_finds_the_discounted_distances_through_time_limits():
    env = gym.make("SR/GridWorld-v0", layout="....G", max_episode_steps=3)
    model = QLearning("MlpPolicy", env, gamma=0.9, epsilon=1.0, seed=0).learn(5000)
    assert model.table[:4].max(1) == pytest.approx(0.9 ** np.array([3, 2, 1, 0]))
    assert model.predict(np.arange(4))[0].tolist() == [1] * 4


def test_her_pays_nothing_at_a_goal_and_sees_the_offset_to_it():
    env = gym.make("SR/pointmaze-medium-v0", goal_conditioned=True, max_episode_steps=200)
    model = HER("MultiInputPolicy", env, policy_kwargs={"features_extractor_class": WithGoalOffset}, seed=0).learn(400)
    batch = model.replay_buffer.sample(500)
    offsets = model.actor.features_extractor(batch.next_observations)[:, -2:].sinh()
    assert (batch.rewards[:, 0] == -1.0 * (offsets.norm(dim=1) > 1)).all() and -1 < batch.rewards.mean() < 0


def test_cloning_reaches_far_goals_on_goal_seeking_data():
    env = gym.make("SR/GridWorld-v0", layout="...\n##.\n...", max_episode_steps=6)
    model = GCBC("MlpPolicy", env, **SMALL).learn_offline(Dataset.collect(env, 5000, seeking(env, 0), 0), 400)
    assert success_rate(far_grid_goals(model, env, 10)) == 1


def test_hiql_goes_round_a_wall():
    env = gym.make("SR/GridWorld-v0", layout="....\n###.\n....", obs_type="coords", max_episode_steps=20)
    data = Dataset.collect(env, 5000, seeking(env, 0), 0)
    model = HIQL("MlpPolicy", env, gamma=0.9, n_steps=2, subgoal_steps=2, **SMALL).learn_offline(data, 2500)
    assert success_rate(far_grid_goals(model, env, 10)) == 1


def test_hiqls_value_on_a_ring_is_the_discount_to_the_power_of_the_distance():
    states, steps = np.arange(6), np.arange(600)
    data = Dataset.from_arrays(observations=steps % 6, actions=0 * steps, terminals=steps == 599)
    env = SpacesOnly(gym.spaces.Discrete(6), gym.spaces.Discrete(2))
    model = HIQL("MlpPolicy", env, gamma=0.8, n_steps=1, **SMALL).learn_offline(data, 2000)
    values = np.array([model.set_task(goal=goal).value(states) for goal in states])
    assert values == pytest.approx(0.8 ** ((states[:, None] - states) % 6), abs=0.03)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("name", ["UnevenDraws", "MeanSubgoal", "IdleSubgoals", "NoDetours"])
def test_each_ablation_changes_what_the_agent_does(name):
    def actions(agent):
        model = agent("MlpPolicy", Plane(TWO_WAYS), seed=0, batch_size=64, policy_kwargs={"net_arch": [8]})
        model.learn_offline(data, 250).set_task(
            reward=lambda at: (at[:, 1] > 5) - 9.0 * (np.abs(at - (1, 3)).max(1) < 0.5)
        )
        return model.predict(data.states[::20], deterministic=True)[0]

    data = wandering(Plane(TWO_WAYS), 5000)
    assert not np.array_equal(actions(getattr(ablations, name)), actions(FBPiSwitch))
