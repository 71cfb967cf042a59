"""Steps a second of our envs beside their peers, all through `gym.make`, resets included.

Run: OMP_NUM_THREADS=1 python benchmarks/env_speed.py
"""

import statistics
import time
from typing import Any

import gymnasium as gym

import sr_agents  # noqa: F401

ROUNDS = 15
ROUND_SECONDS = 0.04
PAIRS: list[tuple[str, dict[str, Any], str]] = [
    ("FourRooms-v0", {}, "FrozenLake-v1"),
    ("FourRooms-v0", {"slip": 0.2}, "FrozenLake-v1"),
    ("FourRooms-v0", {"obs_type": "image"}, "FrozenLake-v1"),
    ("pointmaze-large-v0", {}, "ogbench:pointmaze-large-v0"),
    ("pointmaze-large-v0", {"goal_conditioned": True}, "ogbench:pointmaze-large-v0"),
    ("pointmaze-large-v0", {"task": "regions-1"}, "ogbench:pointmaze-large-v0"),
    ("pointmaze-teleport-v0", {}, "ogbench:pointmaze-teleport-v0"),
    ("antmaze-large-v0", {"goal_conditioned": True}, "ogbench:antmaze-large-v0"),
    ("cube-single-v0", {"goal_conditioned": True}, "ogbench:cube-single-v0"),
    ("MiniGrid-FourRooms-v0", {}, "minigrid:MiniGrid-FourRooms-v0"),
    ("MiniGrid-DoorKey-8x8-v0", {"obs_type": "index"}, "minigrid:MiniGrid-DoorKey-8x8-v0"),
]


def steps_per_second(env: gym.Env, n_steps: int) -> float:
    """By CPU time, on random actions drawn beforehand."""
    actions = [env.action_space.sample() for _ in range(n_steps)]
    start = time.process_time()
    for action in actions:
        _, _, terminated, truncated, _ = env.step(action)
        if terminated or truncated:
            env.reset()
    return n_steps / (time.process_time() - start)


def compare(ours: gym.Env, peer: gym.Env) -> tuple[float, float, float]:
    """The two rates and their ratio: medians over rounds that alternate, so that other load hits both alike."""
    for env in ours, peer:
        env.reset(seed=0)
        env.action_space.seed(0)
    n_steps = max(20, int(ROUND_SECONDS * steps_per_second(peer, 50)))
    rounds = [(steps_per_second(ours, n_steps), steps_per_second(peer, n_steps)) for _ in range(ROUNDS)]
    our_rates, peer_rates = zip(*rounds, strict=True)
    return statistics.median(our_rates), statistics.median(peer_rates), statistics.median(a / b for a, b in rounds)


def main() -> None:
    print("| Env | Steps a second | Peer | Its steps a second | Ratio |\n|---|---|---|---|---|")
    for name, kwargs, peer in PAIRS:
        our_rate, peer_rate, ratio = compare(gym.make(f"SR/{name}", **kwargs), gym.make(peer))
        label = " ".join([f"`SR/{name}`", *(f"`{key}={value!r}`" for key, value in kwargs.items())])
        print(f"| {label} | {our_rate:,.0f} | `{peer.rpartition(':')[2]}` | {peer_rate:,.0f} | {ratio:.2f} |")


if __name__ == "__main__":
    main()
