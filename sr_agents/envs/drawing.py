"""Top-down RGB pictures made with NumPy alone, so that they need no GL and no display."""

import numpy as np

FLOOR, WALL = (255, 255, 255), (60, 60, 60)
AGENT, BALL, GOAL = (30, 90, 220), (240, 150, 20), (20, 140, 60)
GAIN, LOSS = (160, 220, 160), (240, 160, 160)
ENTRANCE, EXIT = (130, 60, 170), (210, 180, 230)  # of a teleport
FRAME_SIDE = 320  # pixels, roughly

Marker = tuple[np.ndarray, tuple[int, int, int]]  # a (row, col) position and its colour


def cell_colours(walls: np.ndarray, rewards: np.ndarray | float = 0.0) -> np.ndarray:
    """One pixel a cell, (rows, cols, 3), tinted by the sign of its reward."""
    kinds = np.select([walls, np.greater(rewards, 0), np.less(rewards, 0)], [1, 2, 3], 0)
    return np.array([FLOOR, WALL, GAIN, LOSS], dtype=np.uint8)[kinds]


def draw_frame(walls: np.ndarray, rewards: np.ndarray | float, markers: list[Marker]) -> np.ndarray:
    """The map with a disc for each marker, later ones on top."""
    scale = max(1, FRAME_SIDE // max(walls.shape))
    frame = cell_colours(walls, rewards).repeat(scale, axis=0).repeat(scale, axis=1)
    rows, cols = ((np.arange(side) + 0.5) / scale - 0.5 for side in frame.shape[:2])
    for (row, col), colour in markers:
        frame[np.hypot(rows[:, None] - row, cols - col) <= max(0.25, 0.75 / scale)] = colour
    return frame
