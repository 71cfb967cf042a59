"""Three PPO specialists each walk to one corner of a room. When all three pay, a router beats each of them."""

import gymnasium as gym
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy

from sr_agents import Dataset, Router

ROOM = {"layout": "\n".join(["." * 7] * 7), "obs_type": "coords", "max_episode_steps": 15}
CORNERS = [(0, 0), (0, 6), (6, 6)]


def rooms(cells, n_envs):
    return make_vec_env(lambda: gym.make("SR/GridWorld-v0", rewards=dict.fromkeys(cells, 1.0), **ROOM), n_envs, seed=0)


def main():
    settings = {"n_steps": 64, "batch_size": 256, "learning_rate": 3e-3, "gamma": 0.9, "seed": 0}
    specialists = [PPO("MlpPolicy", rooms([cell], 8), **settings).learn(8000) for cell in CORNERS]

    # The router sees only a random walk, with no rewards.
    empty_room = gym.make("SR/GridWorld-v0", **ROOM)
    router = Router("MlpPolicy", empty_room, policies=specialists, gamma=0.9, seed=0)
    router.learn_offline(Dataset.collect(empty_room, 10_000, seed=0), 1500)

    router.set_task(reward=rooms(CORNERS, 1).get_attr("reward_function")[0])
    returns = {}
    for name, model in [*zip((f"PPO for {cell}" for cell in CORNERS), specialists, strict=True), ("router", router)]:
        returns[name], _ = evaluate_policy(model, rooms(CORNERS, 50), 100)
        print(f"{name}: {returns[name]:.1f}")
    return returns


if __name__ == "__main__":
    main()
