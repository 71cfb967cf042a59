"""Dataset files: ours, OGBench's and D4RL-style arrays."""

import warnings
from collections import ChainMap
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from sr_agents.common.files import atomic_write, existing_file, reading_archive, with_default_suffix
from sr_agents.common.names import require_known
from sr_agents.data.codec import as_stored
from sr_agents.data.episodes import Episodes

FORMAT_VERSION = 1
_COLUMNS = ("observations", "actions", "rewards", "next_observations", "terminals", "timeouts")
#: What other programs call these arrays. To pass over one in silence would change what the rest means.
_OTHER_NAMES = {
    "rewards": ("reward", "rew", "rews"),
    "next_observations": ("next_observation", "next_obs", "next_states", "obs_next"),
    "timeouts": ("timeout", "truncated", "truncation", "truncations"),
    "terminals": ("terminal", "terminated", "termination", "terminations"),
}


def write(path: Path, episodes: Episodes) -> None:
    with atomic_write(with_default_suffix(path, ".npz")) as file:
        np.savez(file, format_version=FORMAT_VERSION, **vars(episodes))


def read(path: Path, terminals_mean: str | None = None) -> Episodes:
    path = existing_file(path, ".npz")
    with reading_archive(path, "is empty, cut short or not an .npz file"), np.load(path, allow_pickle=False) as arrays:
        return _read_ours(arrays) if "format_version" in arrays else interpret(arrays, terminals_mean)


def _read_ours(arrays: Mapping[str, np.ndarray]) -> Episodes:
    if (version := int(arrays["format_version"])) > FORMAT_VERSION:
        raise ValueError(f"The file has dataset format {version}, newer than this release reads; upgrade sr-agents.")
    names = ("states", "actions", "rewards", "terminated", "lengths", "origin", "name")
    _require(arrays, names)
    states, actions, rewards, terminated, lengths, origin, name = (arrays[name] for name in names)
    return Episodes(states, actions, rewards, terminated, lengths, str(origin), str(name))


def interpret(arrays: Mapping[str, Any], terminals_mean: str | None) -> Episodes:
    """Episodes from one row per step, as OGBench and D4RL store them."""
    if terminals_mean is not None:
        require_known("meaning of terminals", terminals_mean, ("termination", "timeout"))
    arrays = _under_our_names(arrays)
    _require(arrays, ("observations", "actions") if "timeouts" in arrays else ("observations", "actions", "terminals"))
    columns = {name: _column(arrays, name) for name in _COLUMNS if name in arrays}
    lengths = {name: len(values) for name, values in columns.items()}
    if len(set(lengths.values())) > 1:
        raise ValueError(f"The arrays differ in length: {lengths}; each needs one row for each step.")
    observations, actions = columns["observations"], columns["actions"]
    rewards = _per_step(columns, "rewards").astype(np.float32)
    terminals, timeouts = _flags(columns, "terminals"), _flags(columns, "timeouts")
    if (terminals_mean or _meaning_of_terminals(columns, terminals)) == "timeout":
        terminals, timeouts = np.zeros_like(terminals), terminals | timeouts
    mark = np.asarray(arrays.get("origin"))
    origin = str(mark) if mark.dtype.kind == "U" and mark.ndim == 0 else "file"  # it may be a point on a map instead
    if "next_observations" in columns:
        following = columns["next_observations"]
        if following.shape != observations.shape:
            raise ValueError(f"'next_observations' has shape {following.shape}, 'observations' {observations.shape}.")
        if following.dtype.names != observations.dtype.names:
            raise ValueError("'next_observations' and 'observations' have different keys; give both the same.")
        if following.dtype.kind == "f":
            observations = observations.astype(np.float32, copy=False)  # whole numbers would round the others
        return Episodes.of_transitions(observations, actions, rewards, following, terminals, timeouts, origin)

    ended = terminals | timeouts
    ended[-1:] = True
    # An episode's last row has no successor, so it is no transition. If it terminates, though, its reward and the
    # termination must not be lost, and the observation stands in for its own successor.
    kept = ~ended | terminals
    states = np.repeat(observations, 1 + terminals, axis=0) if terminals.any() else observations
    episode_lengths = np.diff(np.cumsum(kept)[ended], prepend=0)
    return Episodes(states, actions[kept], rewards[kept], terminals[kept], episode_lengths, origin)


def _under_our_names(arrays: Mapping[str, Any]) -> Mapping[str, Any]:
    renamed = {}
    for name, others in _OTHER_NAMES.items():
        found = [other for other in others if other in arrays and name not in arrays]
        if len(found) > 1:
            raise ValueError(f"Either of {found[0]!r} and {found[1]!r} could be {name!r}; give one of them that name.")
        if found:
            renamed[name] = arrays[found[0]]
    arrays = ChainMap(renamed, arrays)  # type: ignore[arg-type]
    if "terminals" not in arrays and ("done" in arrays or "dones" in arrays):
        raise ValueError("A done flag is ambiguous; give terminations as 'terminals', and time limits as 'timeouts'.")
    return arrays


def _column(arrays: Mapping[str, Any], name: str) -> np.ndarray:
    remedy = f"{name!r} must be an array of numbers with a row for each step"
    try:
        values = as_stored(arrays[name])
    except ValueError as error:  # ragged rows, or Python objects in a file
        raise ValueError(f"{remedy} ({error}).") from None
    if values.ndim == 0 or values.dtype.kind not in "fiubV":
        raise ValueError(f"{remedy}.")
    return values


def _meaning_of_terminals(columns: Mapping[str, np.ndarray], terminals: np.ndarray) -> str:
    if "timeouts" in columns:
        return "termination"
    if "rewards" not in columns:
        return "timeout"
    lengths = np.diff(np.flatnonzero(terminals), prepend=-1)
    longest = lengths.max(initial=0)
    n_longest = int(np.count_nonzero(lengths == longest)) if longest > 1 else 0
    message = (
        f"'terminals' is ambiguous: there is no 'timeouts', and {n_longest:,} of {len(lengths):,} episodes end at step "
        f"{longest} and none later, as with a time limit. Add a 'timeouts' array, or pass terminals_mean='timeout' or "
        "'termination'."
    )
    if n_longest == len(lengths) > 1:
        raise ValueError(message)
    # The longest length is the rarest one, unless a time limit has piled episodes up there.
    if n_longest > max(2, 2 * int(np.count_nonzero(lengths == longest - 1))):
        warnings.warn(f"{message} They are read as terminations.", stacklevel=4)
    return "termination"


def _require(arrays: Mapping[str, Any], names: tuple[str, ...]) -> None:
    if missing := [name for name in names if name not in arrays]:
        raise ValueError(f"A dataset needs the arrays {missing}, but there are only {sorted(arrays)}.")


def _per_step(columns: Mapping[str, np.ndarray], name: str) -> np.ndarray:
    n = len(columns["actions"])
    values = columns.get(name, np.zeros(n, np.float32))
    if values.size != n:
        raise ValueError(f"{name!r} has shape {values.shape}; it needs one number for each step.")
    return values.reshape(n)


def _flags(columns: Mapping[str, np.ndarray], name: str) -> np.ndarray:
    values = _per_step(columns, name)
    if ((values != 0) & (values != 1)).any():
        raise ValueError(f"{name!r} must hold only 0 and 1, or booleans.")
    return values.astype(bool)
