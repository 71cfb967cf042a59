"""An open room whose every move is known, and whose arrays can be as awkward as a user's."""

import gymnasium as gym
import numpy as np

CORNER = np.float32([3.5, 0.5])


def nothing(place):
    return 0


class Room(gym.Env):
    """A point in a 4 by 4 room, seen through `view` and paid by `pay`. It moves by a quarter of its action."""

    action_space = gym.spaces.Box(-1, 1, (2,))

    def __init__(self, view=np.copy, pay=nothing, ends=nothing, spoils_action=False):
        self.view, self.pay, self.ends, self.spoils_action = view, pay, ends, spoils_action
        self.observation_space = _space_of(view(CORNER))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place, self.age = self.np_random.uniform(0, 4, 2).astype(np.float32), 0
        return self.view(self.place), {}

    def step(self, action):
        self.place, self.age = moved(self.place, action), self.age + 1
        if self.spoils_action:
            action[:] = 0
        return self.view(self.place), float(self.pay(self.place)), bool(self.ends(self.place)), self.age == 40, {}


def moved(places, actions):
    return np.clip(places + actions / 4, 0, 4)


def goal_view(place):
    return {"observation": place, "achieved_goal": place, "desired_goal": CORNER}


def last_place(model, room, seed=0):
    observation, state = room.reset(seed=seed)[0], None
    for _ in range(39):
        action, state = model.predict(observation, state, deterministic=True)
        observation = room.step(action)[0]
    return room.place


def _space_of(seen):
    if isinstance(seen, dict):
        return gym.spaces.Dict({key: _space_of(part) for key, part in seen.items()})
    return gym.spaces.Box(-np.inf, np.inf, seen.shape)
