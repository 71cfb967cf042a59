import numpy as np
import pytest

from sr_agents.envs.layout import MAX_CELLS, load_layout

CLEAN = "#####\n#S.G#\n#.#.#\n"
WALLS = [[1, 1, 1, 1, 1], [1, 0, 0, 0, 1], [1, 0, 1, 0, 1]]


def test_symbols_mean_what_the_docs_say():
    layout = load_layout(CLEAN)
    assert layout.walls.tolist() == WALLS
    assert np.argwhere(layout.starts).tolist() == [[1, 1]]
    assert np.argwhere(layout.goals).tolist() == [[1, 3]]


@pytest.mark.parametrize("seed", range(40))
def test_a_map_as_people_save_it_equals_the_clean_one(seed, tmp_path):
    rng = np.random.default_rng(seed)
    symbols = rng.choice(list("#.SG"), rng.integers(1, 9, 2))
    symbols[0, 0] = "."
    end = rng.choice(["\n", "\r\n", "\r"])
    indent = rng.choice(["", "    ", "\t"])
    rows = [indent + "".join(row) + rng.choice(["", "  ", "\t", end, f"{end} {end}"]) for row in symbols]
    text = rng.choice(["", "\ufeff"]) + rng.choice(["", end]) + end.join(rows) + rng.choice(["", end])
    path = tmp_path / "my map"
    path.write_bytes(text.encode())
    for source in (text, path, str(path)):
        layout = load_layout(source)
        np.testing.assert_array_equal(layout.walls, symbols == "#")
        np.testing.assert_array_equal(layout.starts, symbols == "S")
        np.testing.assert_array_equal(layout.goals, symbols == "G")


@pytest.mark.parametrize("source", [WALLS, np.array(WALLS, bool), np.array(WALLS, float), CLEAN.split()])
def test_arrays_and_lists_of_rows(source):
    assert load_layout(source).walls.tolist() == WALLS


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("...\n..\n...", "ragged at row 1, column 2"),
        ("...\n...\n....", "ragged at row 2, column 3"),
        ([[0, 0], [0]], "ragged at row 1, column 1"),
        ("...\n.x.", "'x' at row 1, column 1"),
        ("...\n. .", "' ' at row 1, column 1"),
        ("S.x.G", "'x' at row 0, column 2"),
        ([[0, 2]], "2 at row 0, column 1"),
        ([[0], [np.nan]], "nan at row 1, column 0"),
        ("", "empty"),
        ("\n \n", "empty"),
        ("##\n##", "no floor"),
        ("FourRoom", "Did you mean 'FourRooms'"),
        ("missing.txt", "Cannot read the map missing.txt"),
        (np.zeros(3), "2-D array"),
        (None, "2-D array"),
        (np.broadcast_to(0, (100_000, 100_000)), "over the limit"),
    ],
)
def test_a_bad_map_is_named_in_one_line(source, message):
    with pytest.raises(ValueError, match=message) as error:
        load_layout(source)
    assert "\n" not in str(error.value)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        pytest.param(b"", "empty", id="empty"),
        pytest.param(CLEAN.encode("utf-16"), "Save it as UTF-8", id="utf-16"),
        pytest.param(b"..\n.", "ragged", id="truncated"),
        pytest.param(b"." * (MAX_CELLS + 1), "over the limit", id="too-large"),
    ],
)
def test_a_bad_file_is_named_with_its_cause(content, message, tmp_path):
    (path := tmp_path / "bad.txt").write_bytes(content)
    with pytest.raises(ValueError, match=f"bad.txt.*{message}"):
        load_layout(path)


MOVING_AI = "type octile\nheight 2\nwidth 4\nmap\n.GS@\nOTW.\n"


@pytest.mark.parametrize("text", [MOVING_AI, "\ufeff" + MOVING_AI.replace("\n", " \r\n"), MOVING_AI.upper() + "\n\n"])
def test_a_moving_ai_map_has_floor_and_walls_and_no_task(text, tmp_path):
    (tmp_path / "arena.map").write_bytes(text.encode())
    layout = load_layout(tmp_path / "arena.map")
    assert layout.walls.tolist() == [[0, 0, 0, 1], [1, 1, 1, 0]] and not layout.goals.any()


@pytest.mark.parametrize(("old", "new", "cause"), [("OTW.\n", "", "header gives 2 rows"), ("map\n", "", "four lines")])
def test_a_moving_ai_map_that_disagrees_with_its_header_is_refused(old, new, cause):
    with pytest.raises(ValueError, match=cause):
        load_layout(MOVING_AI.replace(old, new))
