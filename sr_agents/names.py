"""Refusing a mistyped name with its nearest match."""

from collections.abc import Iterable
from difflib import get_close_matches


def require_known(kind: str, name: object, known: Iterable[str]) -> None:
    """Raise a one-line `ValueError` unless `name` is in `known`. `kind` says what is named, such as "dataset"."""
    names = list(known)
    if name in names:
        return
    nearest = get_close_matches(str(name), names, n=1, cutoff=0.0)
    choices = f" The choices are {', '.join(names)}." if len(names) <= 8 else ""
    raise ValueError(f"Unknown {kind} {name!r}. Did you mean {nearest[0]!r}?{choices}")
