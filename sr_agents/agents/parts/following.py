"""One step along a route, while watching for progress. It is compiled, since in NumPy it is some fifty small calls.

`cell_modules.following` is the same step in torch, for rows with no memory.
"""

import numpy as np

from sr_agents.agents.parts.cells import Cells
from sr_agents.common.compiling import kernel
from sr_agents.data.summary.slow_features import MAX_COORDINATES

# A row of memory: steps since the agent last got anywhere, where that was, and 1 + each landmark that it has given up.
_STALLED, _ANCHOR, AVOIDED = 0, 1, 1 + MAX_COORDINATES
MEMORY_SIZE = AVOIDED + 16
DITHER, PHASES = 0.6, np.sqrt([2, 3, 5, 7, 11, 13, 17, 19])


def follow(
    cells: Cells,
    observations: np.ndarray,
    points: np.ndarray,
    located: np.ndarray,
    aims: np.ndarray,
    subgoals: np.ndarray,
    is_final: np.ndarray,
    memory: np.ndarray,
    near_enough: float,
) -> np.ndarray:
    """`steer`, for `observations` that are in the cells `located`."""
    as_bytes = np.frombuffer(observations.tobytes(), np.uint8).reshape(-1, cells.observations[:1].nbytes)
    radius = max(cells.look_ahead / 2, cells.spacing)
    return steer(as_bytes, points, cells.points.take(located, 0), aims, subgoals, is_final, memory, radius, near_enough)


@kernel(boundscheck=True)
def steer(
    observation_bytes: np.ndarray,
    points: np.ndarray,
    landmark_points: np.ndarray,
    aims: np.ndarray,
    subgoals: np.ndarray,
    is_final: np.ndarray,
    memory: np.ndarray,
    radius: float,
    near_enough: float,
) -> np.ndarray:
    """The offset (n, k) to steer along from each of `points`. Every array has a row for each, and `memory` is updated.

    Within `radius` of where it was, the agent has not got anywhere. Within `near_enough` of the plan's end, the
    offset is zero.
    """
    offsets = np.empty_like(points)
    for row in range(len(points)):
        stalled = memory[row, _STALLED]
        _watch(points[row], subgoals[row], is_final[row], memory[row], radius)
        _head_for(aims[row], points[row], landmark_points[row], is_final[row], offsets[row])
        if is_final[row] and _length(offsets[row]) < near_enough:
            offsets[row] = 0
        elif stalled == 0 or stalled > 2 * radius:  # with no memory there is no telling whether it is stuck
            _dither(observation_bytes[row], offsets[row])
    return offsets


@kernel(inline="always")
def _watch(point: np.ndarray, subgoal: int, is_final: bool, memory: np.ndarray, radius: float) -> None:
    """Count the steps spent in one place. After too many, give up the subgoal for this episode."""
    squared_gap = 0.0
    for axis in range(len(point)):
        squared_gap += (point[axis] - memory[_ANCHOR + axis]) ** 2
    moved = squared_gap > radius**2 or memory[_STALLED] == 0
    if moved:
        for axis in range(len(point)):
            memory[_ANCHOR + axis] = point[axis]
    memory[_STALLED] = 1 if moved or is_final else memory[_STALLED] + 1
    if memory[_STALLED] > 10 + 5 * radius:
        for place in range(MEMORY_SIZE - 1, AVOIDED, -1):
            memory[place] = memory[place - 1]
        memory[AVOIDED], memory[_STALLED] = subgoal + 1, 0


@kernel(inline="always")
def _head_for(aim: np.ndarray, point: np.ndarray, landmark: np.ndarray, is_final: bool, offset: np.ndarray) -> None:
    """The data vouches for the way from the landmark, so the agent also steers sideways, back onto that line."""
    along, squared_length = 0.0, 1e-6
    for axis in range(len(point)):
        offset[axis] = aim[axis] - point[axis]
        along += (landmark[axis] - point[axis]) * offset[axis]
        squared_length += offset[axis] ** 2
    if not is_final:
        for axis in range(len(point)):
            offset[axis] += landmark[axis] - point[axis] - along / squared_length * offset[axis]


@kernel(inline="always")
def _dither(observation_bytes: np.ndarray, offset: np.ndarray) -> None:
    """A nudge that frees the agent from a corner. It looks random, but depends on the observation alone."""
    seed, length = observation_bytes.sum(), _length(offset)
    for axis in range(len(offset)):
        offset[axis] += DITHER * length * np.sin(seed * PHASES[axis])


@kernel(inline="always")
def _length(offset: np.ndarray) -> float:
    squared_length = 0.0
    for entry in offset:
        squared_length += entry**2
    return squared_length**0.5
