"""The graph whose edges the low level steers. An edge exists only where the data went, so none crosses a wall."""

import numpy as np
from scipy import sparse
from scipy.spatial import KDTree

from sr_agents.agents.chain.graph import LandmarkGraph
from sr_agents.agents.chain.settings import ChainSettings
from sr_agents.agents.parts.cells import Cells
from sr_agents.common.arrays import summed
from sr_agents.data.dataset import Dataset
from sr_agents.data.summary.clustering import STATES_PER_CELL, spread
from sr_agents.data.summary.motion import Motion, blocks

_FEWEST_LANDMARKS = 200


def steering_graph(
    data: Dataset, points: np.ndarray, settings: ChainSettings, rng: np.random.Generator
) -> LandmarkGraph:
    """`points` are the slow coordinates of `data.states`. Edges join landmarks that the data stepped between.

    Each nat by which the data is sparser than nearby adds `fringe_cost` times its length to an edge's time.
    """
    horizon, gamma, given = settings.horizon, settings.gamma, settings.given("n_landmarks")
    motion = Motion(data, points)
    rows, path, linked, is_end = motion.rows, motion.path, motion.linked, motion.is_end
    jumps, moves, travels = motion.jumps, motion.moves, motion.travels

    # Landmarks come from states that were moving, so none is a fallen robot. Terminations and jumps get their own.
    is_boundary = is_end | jumps
    most = given or min(settings.max_landmarks, int(travels.sum()) // STATES_PER_CELL)
    chosen = spread(path, np.flatnonzero(travels), given or _FEWEST_LANDMARKS, most, rng)
    landmark, spacing = _nearest(path[chosen], path, travels)
    chosen = motion.with_boundary_cells(chosen, landmark, _FEWEST_LANDMARKS, settings.max_landmarks // 10, rng)
    n, terminal, is_jump = len(chosen), is_end[chosen], jumps[chosen]

    holdable = motion.holdable(landmark, n) | terminal
    reach, flowing = motion.travel(horizon)
    look_ahead = max(reach, spacing)

    # A visit is a run of steps at one landmark. These are the last rows of the visits that have a next.
    leaving = np.flatnonzero(((landmark != np.roll(landmark, -1)) | ~moves) & linked)
    origins, arrivals = landmark[leaving], landmark[leaving + 1]
    n_visits = np.bincount(origins, minlength=n).clip(1)
    # A jump or a termination is chance, not choice: every choice at a landmark runs its risk.
    by_chance, by_choice = jumps[leaving] | is_boundary[leaving + 1], moves[leaving]
    pooling = _pooling(path[chosen], is_jump, look_ahead)
    chance = pooling @ summed(origins[by_chance], arrivals[by_chance], 1.0, (n, n))
    chance = sparse.diags_array(1 / (pooling @ n_visits)) @ chance
    risk = chance.sum(axis=1).clip(0, 1)

    source, target = summed(origins[by_choice], arrivals[by_choice], 1.0, (n, n)).nonzero()
    passed = sparse.eye_array(n, format="csr")[source]  # the time on an edge counts as spent at its source
    length = np.linalg.norm(path[chosen[source]] - path[chosen[target]], axis=1).clip(1)
    sparsity = _sparsity(path[chosen], flowing, look_ahead) * ~is_boundary[chosen]
    length *= 1 + settings.fringe_cost * (sparsity[source] + sparsity[target]) / 2
    duration = np.r_[length, np.where(is_boundary[chosen], 1, horizon)]
    source, target = np.r_[source, np.arange(n)], np.r_[target, np.arange(n)]
    discount = gamma**duration
    arriving = summed(np.arange(len(source)), target, (1 - risk[source]) * ~terminal[source], (len(source), n))
    outcomes = sparse.diags_array(discount) @ (arriving + chance[source])
    occupancy = sparse.diags_array((1 - discount) / (1 - gamma)) @ sparse.block_diag([passed, sparse.eye_array(n)])

    observations, centres = data.states[rows[chosen]], path[chosen]
    cells = Cells(observations, centres, terminal, is_jump, holdable, look_ahead=look_ahead, spacing=spacing)
    no_action = (np.full(len(source), -1), np.zeros(len(source)))
    return LandmarkGraph.of(cells, (source, target, *no_action, outcomes.tocsr(), occupancy.tocsr()), gamma)


def _nearest(landmarks: np.ndarray, path: np.ndarray, travels: np.ndarray) -> tuple[np.ndarray, float]:
    """Each state's nearest landmark, and how far apart landmarks usually are."""
    tree, nearest, distances = KDTree(landmarks), np.empty(len(path), np.int32), np.empty(len(path), path.dtype)
    for rows in blocks(len(path)):
        distances[rows], nearest[rows] = tree.query(path.take(rows, 0), workers=-1)
    return nearest, 2 * float(np.median(distances[travels], overwrite_input=True))


def _pooling(landmarks: np.ndarray, is_jump: np.ndarray, radius: float) -> sparse.csr_array:
    """(K, K) whose evidence each landmark uses. Neighbouring jumps share it, or a plan would seek the luckiest."""
    members = np.flatnonzero(is_jump)
    first, second = members[KDTree(landmarks[members]).query_pairs(radius, output_type="ndarray")].T
    own = np.arange(len(landmarks))
    return summed(np.r_[own, first, second], np.r_[own, second, first], 1.0, (len(own), len(own)))


def _sparsity(landmarks: np.ndarray, flowing: np.ndarray, look_ahead: float) -> np.ndarray:
    """The log of how many times thicker the points `flowing` lie at their thickest near each landmark than at it."""
    counts = 1 + KDTree(flowing).query_ball_point(landmarks, look_ahead / 4, return_length=True)
    neighbours = KDTree(landmarks).query_ball_point(landmarks, look_ahead / 2)
    ratios = [counts[near].max() for near in neighbours] / counts
    return (np.log(ratios) - np.sqrt(2 / counts)).clip(0)  # less its standard error, or rare routes would look rough
