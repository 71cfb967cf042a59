"""What other programs call a log's arrays. To pass over one in silence would change what the rest means."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np

#: Each of our names, and the others that mean the same. Case and separators do not count.
_MEANINGS = {
    "rewards": r"rt?|rews?|rwds?|rewards?",
    "next_observations": r"next(obs|observations?|states?)|(obs|observations?)next|newobs",
    "timeouts": r"(is|infos)?(timeouts?|timedout|(timelimit)?truncateds?|truncations?|truncs?)",
    "terminals": r"terminals?",
    # Unlike "terminals", these never stand for a time limit.
    "terminated": r"isterminals?|(is)?terminateds?|terminations?",
    "dones": r"d|(is)?dones?(float)?",
    "episode_starts": r"episodestarts?",
    "episode": r"(ep|episode|traj|trajectory|rollout)(ids?|index|idx)|episodes?|traj|trajectory",
    "valids": r"valids",
    "masks": r"masks",
}
_TELLING_WORD = re.compile(r"(no[nt]?)?(dones?|termin.*)|terms?|trunc.*|timeouts?|timelimits?|episodes?|discounts?")
_REWARD_WORD = re.compile(r"rews?|rwds?|reward.*|returns?")
#: These also name other things, such as an end effector, so they count only for whole numbers.
_HINTING_WORD = re.compile(
    r"(end|start|first|last|final|mask|valid|reset|limit|out|over|continue|length|len|rollout|traj)s?|ended|finished"
)
#: D4RL keeps its diagnostics under these.
_ASIDE = ("infos/", "metadata/")


def under_our_names(arrays: Mapping[str, Any]) -> dict[str, str]:
    """The key in `arrays` for each of `_MEANINGS` that it has. One that only suggests such a meaning is refused."""
    keys: dict[str, str] = {}
    for key in arrays:
        words = [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", key)]
        name = next((name for name, pattern in _MEANINGS.items() if re.fullmatch(pattern, "".join(words))), None)
        if name in ("episode", "masks") and not _is_column(np.asarray(arrays[key])):
            continue  # a count of episodes, or the actions that are allowed
        if name is None:
            if not key.startswith(_ASIDE) and _suggests_ends_or_rewards(words, arrays, key):
                raise ValueError(
                    f"The array {key!r} may mark ends or rewards, but its meaning is not known; "
                    "leave it out, or name it 'rewards', 'terminals' or 'timeouts'."
                )
        elif keys.setdefault(name, key) != key and not np.array_equal(arrays[keys[name]], arrays[key]):
            raise ValueError(f"Either of {keys[name]!r} and {key!r} could be {name!r}; leave one of them out.")
    return keys


def _suggests_ends_or_rewards(words: list[str], arrays: Mapping[str, Any], key: str) -> bool:
    patterns = (_REWARD_WORD, _TELLING_WORD, _HINTING_WORD)
    names_rewards, is_telling, hints = (any(map(pattern.fullmatch, words)) for pattern in patterns)
    if not (names_rewards or is_telling or hints) or (values := np.asarray(arrays[key])).dtype.kind not in "fiub":
        return False
    return values.ndim > 0 if names_rewards else _is_column(values) and (is_telling or not (values % 1).any())


def _is_column(values: np.ndarray) -> bool:
    return values.ndim > 0 and values.size == len(values)
