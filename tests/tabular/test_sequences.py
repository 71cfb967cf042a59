import pytest

from sr_agents.tabular import SequenceSR

LOGS = [["a", "b", "goal"], ["a", ("c", 1), None, "goal"]]


def test_visits_and_values_on_paper():
    memory = SequenceSR(LOGS, gamma=0.5)
    visits = {"a": 1, "b": 0.25, ("c", 1): 0.25, "goal": 0.1875, None: 0.125}
    assert memory.successors("a") == visits
    assert memory.successor_matrix()[0].tolist() == [visits[state] for state in memory.states]
    assert memory.values({"goal": 16, "b": -4})["a"] == 2


def test_a_sequence_that_ends_in_a_state_counts_against_going_on():
    assert SequenceSR([[1, 2], [1]], gamma=0.5).successors(1) == {1: 1, 2: 0.25}


def test_dropping_a_state_changes_plans_and_predictions_until_it_is_restored():
    memory = SequenceSR(LOGS, gamma=0.5)
    memory.drop("b")
    assert memory.plan("a", "goal") == LOGS[1]
    assert memory.successors("a")["goal"] == 0.125
    memory.drop(None)
    assert memory.plan("a", "goal") is None
    memory.restore("b")
    assert memory.plan("a", "goal") == LOGS[0]


def test_plans_join_sequences_of_any_length():
    memory = SequenceSR([range(3001), range(3000, 6000), [10, 20]], gamma=0.5)
    assert memory.plan(0, 5999) == [*range(11), *range(20, 6000)]
    assert memory.plan(5, 5) == [5]
    assert SequenceSR([[1], [2]]).plan(1, 2) is None


def test_bad_input_is_named_and_changes_nothing():
    memory = SequenceSR(LOGS)
    with pytest.raises(ValueError, match="'z' was never visited"):
        memory.plan("a", "z")
    with pytest.raises(ValueError, match="hashable"):
        memory.add(["new", ["a list"]])
    with pytest.raises(ValueError, match="list of states"):
        SequenceSR(["a", "b"])
    assert "new" not in memory
