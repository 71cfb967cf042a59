"""Reading a gridworld's map from a shipped name, text, a file or an array."""

import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from sr_agents.common.names import require_known
from sr_agents.envs.definitions import shipped_layouts

Cell = tuple[int, int]
LayoutSource = str | os.PathLike[str] | ArrayLike

MAX_CELLS = 4_000_000
MAX_CHARACTERS = 4 * MAX_CELLS  # room for line ends and padding
BYTE_ORDER_MARK = "\ufeff"
MOVING_AI_SYMBOLS = str.maketrans("GS@OTW", "..####")
NOT_A_SYMBOL = re.compile(r"[^#.SG]")


@dataclass(frozen=True)
class Layout:
    """A map as three boolean arrays, each (rows, cols)."""

    walls: np.ndarray
    starts: np.ndarray
    goals: np.ndarray

    def __post_init__(self) -> None:
        if self.walls.all():
            raise ValueError("The map has no floor cell. Mark floor with '.' in text, or 0 in an array.")


def load_layout(source: LayoutSource) -> Layout:
    """Read a shipped name, a text map, a path, or an array in which 1 is wall and 0 is floor."""
    if isinstance(source, os.PathLike):
        return _read_file(Path(source))
    if not isinstance(source, str):
        return _read_array(source)
    if "\n" in source or not NOT_A_SYMBOL.search(source):
        return parse_map(source)
    shipped = shipped_layouts()
    if source in shipped:
        return _read_file(shipped[source])
    if os.path.isfile(source) or re.search(r"[/\\]|\w\.[a-z]{2,}$", source):
        return _read_file(Path(source))
    if re.fullmatch(r"[\w -]+", source):
        require_known("layout", source, shipped)
    return parse_map(source)


def parse_map(text: str) -> Layout:
    """Parse `#` wall, `.` floor, `S` start and `G` goal. Blank lines and the space around a row are ignored."""
    _require_short(len(text))
    rows = [row for line in text.removeprefix(BYTE_ORDER_MARK).splitlines() if (row := line.strip())]
    if rows and rows[0].lower().startswith("type"):
        rows = _from_moving_ai(rows)
    _require_within_limit(sum(map(len, rows)))
    for number, row in enumerate(rows):
        if unknown := NOT_A_SYMBOL.search(row):
            raise ValueError(
                f"The map has an unknown character {unknown.group()!r} at row {number}, column {unknown.start()}. "
                "Use '#' for wall, '.' for floor, 'S' for start and 'G' for goal."
            )
    _require_rectangle(rows)
    symbols = np.frombuffer("".join(rows).encode(), dtype="S1").reshape(len(rows), -1)
    return Layout(walls=symbols == b"#", starts=symbols == b"S", goals=symbols == b"G")


def _from_moving_ai(lines: list[str]) -> list[str]:
    """The rows of a MovingAI map (Sturtevant 2012), whose `S` is swamp and `G` ground, in our symbols."""
    header, rows = {name: " ".join(rest) for name, *rest in (line.lower().split() for line in lines[:4])}, lines[4:]
    if header.keys() != {"type", "height", "width", "map"}:
        raise ValueError("A MovingAI map starts with four lines: 'type octile', 'height N', 'width N' and 'map'.")
    _require_rectangle(rows)
    if (header["height"], header["width"]) != (str(len(rows)), str(len(rows[0]))):
        raise ValueError(
            f"The header gives {header['height']} rows of {header['width']} cells, but the map has {len(rows)} of "
            f"{len(rows[0])}. Correct the header, or fetch the file again."
        )
    return [row.translate(MOVING_AI_SYMBOLS) for row in rows]


def floor_cell(walls: np.ndarray, cell: Any, what: str) -> Cell:
    """`cell` as two ints, or a `ValueError` that calls it `what` if it is not on the floor."""
    try:
        row, col = cell
        whole = row == int(row) and col == int(col)
    except TypeError, ValueError, OverflowError:
        whole = False
    if not whole:
        raise ValueError(f"The {what} must be a (row, col) pair of whole numbers, not {cell!r}.")
    row, col = int(row), int(col)
    n_rows, n_cols = walls.shape
    if not (0 <= row < n_rows and 0 <= col < n_cols):
        raise ValueError(f"The {what} at row {row}, column {col} is off the {n_rows} x {n_cols} map. Count from 0.")
    if walls[row, col]:
        raise ValueError(f"The {what} at row {row}, column {col} is inside a wall. Choose a floor cell.")
    return row, col


def _read_file(path: Path) -> Layout:
    try:
        with path.expanduser().open(encoding="utf-8") as file:
            return parse_map(file.read(MAX_CHARACTERS + 1))
    except OSError as error:
        raise ValueError(f"Cannot read the map {path}: {error.strerror}. Check the path.") from None
    except UnicodeDecodeError:
        raise ValueError(f"The map {path} is not UTF-8 text. Save it as UTF-8.") from None
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None


def _read_array(source: Any) -> Layout:
    if isinstance(source, list | tuple):
        if all(isinstance(row, str) for row in source):
            return parse_map("\n".join(source))
        if all(hasattr(row, "__len__") for row in source):
            _require_within_limit(sum(map(len, source)))
            _require_rectangle(source)
    array = np.asarray(source)
    if array.ndim != 2 or array.dtype.kind not in "biuf":
        raise ValueError(
            f"A layout is a shipped name, a text map, a path or a 2-D array of 0 and 1, not {type(source).__name__} "
            f"of shape {array.shape} and dtype {array.dtype}."
        )
    _require_within_limit(array.size)
    if len(unknown := np.argwhere((array != 0) & (array != 1))):
        row, col = unknown[0]
        raise ValueError(f"The map holds {array[row, col]} at row {row}, column {col}. Use 1 for wall and 0 for floor.")
    return Layout(walls=array == 1, starts=np.zeros(array.shape, bool), goals=np.zeros(array.shape, bool))


def _require_rectangle(rows: Any) -> None:
    if not rows:
        raise ValueError("The map is empty. Give it at least one floor cell.")
    width = len(rows[0])
    for number, row in enumerate(rows):
        if len(row) != width:
            raise ValueError(
                f"The map is ragged at row {number}, column {min(len(row), width)}: that row has {len(row)} cells "
                f"and row 0 has {width}. Make all rows the same length."
            )


def _require_within_limit(n_cells: int) -> None:
    if n_cells > MAX_CELLS:
        raise ValueError(f"The map has {n_cells:,} cells, over the limit of {MAX_CELLS:,}. Use a smaller one.")


def _require_short(n_characters: int) -> None:
    if n_characters > MAX_CHARACTERS:
        raise ValueError(f"The map's text is too long for the limit of {MAX_CELLS:,} cells. Use a smaller one.")
