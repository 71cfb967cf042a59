"""Operations on arrays that NumPy and SciPy leave a step short of."""

import math

import numpy as np
from scipy import sparse


def row_bytes(states: np.ndarray) -> np.ndarray:
    """Each state as one opaque item, which can be compared, sorted and hashed."""
    flat = np.ascontiguousarray(states).reshape(len(states), math.prod(states.shape[1:]))
    return flat.view(np.dtype((np.void, flat.shape[1] * flat.itemsize)))[:, 0]


def summed(
    rows: np.ndarray, columns: np.ndarray, values: np.ndarray | float, shape: tuple[int, int]
) -> sparse.csr_array:
    """The sparse matrix that adds up `values` at (`rows`, `columns`)."""
    return sparse.csr_array((np.broadcast_to(values, rows.shape).astype(float), (rows, columns)), shape=shape)
