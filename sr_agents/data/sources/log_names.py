"""What other programs call a log's arrays. To pass over one in silence would change what the rest means."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np

#: Each of our names, and the others that mean the same. Case and separators do not count.
_MEANINGS = {
    "rewards": r"r|rews?|rewards?",
    "next_observations": r"next(obs|observations?|states?)|(obs|observations?)next|newobs",
    "timeouts": r"(is)?(timeouts?|(timelimit)?truncateds?|truncations?|truncs?)",
    "terminals": r"terminals?",
    # Unlike "terminals", these never stand for a time limit.
    "terminated": r"isterminals?|(is)?terminateds?|terminations?",
    "dones": r"(is)?dones?(float)?|islast",
    "episode_starts": r"episodestarts?|isfirst",
    "episode": r"(episode|traj|trajectory)(s|ids?|index|idx)?",
    "valids": r"valids",
    "masks": r"masks",
}
_TELLING_WORD = re.compile(r"dones?|termin.*|terms?|trunc.*|timeouts?|rew|rews|reward.*|returns?|episodes?|discounts?")
#: These also name other things, such as an end effector, so they count only for whole numbers.
_HINTING_WORD = re.compile(r"(end|start|first|last|mask|valid|reset|limit|out)s?|ended")
#: D4RL keeps its diagnostics under these.
_ASIDE = ("infos/", "metadata/")


def under_our_names(arrays: Mapping[str, Any]) -> dict[str, str]:
    """The key in `arrays` for each of `_MEANINGS` that it has. One that only suggests such a meaning is refused."""
    keys: dict[str, str] = {}
    for key in arrays:
        words = [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", key)]
        name = next((name for name, pattern in _MEANINGS.items() if re.fullmatch(pattern, "".join(words))), None)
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
    is_telling = any(map(_TELLING_WORD.fullmatch, words))
    if not (is_telling or any(map(_HINTING_WORD.fullmatch, words))):
        return False
    values = np.asarray(arrays[key])
    is_column = values.ndim > 0 and values.size == len(values) and values.dtype.kind in "fiub"
    return is_column and (is_telling or not (values % 1).any())
