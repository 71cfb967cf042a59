"""A top-down GIF of an episode. It needs no GL."""

from pathlib import Path

import gymnasium as gym
import numpy as np
from PIL import Image

from sr_agents.common.files import atomic_write
from sr_agents.envs.drawing import AGENT, GOAL, draw_frame
from sr_agents.evaluation import Episode
from sr_agents.plots.paths import top_down

_MOST_FRAMES = 150
_FRAME_MILLISECONDS = 80


def save_gif(path: Path, env: gym.Env, episode: Episode) -> None:
    view = top_down(env)
    positions = view.positions_of(np.array(episode.observations))
    shown = np.linspace(0, len(positions) - 1, min(len(positions), _MOST_FRAMES)).astype(int)
    goals = [] if episode.goal is None else [(view.positions_of(np.array([episode.goal]))[0], GOAL)]
    region = getattr(view, "region_task", None)
    rewards = region.reward_map(view.walls.shape) if region else 0.0
    first, *rest = (Image.fromarray(draw_frame(view.walls, rewards, [*goals, (at, AGENT)])) for at in positions[shown])
    with atomic_write(path) as file:
        first.save(file, "GIF", save_all=True, append_images=rest, duration=_FRAME_MILLISECONDS, loop=0)
