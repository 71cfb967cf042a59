"""Logs in a table."""

import io
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import polars as pl
import pytest
from gymnasium.spaces import Box, Discrete

from sr_agents import Dataset
from sr_agents.data.codec import ActionCodec, ObservationCodec

pytestmark = pytest.mark.filterwarnings("error")
any_table = pytest.mark.parametrize("make", [dict, pd.DataFrame, pl.DataFrame])

#: Day 2 has a gap, day 9 is a lone row, and day 10 terminates.
LOG = {
    "day": [2, 2, 2, 2, 2, 9, 10, 10],
    "hour": [0, 1, 2, 5, 6, 0, 0, 1],
    "x": [0.0, 1.0, 2.0, 5.0, 6.0, 90.0, 100.0, 101.0],
    "u": [1, 0, 1, 2, 0, 1, 2, 1],
    "r": [10.0, 11.0, 12.0, 13.0, 14.0, 15.0, 16.0, 17.0],
    "fell": [False] * 7 + [True],
}
NAMES = {"observations": "x", "actions": "u", "episode": "day", "time": "hour", "rewards": "r", "terminated": "fell"}
#: Observation, action, reward, next observation, termination and episode.
TRANSITIONS = [
    [0, 1, 10, 1, 0, 0],
    [1, 0, 11, 2, 0, 0],
    [5, 2, 13, 6, 0, 1],
    [100, 2, 16, 101, 0, 2],
    [101, 1, 17, 101, 1, 2],
]
STAMPS = [datetime(2024, 1, day, hour) for day, hour in zip(LOG["day"], LOG["hour"], strict=True)]


def transitions(table, **names):
    data = Dataset.from_columns(table, **NAMES | names)
    columns = [data.observations, data.actions, data.rewards, data.next_observations, data.terminated, data.episode]
    return np.column_stack(columns).tolist()


def lengths(times, make=dict):
    table = make({"t": times, "x": np.arange(len(times))})
    return Dataset.from_columns(table, "x", "x", time="t").episodes().lengths.tolist()


@any_table
@pytest.mark.parametrize(
    "changed",
    [
        {},
        {"day": [f"day{day}" for day in LOG["day"]]},
        {"day": [stamp.date() for stamp in STAMPS]},
        {"hour": STAMPS},
        {"hour": [stamp.replace(tzinfo=UTC) for stamp in STAMPS]},
        {"hour": [stamp.isoformat() for stamp in STAMPS]},
        {"hour": [time(hour) for hour in LOG["hour"]]},
        {"hour": [timedelta(hours=hour) for hour in LOG["hour"]]},
        {"hour": [0.1 * hour for hour in LOG["hour"]]},
        {"hour": [2**62 + hour for hour in LOG["hour"]]},
        {"x": [Decimal(x) for x in LOG["x"]], "fell": [0] * 7 + [1]},
    ],
)
def test_any_form_and_order_gives_the_same_transitions(make, changed):
    for order in (range(8), [7, 3, 5, 0, 6, 2, 4, 1]):
        assert (
            transitions(make({key: [cells[i] for i in order] for key, cells in (LOG | changed).items()})) == TRANSITIONS
        )


@pytest.mark.parametrize("read", [pd.read_csv, pl.read_csv])
def test_a_csv_file(read):
    assert transitions(read(io.StringIO(pd.DataFrame(LOG | {"hour": STAMPS}).to_csv()))) == TRANSITIONS


def test_nullable_and_categorical_columns():
    assert transitions(pd.DataFrame(LOG).convert_dtypes().astype({"day": "category"})[::-1]) == TRANSITIONS
    assert transitions(pl.DataFrame(LOG).cast({"day": pl.String}).cast({"day": pl.Categorical})) == TRANSITIONS


def test_lists_of_columns():
    data = Dataset.from_columns(LOG | {"site": [*"bbbbbaaa"]}, ["x", "r"], ["u", "hour"], ["site", "day"], "hour")
    assert data.observations.tolist() == [[100, 16], [0, 10], [1, 11], [5, 13]]
    assert data.actions.tolist() == [[2, 0], [1, 0], [0, 1], [2, 5]]
    assert data.rewards.tolist() == [0, 0, 0, 0]


def test_a_termination_ends_an_episode_and_is_kept_even_alone():
    data = Dataset.from_columns({"x": [0, 1, 2, 3], "end": [0, 1, 1, 0]}, "x", "x", rewards="x", terminated="end")
    assert data.states.ravel().tolist() == [0, 1, 1, 2, 2]
    assert (data.rewards.tolist(), data.terminated.tolist()) == ([0, 1, 2], [False, True, True])


def test_interleaved_episodes_without_a_time_warn():
    with pytest.warns(UserWarning, match="'id' has 1 in row 2 .* pass `time`") as caught:
        data = Dataset.from_columns({"id": [1, 0, 1, 0], "x": [10, 0, 11, 1]}, "x", "x", "id")
    assert (data.states.ravel().tolist(), caught[0].filename) == ([0, 1, 10, 11], __file__)


