"""Spreading centres over the ground that the data covers."""

import numpy as np
from scipy.spatial import KDTree

from sr_agents.common.arrays import summed

#: The side, in steps, of the patch that one cell should stand for.
_PATCH = 4.0
STATES_PER_CELL = 20


def spread(
    points: np.ndarray, pool: np.ndarray, fewest: int, most: int, rng: np.random.Generator, rounds: int = 2
) -> np.ndarray:
    """About one member of `pool` for each patch that it covers, by k-means."""
    from sklearn.cluster import kmeans_plusplus

    if not len(pool):
        return pool
    pool = rng.choice(pool, min(len(pool), max(40_000, most)), replace=False)
    n_patches = len(np.unique(np.floor(points[pool] / _PATCH), axis=0))
    n = max(min(max(n_patches, fewest), len(pool), most), 1)
    candidates = points[pool].astype(float)
    centres = kmeans_plusplus(candidates, n, n_local_trials=2, random_state=0)[0]
    # Seeding favours the fringes, along walls. Lloyd's steps draw the centres in.
    for _ in range(rounds):
        members = summed(KDTree(centres).query(candidates)[1], np.arange(len(pool)), 1.0, (len(centres), len(pool)))
        sizes = members.sum(axis=1)
        centres = (members @ candidates)[sizes > 0] / sizes[sizes > 0, None]
    return pool[np.unique(KDTree(candidates).query(centres)[1])]
