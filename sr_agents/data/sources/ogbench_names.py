"""The names of OGBench's state-based datasets, and the env that each was gathered in."""

from itertools import product

from sr_agents.common.names import require_known


def _names(family: str, sizes: str, kinds: str) -> tuple[str, ...]:
    return tuple(f"{family}-{size}-{kind}-v0" for size, kind in product(sizes.split(), kinds.split()))


GENERATED_NAMES = (
    *_names("pointmaze", "medium large giant teleport", "navigate stitch"),
    *_names("antmaze", "medium large giant teleport", "navigate stitch"),
)
OFFICIAL_NAMES = (
    *GENERATED_NAMES,
    *_names("antmaze", "medium large teleport", "explore"),
    *_names("humanoidmaze", "medium large giant", "navigate stitch"),
    *_names("antsoccer", "arena medium", "navigate stitch"),
    *_names("cube", "single double triple quadruple", "play noisy"),
    *_names("puzzle", "3x3 4x4 4x5 4x6", "play noisy"),
    "scene-play-v0",
    "scene-noisy-v0",
)


def require_official(name: str) -> None:
    """Refuse a name that is not one of OGBench's state-based datasets."""
    require_known("dataset", name, OFFICIAL_NAMES)


def require_generated(name: str) -> None:
    """Refuse a name that cannot be generated."""
    if name in OFFICIAL_NAMES and name not in GENERATED_NAMES:
        raise ValueError(
            f"{name!r} cannot be generated: only pointmaze and antmaze, navigate and stitch, can. "
            "Download it with Dataset.from_ogbench."
        )
    require_known("dataset", name, GENERATED_NAMES)


def ogbench_env_id_of(name: str) -> str:
    """OGBench's own id for the dataset's env: "pointmaze-giant-navigate-v0" gives "pointmaze-giant-v0"."""
    require_official(name)
    env, _kind, version = name.rsplit("-", 2)
    return f"{env}-{version}"


def env_id_of(name: str) -> str:
    """The id of the dataset's env: "pointmaze-giant-navigate-v0" gives "SR/pointmaze-giant-v0"."""
    return f"SR/{ogbench_env_id_of(name)}"
