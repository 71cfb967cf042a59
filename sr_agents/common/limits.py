"""Refusing a number that is out of range, or a dense array that would not fit, before any work is done."""

import math
from numbers import Integral, Real
from typing import Any

MAX_DENSE_ENTRIES = 200_000_000  # 1.6 GB of float64


def require_dense_fits(what: str, entries: int) -> None:
    if entries > MAX_DENSE_ENTRIES:
        raise ValueError(f"{what} would have {entries:,} entries, over {MAX_DENSE_ENTRIES:,}. Use a smaller map.")


def whole_number(name: str, value: Any, least: int = 0, most: float = math.inf) -> int:
    """`value` as Python's own int, which Gymnasium's seeds have to be."""
    if not (isinstance(value, Integral) and least <= int(value) <= most):
        allowed = f", {least} or more" if most == math.inf else f" from {least} to {most:,}"
        raise ValueError(f"{name} must be a whole number{allowed}, not {value!r}.")
    return int(value)


def step_count(name: str, value: Any) -> int:
    """A number of steps, which scripts often write as 1e5."""
    if not (isinstance(value, Real) and 1 <= float(value) < math.inf):
        raise ValueError(f"{name} must be a positive number, not {value!r}.")
    return int(float(value))