BERLIN = ZoneInfo("Europe/Berlin")
CLOCKS_GO_BACK = [datetime(2024, 10, 27, hour, tzinfo=UTC).astimezone(BERLIN) for hour in range(4)]


@any_table
@pytest.mark.parametrize(
    ("times", "expected"),
    [
        ([0.0, 1.1, 1.9, 3.15, 5.0, 6.05], [3, 1]),
        ([0, 1, 5, 6, 10], [1, 1]),
        (np.float32([1000.1, 1000.2, 1000.3, 1000.5, 1000.6]), [2, 1]),
        (CLOCKS_GO_BACK, [3]),
        ([stamp.isoformat() for stamp in CLOCKS_GO_BACK], [3]),
        (
            [datetime(2024, 3, day, tzinfo=BERLIN) for day in (28, 29, 30, 31)] + [datetime(2024, 4, 1, tzinfo=BERLIN)],
            [4],
        ),
        ([date(2023, month, 1) for month in (1, 2, 3, 4, 6, 7)], [3, 1]),
        (["2023-11", "2023-12", "2024-01", "2024-03", "2024-04"], [2, 1]),
    ],
)
def test_only_a_missed_step_is_a_gap(make, times, expected):
    assert lengths(times, make) == expected


@pytest.mark.parametrize(
    ("times", "message", "expected"),
    [([0, 10, 11, 20, 30], "row 1 .* under half", [4]), ([0, 1, 2, 3, 4, 9, 14, 19], "row 4 .* 2 rows", [4])],
)
def test_an_uneven_rate_warns(times, message, expected):
    with pytest.warns(UserWarning, match=message) as caught:
        assert lengths(times) == expected
    assert caught[0].filename == __file__


@pytest.mark.parametrize("actions", [[1, 0, 1], [True, False, True]])
@pytest.mark.parametrize(("space", "expected"), [(Discrete(2), [1, 0]), (Box(0, 1, (1,)), [[1], [0]])])
def test_one_action_column_fits_both_kinds_of_env(actions, space, expected):
    data = Dataset.from_columns({"x": [0, 1, 2], "u": actions}, "x", "u")
    fitted = data.fitted_to(ObservationCodec(Discrete(3)), ActionCodec(space))
    assert (fitted.actions.tolist(), fitted.actions.dtype) == (expected, space.dtype)


def with_cell(name, value, cells=None):
    cells = cells or LOG[name]
    return LOG | {name: [*cells[:3], value, *cells[4:]]}


@any_table
@pytest.mark.parametrize(
    ("name", "value", "cells"),
    [
        *((name, None, None) for name in LOG),
        *(("x", value, None) for value in (np.nan, np.inf, 1e39)),
        ("x", "broken", [*"12345678"]),
        ("fell", 2, [0] * 8),
        ("day", None, [*"aaaaabcc"]),
        ("day", " ", [*"aaaaabcc"]),
        ("hour", 2, None),
        ("hour", 0.1 + 0.2, [0.1, 0.2, 0.3, 0.4, 0.5, 0.1, 0.1, 0.2]),
        ("hour", None, STAMPS),
        ("hour", "noon", [*"01256001"]),
        *(("hour", text, [*map(str, STAMPS)]) for text in ("01/02/2024", "2024-01-02 05:00Z", "05:00")),
    ],
)
def test_a_bad_cell_is_named(make, name, value, cells):
    with pytest.raises(ValueError, match=f"Column '{name}' has .*in row 3 "):
        transitions(make(with_cell(name, value, cells)))


@pytest.mark.parametrize(
    ("table", "names", "message"),
    [
        (LOG, {"time": "hours"}, "Unknown column 'hours'. Did you mean 'hour'"),
        (LOG, {"actions": []}, "each need the name"),
        (LOG, {"rewards": ["r", "x"]}, "rewards takes the name of one"),
        (LOG, {"episode": None}, "repeated time"),
        (LOG | {"x": [*"12345678"]}, {}, "'x' has '1' in row 0 .* text"),
        (LOG | {"x": np.array(STAMPS, "datetime64[s]")}, {}, "'x' .* times"),
        (LOG | {"x": np.ma.masked_equal(LOG["x"], 5)}, {}, "'x' .* row 3 .* missing"),
        (LOG | {"x": [1.0]}, {}, "differ in length"),
        (LOG | {"x": np.ones((8, 2))}, {}, "'x' has shape"),
        (pd.DataFrame(with_cell("fell", None)).convert_dtypes(), {}, "'fell' .* row 3 .* missing"),
        (pd.DataFrame(LOG).set_index("hour"), {}, "reset_index"),
        (pd.DataFrame(LOG)[:0], {}, "no rows"),
        (pd.DataFrame(LOG)[:1], {}, "no transition"),
        (pl.LazyFrame(LOG), {}, "not .*LazyFrame"),
        ("log.csv", {}, "pandas or polars"),
    ],
)
def test_a_bad_table_is_refused(table, names, message):
    with pytest.raises(ValueError, match=message):
        transitions(table, **names)
