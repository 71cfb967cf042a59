"""Dataset files: ours, OGBench's and D4RL-style arrays."""

import warnings
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from sr_agents.common.files import DATASET, Location, reading_archive
from sr_agents.common.names import require_known
from sr_agents.data.codec import as_stored
from sr_agents.data.episodes import Episodes
from sr_agents.data.sources.log_names import under_our_names

FORMAT_VERSION = 1


#: Files that users bring, and the way in for each.
_OTHER_FORMATS = {
    (".hdf5", ".h5"): "Dataset.from_arrays(**h5py.File(path)) reads D4RL's HDF5 files",
    (".pkl",): "Dataset.from_replay_buffer(load_from_pkl(path)) reads an SB3 buffer that you trust",
}


def write(location: Location, episodes: Episodes) -> None:
    with DATASET.writing(location) as file:
        np.savez(file, format_version=FORMAT_VERSION, **vars(episodes))


def read(location: Location, terminals_mean: str | None = None) -> Episodes:
    source = DATASET.source(location)
    for suffixes, way_in in _OTHER_FORMATS.items():
        if isinstance(source, Path) and source.suffix.lower() in suffixes and not zipfile.is_zipfile(source):
            raise ValueError(f"{source} is not an .npz file; {way_in}.")
    with reading_archive(source, "is empty, cut short or not an .npz file") as archive:
        if "checkpoint.json" in archive.namelist():
            raise ValueError("It is a checkpoint, and not a dataset.")
        if not isinstance(source, Path):
            source.seek(0)
        with np.load(source, allow_pickle=False) as arrays:
            return _read_ours(arrays) if "format_version" in arrays else interpret(arrays, terminals_mean)


def _read_ours(arrays: Mapping[str, np.ndarray]) -> Episodes:
    if (version := int(arrays["format_version"])) > FORMAT_VERSION:
        raise ValueError(f"The file has dataset format {version}, newer than this release reads; upgrade sr-agents.")
    names = ("states", "actions", "rewards", "terminated", "lengths", "origin", "name")
    _require(arrays, names)
    states, actions, rewards, terminated, lengths, origin, name = (arrays[name] for name in names)
    return Episodes(
        states, actions, rewards, terminated, lengths, str(origin), str(name), int(arrays.get("n_offline", 0))
    )


def interpret(arrays: Mapping[str, Any], terminals_mean: str | None) -> Episodes:
    """Episodes from one row per step, as OGBench and D4RL store them."""
    if terminals_mean is not None:
        require_known("meaning of terminals", terminals_mean, ("termination", "timeout"))
    keys = {name: name for name in ("observations", "actions") if name in arrays} | under_our_names(arrays)
    marks_ends = keys.keys() - {"observations", "actions", "rewards", "next_observations"}
    _require(arrays, ("observations", "actions") if marks_ends else ("observations", "actions", "terminals"))
    columns = {name: _column(arrays, key) for name, key in keys.items() if name != "episode"}
    if "episode" in keys:  # ids may be text, or times that float32 would merge
        columns["episode"] = np.unique(arrays[keys["episode"]], return_inverse=True)[1]
    lengths = {keys[name]: len(values) for name, values in columns.items()}
    if len(set(lengths.values())) > 1:
        raise ValueError(f"The arrays differ in length: {lengths}; each needs one row for each step.")
    observations, actions = columns["observations"], columns["actions"]
    _translate_ogbench(columns)
    rewards = _per_step(columns, "rewards").astype(np.float32)
    terminals, timeouts = _ends(columns, keys, terminals_mean)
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


def _column(arrays: Mapping[str, Any], name: str) -> np.ndarray:
    remedy = f"{name!r} must be an array of numbers with a row for each step"
    try:
        values = as_stored(arrays[name])
    except ValueError as error:  # ragged rows, or Python objects in a file
        raise ValueError(f"{remedy} ({error}).") from None
    if values.ndim == 0 or values.dtype.kind not in "fiubV":
        raise ValueError(f"{remedy}.")
    return values


def _translate_ogbench(columns: dict[str, np.ndarray]) -> None:
    """Turn the `valids` and `masks` of OGBench's dicts into time-outs, and into rewards that are paid on arrival."""
    terminals = _flags(columns, "terminals")
    if "valids" in columns:
        is_last = ~_flags(columns, "valids")
        if "next_observations" in columns or (terminals & ~is_last & ~np.roll(is_last, -1)).any():
            raise ValueError("'valids' is not as in OGBench's compact data; mark the ends with 'timeouts' instead.")
        columns["timeouts"], columns["terminals"] = _flags(columns, "timeouts") | is_last, np.zeros_like(is_last)
    if "masks" not in columns:
        return
    masked, rewards = ~_flags(columns, "masks"), _per_step(columns, "rewards")
    ended = terminals | _flags(columns, "timeouts") | _flags(columns, "dones")
    if "valids" not in columns and not (masked & ~ended).any():  # as most libraries have it: 0 on a termination
        columns["terminals"], columns["timeouts"] = masked, ended & ~masked
    elif "rewards" in columns and np.array_equal(masked, rewards >= 0):
        # The data goes on past the goal. A trajectory's last arrival has no reward, so that transition is left out.
        columns.pop("next_observations", None)
        columns["timeouts"] = columns["timeouts"] if "valids" in columns else ended
        columns["rewards"], columns["terminals"] = np.roll(rewards, -1), np.zeros_like(masked)
    else:
        raise ValueError("'masks' marks neither terminations nor OGBench's goals; give 'terminals' instead.")


def _ends(columns: Mapping[str, np.ndarray], keys: Mapping[str, str], meaning: str | None) -> tuple[np.ndarray, ...]:
    """Which rows terminate, and which end their episode otherwise."""
    terminals, cuts = _flags(columns, "terminals"), _flags(columns, "timeouts") | _flags(columns, "dones")
    cuts |= np.roll(_flags(columns, "episode_starts"), -1)
    episode = _per_step(columns, "episode")
    cuts[:-1] |= episode[1:] != episode[:-1]
    if "terminated" in columns:
        if "terminals" in columns and (_flags(columns, "terminated") & ~terminals).any():
            rivals = f"{keys['terminals']!r} and {keys['terminated']!r}"
            raise ValueError(f"Either of {rivals} could be the terminations; leave one of them out.")
        terminals, cuts = _flags(columns, "terminated"), cuts | terminals
    elif "dones" in columns and "terminals" not in columns:
        if "timeouts" not in columns and meaning is None:
            raise ValueError(
                f"{keys['dones']!r} is ambiguous; give terminations as 'terminals', and time limits as 'timeouts'."
            )
        terminals = _flags(columns, "dones") & ~_flags(columns, "timeouts")
    elif meaning is None and not columns.keys() & {"timeouts", "dones"}:
        timed_out = _timed_out(terminals) if "rewards" in columns else terminals
        terminals, cuts = terminals & ~timed_out, cuts | timed_out
    return (np.zeros_like(terminals), cuts | terminals) if meaning == "timeout" else (terminals, cuts)


def _timed_out(terminals: np.ndarray) -> np.ndarray:
    """Which of `terminals` look like a time limit, in a log with rewards and no other flag."""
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
    timed_out = np.zeros_like(terminals)
    # The longest length is the rarest one, unless a time limit has piled episodes up there.
    if n_longest > max(2, 2 * int(np.count_nonzero(lengths == longest - 1))):
        warnings.warn(f"{message} Those are read as time-outs, and the rest as terminations.", stacklevel=5)
        timed_out[terminals] = lengths == longest
    return timed_out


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
