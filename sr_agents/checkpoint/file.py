"""Checkpoint files: an atomically written zip of versioned JSON and safetensors. Reading one runs no code from it."""

import json
import zipfile
from collections.abc import Mapping
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy
import torch
from gymnasium import spaces

from sr_agents.checkpoint.upgrades import FORMAT_VERSION, UPGRADES
from sr_agents.common.files import CHECKPOINT, Location, reading_archive
from sr_agents.data.codec import as_stored

_CONTENTS, _ARRAYS = "checkpoint.json", "arrays.safetensors"


def write(location: Location, contents: Mapping[str, Any]) -> None:
    """Save nested dicts, lists and tuples of JSON values, arrays, tensors and spaces."""
    arrays: dict[int, tuple[str, Any]] = {}
    text = json.dumps({"format_version": FORMAT_VERSION, "contents": _pack(contents, "", arrays)}, indent=1)
    as_numpy = {
        name: np.asarray(array.detach().cpu() if isinstance(array, torch.Tensor) else array, order="C")
        for name, array in arrays.values()
    }
    with CHECKPOINT.writing(location) as file, zipfile.ZipFile(file, "w") as archive:
        archive.writestr(_CONTENTS, text)
        archive.writestr(_ARRAYS, safetensors.numpy.save(as_numpy))


def read(location: Location) -> dict[str, Any]:
    with reading_archive(
        CHECKPOINT.source(location), "is cut short, damaged or not an sr-agents checkpoint"
    ) as archive:
        header = json.loads(archive.read(_CONTENTS))
        if (version := header["format_version"]) > FORMAT_VERSION:
            raise ValueError(f"It has format {version}, newer than this release reads; upgrade sr-agents.")
        try:
            contents = _unpack(header["contents"], safetensors.numpy.load(archive.read(_ARRAYS)))
        except safetensors.SafetensorError as error:
            raise zipfile.BadZipFile(error) from None
        for earlier in range(version, FORMAT_VERSION):
            UPGRADES[earlier](contents)
        return contents


def _pack(value: Any, name: str, arrays: dict[int, tuple[str, Any]]) -> Any:
    """`value` as JSON. Anything that JSON lacks becomes `{"$kind": ...}`, and arrays go to `arrays`, each once."""
    if isinstance(value, np.ndarray) and value.dtype.names:
        return {"$fields": _pack({key: value[key] for key in value.dtype.names}, name, arrays)}
    if isinstance(value, np.ndarray | torch.Tensor):
        stored, _ = arrays.setdefault(id(value), (name, value))
        return {"$tensor" if isinstance(value, torch.Tensor) else "$array": stored}
    if isinstance(value, spaces.Space):
        return {"$space": _pack(_describe_space(value), name, arrays)}
    if isinstance(value, Mapping):
        packed = {key: _pack(item, f"{name}/{key}", arrays) for key, item in value.items()}
        is_plain = all(isinstance(key, str) and not key.startswith("$") for key in packed)
        return packed if is_plain else {"$items": list(packed.items())}
    if isinstance(value, list | tuple):
        items = [_pack(item, f"{name}/{index}", arrays) for index, item in enumerate(value)]
        return items if isinstance(value, list) else {"$tuple": items}
    return value.item() if isinstance(value, np.generic) else value


def _unpack(value: Any, arrays: dict[str, np.ndarray]) -> Any:
    match value:
        case {"$array": name}:
            return arrays[name]
        case {"$tensor": name}:
            return torch.tensor(arrays[name])
        case {"$fields": fields}:
            return as_stored(_unpack(fields, arrays))
        case {"$space": description}:
            return _build_space(**_unpack(description, arrays))
        case {"$items": items}:
            return {key: _unpack(item, arrays) for key, item in items}
        case {"$tuple": items}:
            return tuple(_unpack(items, arrays))
        case dict():
            return {key: _unpack(item, arrays) for key, item in value.items()}
        case list():
            return [_unpack(item, arrays) for item in value]
    return value


_SPACE_ARGUMENTS = {
    "Box": ("low", "high", "dtype"),
    "Discrete": ("n", "start", "dtype"),
    "MultiDiscrete": ("nvec", "start", "dtype"),
    "MultiBinary": ("n",),
    "Dict": ("spaces",),
    "Tuple": ("spaces",),
}


def _describe_space(space: spaces.Space) -> dict[str, Any]:
    kind = next(kind for kind in _SPACE_ARGUMENTS if isinstance(space, getattr(spaces, kind)))
    arguments = {name: getattr(space, name) for name in _SPACE_ARGUMENTS[kind]}
    return {"kind": kind} | {name: str(value) if name == "dtype" else value for name, value in arguments.items()}


def _build_space(kind: str, **arguments: Any) -> spaces.Space:
    return getattr(spaces, kind)(**{name: arguments[name] for name in _SPACE_ARGUMENTS[kind] if name in arguments})
