"""Env steps, beside FrozenLake's and those of the envs that ours wrap."""

from itertools import cycle
from typing import Any

import gymnasium as gym

from sr_agents.bench.config.lookup import needs_ogbench
from sr_agents.bench.speed.inputs import pillared_room
from sr_agents.bench.speed.timing import Call, Rows, in_turn

_STEPS_PER_CALL, _N_ACTIONS = 20, 5000
#: Our env, how its row is labelled beyond the id, its arguments, and its peer.
PAIRS: list[tuple[str, str, dict[str, Any], str]] = [
    ("FourRooms-v0", "", {}, "FrozenLake-v1"),
    ("FourRooms-v0", "slippery", {"slip": 0.2}, "FrozenLake-v1"),
    ("FourRooms-v0", "images", {"obs_type": "image"}, "FrozenLake-v1"),
    ("GridWorld-v0", "200 × 200", {"layout": pillared_room(200)}, "FrozenLake-v1"),
    ("pointmaze-large-v0", "", {}, "ogbench:pointmaze-large-v0"),
    ("pointmaze-large-v0", "goal-conditioned", {"goal_conditioned": True}, "ogbench:pointmaze-large-v0"),
    ("pointmaze-large-v0", "regions", {"task": "regions-1"}, "ogbench:pointmaze-large-v0"),
    ("pointmaze-teleport-v0", "", {}, "ogbench:pointmaze-teleport-v0"),
    ("antmaze-large-v0", "goal-conditioned", {"goal_conditioned": True}, "ogbench:antmaze-large-v0"),
    ("cube-single-v0", "goal-conditioned", {"goal_conditioned": True}, "ogbench:cube-single-v0"),
    ("MiniGrid-FourRooms-v0", "", {}, "minigrid:MiniGrid-FourRooms-v0"),
    ("MiniGrid-DoorKey-8x8-v0", "indices", {"obs_type": "index"}, "minigrid:MiniGrid-DoorKey-8x8-v0"),
]


@needs_ogbench
def steps(seed: int) -> Rows:
    rows = {}
    for name, variant, arguments, peer_id in PAIRS:
        with gym.make(f"SR/{name}", **arguments) as env, gym.make(peer_id) as peer:
            ours, theirs = in_turn(*(random_steps(each, _STEPS_PER_CALL, seed) for each in (env, peer)), rounds=15)
        label = f"SR/{name}{variant and ', '}{variant} (peer: {peer_id.rpartition(':')[2]})"
        rates = {"Steps a second": _STEPS_PER_CALL / ours, "Peer's steps a second": _STEPS_PER_CALL / theirs}
        rows[label] = rates | {"Time ÷ peer's": ours / theirs}
    return rows


def random_steps(env: gym.Env, n_steps: int, seed: int) -> Call:
    """Each call takes `n_steps` more, resets included, on actions that are drawn beforehand."""
    env.reset(seed=seed)
    space = env.action_space
    space.seed(seed)
    actions = cycle([space.sample() for _ in range(_N_ACTIONS)])

    def walk() -> None:
        for _ in range(n_steps):
            _, _, terminated, truncated, _ = env.step(next(actions))
            if terminated or truncated:
                env.reset()

    return walk
