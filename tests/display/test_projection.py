import json

from eventstore.records import StoredEvent
from orchestrator.display import events as d
from orchestrator.display.diffs import edit_lines
from orchestrator.display.projection import Projection
from orchestrator.model.answers import Failure
from orchestrator.model.items import Call, Reply, Text, ToolResult
from orchestrator.serve.acp_updates import Translator
from orchestrator.session import events as e
from orchestrator.verbs.run.approvals import ApprovalRequest
from orchestrator.verbs.run.follow import Happened, Printed, Wrote

CALLS = [Call(id=name, name="shell", arguments=json.dumps({"cmd": name})) for name in "ab"]


def happened(event, seq=1):
    name, version, body = e.EVENTS.encode(event)
    return Happened.of("s", StoredEvent(seq, name, version, 0, body))


def request(number):
    return happened(e.RequestSent(number=number, model="m", sha256="", parts=()))


def reply(number, *blocks, **more):
    blocks = [Text(text=each) if isinstance(each, str) else each for each in blocks]
    return happened(e.ReplyReceived(request=number, reply=Reply(blocks=blocks), stop="end", **more))


def result(call):
    return happened(e.ToolFinished(result=ToolResult(call=call, name="shell", text="")))


def wrote(number, offset, text):
    return Wrote(session="s", request=number, offset=offset, text=text)


def printed(call, text):
    return Printed(session="s", call=call, offset=0, text=text)


def feed(projection, *updates):
    return [event for update in updates for event in projection.apply(update)]


def pieces(events):
    return [each.text for each in events if isinstance(each, d.TextAdded)]


def test_repeated_and_late_pieces_add_up_to_the_reply_once():
    updates = wrote(1, 0, "One "), wrote(1, 0, "One two "), reply(1, "One two three"), wrote(1, 8, "three")
    assert pieces(feed(projection := Projection(), request(1), *updates)) == ["One ", "two ", "three"]
    assert projection.draft == ""


def test_text_after_a_gap_is_in_the_draft_and_is_appended_only_with_the_reply():
    events = feed(projection := Projection(), request(1), wrote(1, 0, "One "), wrote(1, 8, "three"))
    assert (pieces(events), projection.draft) == (["One "], "One … three")
    assert pieces(feed(projection, reply(1, "One two three"))) == ["two three"]


def test_text_that_overtakes_its_request_waits_for_the_reply_before_it():
    assert feed(projection := Projection(), request(1), wrote(2, 0, "Second")) == []
    assert pieces(feed(projection, reply(1, "First"), request(2))) == ["First", "Second"]
    assert projection.draft == "Second"


def test_an_external_agent_streams_several_replies_to_one_request():
    first = request(1), wrote(1, 0, "Look."), reply(1, "Look.", ongoing=True)
    assert pieces(feed(projection := Projection(), *first, wrote(1, 5, "Done"))) == ["Look.", "Done"]
    assert projection.draft == "Done"
    assert pieces(feed(projection, reply(1, "Done."))) == ["."]


def test_a_failed_request_discards_its_text_and_announces_the_retry():
    failed = e.RequestFailed(request=1, failure=Failure(kind="transient", message="Down."), retry_in=2)
    events = feed(projection := Projection(), request(1), wrote(1, 0, "Half"), happened(failed))
    assert events == [d.TextAdded("Half"), d.TextDiscarded(), d.Retrying("Retrying in 2 s: Down.")]
    assert projection.draft == ""


def test_calls_that_run_together_keep_their_own_output():
    feed(projection := Projection(), request(1), reply(1, *CALLS))
    events = feed(projection, printed("a", "from "), printed("b", "other\n"), printed("a", "a\nrest"))
    assert [(each.open.call.id, each.lines) for each in events] == [
        ("a", ()),
        ("b", ("other",)),
        ("a", ("from a",)),
    ]
    assert (projection.tail, projection.activity) == ("from a\nrest", "Running shell…")
    [finished] = feed(projection, result("a"))
    assert (finished.open.call, projection.tail) == (CALLS[0], "other\n")
    feed(projection, result("b"))
    assert (projection.tail, projection.activity) == ("", "")


def test_an_editor_is_asked_about_the_call_that_waits_and_not_its_neighbour():
    translator = Translator("s", "/")
    ids = [each.tool_call_id for each in translator.live(reply(1, *CALLS))]
    list(translator.live(happened(e.ApprovalRequested(call="b", reason=""), seq=7)))
    asked = ApprovalRequest(
        session="s", agent="", id="s:7", tool="shell", arguments="", reason="", question=False
    )
    assert translator.call_id(asked) == ids[1] != ids[0]


def test_a_very_long_edit_is_shown_whole():
    old = "\n".join(map(str, range(3000)))
    call = Call(
        id="", name="edit_file", arguments=json.dumps({"edits": [{"oldText": old, "newText": old + "!"}]})
    )
    assert list(edit_lines(call))[-1] == ("+2999!", "added")
