"""`Dataset.from_columns`: logs in a table, with a row for each step."""

import re
import warnings
from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from numbers import Number
from typing import Any

import numpy as np

from sr_agents.common.names import require_known
from sr_agents.data.episodes import Episodes
from sr_agents.data.sources import npz

#: The name of one column, or several.
Names = Hashable | Iterable[Hashable]

#: How a missing cell prints, whichever library it is from.
_MISSING = frozenset({"", "None", "nan", "<NA>", "NaT"})
#: A step within this fraction of the usual one is one step. That covers jitter, months, and days of 23 or 25 hours.
_SLACK = 0.5
_EPOCHS = {False: datetime(1970, 1, 1), True: datetime(1970, 1, 1, tzinfo=UTC)}
_MICROSECOND = timedelta(microseconds=1)
_TIME_REMEDY = "give numbers, datetimes or ISO 8601 text, or parse the column with its format"


def column_episodes(
    table: Any, observations: Names, actions: Names, episode: Names, time: Names, rewards: Names, terminated: Names
) -> Episodes:
    several = {"observations": observations, "actions": actions, "episode": episode}
    single = {"time": time, "rewards": rewards, "terminated": terminated}
    columns = {role: [_read(table, name) for name in _listed(names)] for role, names in (several | single).items()}
    if not (columns["observations"] and columns["actions"]):
        raise ValueError("observations and actions each need the name of a column, or a list of names.")
    if crowded := [role for role in single if len(columns[role]) > 1]:
        raise ValueError(f"{crowded[0]} takes the name of one column.")
    lengths = {column.name: len(column.values) for group in columns.values() for column in group}
    if len(set(lengths.values())) > 1:
        raise ValueError(f"The columns differ in length: {lengths}; each needs one row for each step.")
    if not (n := max(lengths.values())):
        raise ValueError("The table has no rows.")

    # One integer column stays a vector too: it fits Discrete and Box envs alike, and `spaces_of` makes it a Box.
    roles = [role for role in ("observations", "actions", "rewards") if columns[role]]
    arrays = {role: np.stack([column.numbers() for column in columns[role]], axis=1) for role in roles}
    arrays["terminals"] = columns["terminated"][0].flags() if columns["terminated"] else np.zeros(n, bool)
    order, cuts = _sequence(columns["episode"], columns["time"][0] if columns["time"] else None, n)
    terminals = arrays["terminals"][order]
    # A row alone in its episode is in no transition, unless it terminates.
    kept = ~(cuts & np.roll(cuts | terminals, 1)) | terminals
    rows = order[kept]
    return npz.interpret({role: values[rows] for role, values in arrays.items()} | {"timeouts": cuts[kept]}, None)


