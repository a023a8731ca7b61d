import json
import re

import pytest

from orchestrator.context.clip import clip
from orchestrator.context.recall import recall
from orchestrator.model.items import handle
from tests.context.session import Session

LOG = "\n".join(f"line {at}: all is well" for at in range(3000)) + "\nthe Äpfel token is zq-81"


@pytest.fixture
def session():
    session = Session(8000)
    session.say("Go.")
    session.log = session.round(clip(LOG + "\n" + "." * 2000, 500, "abcdef:3"), full="blob")[0]
    session.round("Written.", name="write_file", arguments={"path": "a.py", "content": 'say("héllo")\n'})
    return session


def ask(session, limit=2000, **arguments):
    text, error = recall(session.context.history, json.dumps(arguments), {"blob": LOG}.__getitem__, limit)
    assert len(text) <= limit
    return text, error


def test_a_clipped_line_is_found_after_compactions_and_read_at_its_offset(session, compact):
    for _ in range(3):
        session.work(20)
        compact(session)
    assert "zq-81" not in session.text
    found, error = ask(session, query="äpfel TOKEN")
    name, offset = re.match(r"\[(\S+) shell result, offset (\d+)\]", found).groups()
    assert not error and "zq-81" in found
    assert ask(session, handle=name, offset=offset)[0].endswith("]\nthe Äpfel token is zq-81")


def test_pieces_add_up_to_the_original(session):
    pieces, offset = [], 0
    while offset is not None:
        text = ask(session, 5000, handle=handle(session.log.ref), offset=offset)[0].partition("\n")[2]
        piece, _, more = text.partition("\n[More: offset ")
        pieces.append(piece)
        offset = int(more[:-1]) if more else None
    assert "".join(pieces) == LOG


def test_matches_within_one_item_are_paged_without_gaps(session):
    numbers, offset = [], 0
    while offset is not None:
        text = ask(session, 600, handle=handle(session.log.ref), query="00: all", offset=offset)[0]
        numbers += map(int, re.findall(r"line (\d+)", text))
        offset = next(map(int, re.findall(r"More matches: offset (\d+)", text)), None)
    assert numbers == list(range(100, 3000, 100))


def test_arguments_are_searched_as_they_were_meant_and_words_may_stand_apart(session):
    assert 'say("héllo")' in ask(session, query='say("héllo")')[0]
    assert "zq-81" in ask(session, query="zq-81 äpfel")[0]
    assert ask(session, query=".*(")[0].startswith("No match")


def test_a_search_does_not_find_earlier_searches(session):
    session.round("the needle", name="recall", arguments={"query": "needle"})
    assert ask(session, query="needle")[0].startswith("No match")


@pytest.mark.parametrize(
    "arguments",
    [
        "",
        "[]",
        "{}",
        '{"query": 3}',
        '{"handle": "zz:9"}',
        '{"handle": "abcdef:1", "offset": 99}',
        '{"query": "a", "offset": -1}',
        '{"query": "a", "offset": 1e999}',
        "[" * 5000,
    ],
    ids=range(9),
)
def test_a_bad_request_is_an_error_that_names_the_argument(session, arguments):
    text, error = recall(session.context.history, arguments, str, 2000)
    assert error and re.search("`(query|offset)`", text)
