"""Compiling small loops with Numba."""

from collections.abc import Callable
from typing import Any

from numba import njit


def kernel(**options: Any) -> Callable[[Callable[..., Any]], Any]:
    """`njit`, with a cache on disk where one can be written."""

    def compiled(function: Callable[..., Any]) -> Any:
        try:
            return njit(function, cache=True, **options)
        except RuntimeError:  # both the package and the home folder are read-only, as in many containers
            return njit(function, **options)

    return compiled
