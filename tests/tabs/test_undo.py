import pytest
from hypothesis import given, seed, settings
from hypothesis import strategies as st

from orchestrator.model.errors import BadInput
from orchestrator.tabs import workspace as tabs


def do(workspace, command):
    """Events go through their stored form, as they do between two runs."""
    events = tabs.decide(workspace, command)
    for event in events:
        tabs.evolve(workspace, tabs.EVENTS.decode(*tabs.EVENTS.encode(event)))
    return [event.session for event in events]


def opened(names):
    workspace = tabs.TabList()
    for name in names:
        do(workspace, tabs.Open(session=name))
    return workspace


def change(session, **fields):
    return tabs.Modify(change=tabs.TabChanged(session=session, **fields))


@pytest.mark.long
@seed(6)
@settings(max_examples=300, deadline=None, database=None)
@given(st.data())
def test_closing_and_then_reopening_restores_the_order(data):
    names = data.draw(st.permutations("abcdefghijklmnopqrstuvwxyz"))[: data.draw(st.integers(2, 26))]
    workspace = opened(names)
    for name in data.draw(st.lists(st.sampled_from(names), max_size=4)):
        do(workspace, change(name, starred=True, title=name.upper()))
        do(workspace, tabs.Move(session=name, to=data.draw(st.sampled_from(["first", "last"]))))
    earlier = []
    for _ in range(data.draw(st.integers(1, 8))):
        some, before = st.sampled_from(list(workspace.tabs)), list(workspace.tabs.values())
        command = tabs.Close(
            session=data.draw(some),
            which=data.draw(st.sampled_from(["this", "others", "left", "right"])),
            visible=data.draw(st.none() | st.lists(some).map(tuple)),
        )
        try:
            closed = do(workspace, command)
        except BadInput:
            assert list(workspace.tabs.values()) == before
            continue
        assert closed and list(workspace.tabs) == [tab.session for tab in before if tab.session not in closed]
        assert command.visible is None or set(closed) <= {*command.visible, command.session}
        earlier.append((before, closed))
    for before, closed in reversed(earlier):
        assert [do(workspace, tabs.Reopen())[0] for _ in closed] == closed[::-1]
        assert list(workspace.tabs.values()) == before


def test_only_the_last_25_closed_tabs_come_back():
    workspace = opened(map(str, range(30)))
    do(workspace, tabs.Close(session="0", which="right"))
    for _ in range(25):
        do(workspace, tabs.Reopen())
    assert list(workspace.tabs) == ["0", *map(str, range(5, 30))]
    with pytest.raises(BadInput, match="no closed tab"):
        do(workspace, tabs.Reopen())


@pytest.mark.parametrize(
    ("names", "session", "which"),
    [
        ("ab", "a", "left"),
        ("ab", "b", "right"),
        ("a", "a", "this"),
        ("a", "a", "others"),
        ("ab", "c", "this"),
    ],
)
def test_a_close_that_does_not_apply_is_refused(names, session, which):
    with pytest.raises(BadInput):
        do(opened(names), tabs.Close(session=session, which=which))


def test_a_closed_tab_that_is_opened_keeps_its_marks_and_is_not_reopened_twice():
    workspace = opened("ab")
    do(workspace, change("a", starred=True))
    do(workspace, tabs.Close(session="a"))
    do(workspace, tabs.Open(session="a"))
    assert list(workspace.tabs) == ["b", "a"] and workspace.tabs["a"].starred and not workspace.closed


def test_a_star_outlives_the_memory_of_its_closed_tab():
    workspace = opened(map(str, range(30)))
    for name in "123":
        do(workspace, change(name, starred=True))
    do(workspace, change("2", starred=False))
    do(workspace, tabs.Close(session="0", which="right"))
    do(workspace, tabs.Forget(session="3"))
    do(workspace, tabs.Open(session="1"))
    assert workspace.starred == {"1"} and workspace.tabs["1"].starred


def test_a_forgotten_session_cannot_be_reopened():
    workspace = opened("abc")
    do(workspace, tabs.Close(session="a"))
    do(workspace, tabs.Forget(session="a"))
    do(workspace, tabs.Forget(session="b"))
    assert list(workspace.tabs) == ["c"] and not workspace.closed


def test_what_was_read_stays_read_and_saying_so_again_records_nothing():
    workspace = opened("a")
    assert do(workspace, change("a", read_seq=9, marked=False))
    assert not do(workspace, change("a", read_seq=9, marked=False))
    assert not do(workspace, change("a", read_seq=4))
    assert workspace.tabs["a"].read_seq == 9