@dataclass(frozen=True)
class _Column:
    """Numbers, NumPy's times, or else the text of each cell in an array of objects."""

    name: Hashable
    values: np.ndarray

    def cell(self, row: int) -> str:
        value = self.values[row]
        return f"{repr(value) if isinstance(value, str) else value} in row {row} (counting from 0)"

    def refuse(self, bad: Any, remedy: str) -> None:
        if np.any(bad):
            raise ValueError(f"Column {self.name!r} has {self.cell(int(np.argmax(bad)))}; {remedy}.")

    def refuse_text(self, parse: Callable[[str], Any], remedy: str) -> None:
        """One stray cell makes a reader leave a whole column as text, so look for that cell."""
        for row, text in enumerate(self.values):
            try:
                parse(text)
            except ValueError:
                self.refuse(np.arange(row + 1) == row, remedy)

    def numbers(self) -> np.ndarray:
        if self.values.dtype == object:
            self.refuse_text(float, "the column holds text, so convert it to numbers")
        self.refuse(self.values.dtype.kind not in "fiub", "the column holds text or times, so convert it to numbers")
        values = self.values.astype(float, copy=False)
        self.refuse(np.abs(values) > np.finfo(np.float32).max, "that is too large for float32, so rescale the column")
        return values

    def flags(self) -> np.ndarray:
        values = self.numbers()
        self.refuse((values != 0) & (values != 1), "give only 0 and 1, or booleans")
        return values == 1

    def ids(self) -> np.ndarray:
        """Values that sort as people count: "day2" comes before "day10"."""
        if self.values.dtype != object:
            return self.values
        ranks = {text: rank for rank, text in enumerate(sorted(set(self.values), key=_natural))}
        return np.fromiter(map(ranks.__getitem__, self.values), np.int64)

    def times(self) -> np.ndarray:
        """Numbers on one clock. Whole ones stay whole, since float64 cannot hold a date in nanoseconds."""
        if self.values.dtype != object:
            return self.values.astype(float if self.values.dtype.kind == "f" else np.int64)
        try:
            moments = list(map(_moment, self.values))
        except ValueError:
            self.refuse_text(float if re.fullmatch(r"[-+.\d]\d*\.?\d*", self.values[0]) else _moment, _TIME_REMEDY)
            self.refuse(True, f"the column holds text, so {_TIME_REMEDY}")
        undated = np.array([text[2:3] == ":" for text in self.values])
        self.refuse(undated != undated[0], "give a date in every row or in none")
        zoned = np.array([moment.tzinfo is not None for moment in moments])
        self.refuse(zoned != zoned[0], "give a UTC offset in every row or in none")
        epoch = _EPOCHS[bool(zoned[0])]
        return np.fromiter(((moment - epoch) // _MICROSECOND for moment in moments), np.int64)


def _listed(names: Names) -> list[Hashable]:
    if names is None:
        return []
    return list(names) if isinstance(names, Iterable) and not isinstance(names, str) else [names]


def _read(table: Any, name: Hashable) -> _Column:
    if not (isinstance(table, Mapping) or (hasattr(table, "shape") and hasattr(table, "columns"))):
        raise ValueError(f"table must be a pandas or polars DataFrame, or a dict of columns, not {type(table)}.")
    known = list(table if isinstance(table, Mapping) else table.columns)
    if name not in known:
        if name is not None and name in getattr(getattr(table, "index", None), "names", ()):
            raise ValueError(f"{name!r} is the table's index; make it a column with reset_index().")
        if known:
            require_known("column", name, map(str, known))
        raise ValueError(f"Unknown column {name!r}. The table has {known}.")
    given = table[name]
    if getattr(getattr(given, "dtype", None), "tz", None):  # in UTC, and without an object for each row
        values = given.to_numpy(given.dtype.base)
    elif hasattr(given, "to_numpy"):
        values = given.to_numpy()
    else:
        values = given if isinstance(given, np.ndarray) else np.array(given, object)
    if values.ndim != 1:
        raise ValueError(f"Column {name!r} has shape {values.shape}; it must occur once, with one value in each row.")
    masked, values = np.ma.getmask(values), np.asarray(values)
    if values.dtype.kind not in "fiubmM":
        values = _typed(values.tolist())
    column, kind = _Column(name, values), values.dtype.kind
    missing = np.fromiter(map(_MISSING.__contains__, values), bool) if kind == "O" else ~np.isfinite(values)
    column.refuse(missing | masked, "fill in or drop the rows with missing or infinite values")
    return column


def _typed(cells: list[Any]) -> np.ndarray:
    types = set(map(type, cells))
    if all(issubclass(kind, Number | np.bool_) for kind in types):
        values = np.array(cells)
        return values.astype(float) if values.dtype == object else values  # decimals
    if all(issubclass(kind, timedelta) for kind in types):
        return np.array(cells, "timedelta64[us]")
    return np.fromiter(map(str.strip, map(str, cells)), object, len(cells))


def _natural(text: str) -> tuple[list[Any], str]:
    return [int(part) if i % 2 else part for i, part in enumerate(re.split(r"(\d+)", text))], text


def _moment(text: str) -> datetime:
    if text[2:3] == ":":  # a time of day
        text = f"1970-01-01T{text}"
    elif len(text) == 7 and text[4] == "-":  # a month
        text = f"{text}-01"
    return datetime.fromisoformat(text)


def _sequence(episode: list[_Column], time: _Column | None, n: int) -> tuple[np.ndarray, np.ndarray]:
    """The rows in the order they happened, and which of them, in that order, have no next row."""
    ids, times = [column.ids() for column in episode], time.times() if time else np.arange(n)
    order = np.lexsort([times, *reversed(ids)])
    joined = np.ones(n - 1, bool)
    for values in ids:
        joined &= values[order[1:]] == values[order[:-1]]
    steps = np.diff(times[order])
    if time and joined.any():
        joined &= ~_gaps(time, order, steps, joined)
    elif (apart := joined & (steps > 1)).any():
        row = int(order[1:][apart].min())
        warnings.warn(
            f"Column {episode[0].name!r} has {episode[0].cell(row)}, after rows of other episodes. "
            "Rows with one id are read as one episode, in the table's order; pass `time` to be sure of that order.",
            stacklevel=4,
        )
    return order, np.append(~joined, True)


def _gaps(time: _Column, order: np.ndarray, steps: np.ndarray, joined: np.ndarray) -> np.ndarray:
    """Which steps within an episode are longer than the usual one."""
    usual = np.quantile(steps[joined], 0.5, method="lower")  # a step that occurs, and in a tie not the gap

    def first(where: np.ndarray) -> str:
        i = np.argmax(where)
        return f"Column {time.name!r} has {time.cell(order[i])} and then {time.cell(order[i + 1])}"

    if (repeated := joined & (steps <= 1e-6 * usual)).any():  # 0.1 + 0.2 repeats 0.3
        raise ValueError(
            f"{first(repeated)}, a repeated time. Drop one row, tell the episodes apart with `episode`, or, if the "
            "clocks went back, give the times with their time zone."
        )
    gaps = joined & (steps > (1 + _SLACK) * usual)
    # Outages leave few rows with a gap on both sides; a stretch at a slower rate leaves only those.
    stranded = gaps & np.append(gaps[1:], False)
    remedy = "If the log has no one rate, resample it, or sort it and leave `time` out."
    if (short := joined & (steps < (1 - _SLACK) * usual)).any():
        problem = f"{first(short)}, under half the usual step. Such steps ({short.sum():,}) count as whole ones."
        warnings.warn(f"{problem} {remedy}", stacklevel=5)
    if stranded.sum() > max(1, 0.05 * len(steps)):
        problem = f"{first(stranded)}, over the usual step. {stranded.sum():,} rows between such gaps are left out."
        warnings.warn(f"{problem} {remedy}", stacklevel=5)
    return gaps
