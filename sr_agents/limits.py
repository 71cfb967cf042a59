"""Refusing a dense array that would not fit, before it is allocated."""

MAX_DENSE_ENTRIES = 200_000_000  # 1.6 GB of float64


def require_dense_fits(what: str, entries: int) -> None:
    if entries > MAX_DENSE_ENTRIES:
        raise ValueError(f"{what} would have {entries:,} entries, over {MAX_DENSE_ENTRIES:,}. Use a smaller map.")
