"""Spreading centres over the ground that the data covers."""

import warnings

import numpy as np
from scipy.spatial import KDTree
from threadpoolctl import threadpool_limits

#: The side, in steps, of the patch that one cell should stand for.
_PATCH = 4.0
STATES_PER_CELL = 20


def spread(
    points: np.ndarray, pool: np.ndarray, fewest: int, most: int, rng: np.random.Generator, rounds: int = 2
) -> np.ndarray:
    """About one member of `pool` for each patch that it covers, by k-means."""
    from sklearn.cluster import KMeans, kmeans_plusplus
    from sklearn.exceptions import ConvergenceWarning

    if not len(pool):
        return pool
    pool = rng.choice(pool, min(len(pool), max(40_000, most)), replace=False)
    n_patches = len(np.unique(np.floor(points[pool] / _PATCH), axis=0))
    n = max(min(max(n_patches, fewest), len(pool), most), 1)
    candidates = points[pool].astype(float)
    centres = kmeans_plusplus(candidates, n, n_local_trials=2, random_state=0)[0]
    # Seeding favours the outskirts, along walls. Lloyd's steps draw the centres in. Threads would sum in any order.
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning), threadpool_limits(1, "openmp"):
        centres = KMeans(n, init=centres, max_iter=rounds, tol=0).fit(candidates).cluster_centers_
    return pool[np.unique(KDTree(candidates).query(centres)[1])]
