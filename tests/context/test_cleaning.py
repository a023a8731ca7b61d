from orchestrator.context import sizes
from orchestrator.context.clean import clean
from orchestrator.model.items import handle
from orchestrator.system.tokenizer import TOKENIZER
from tests.context.session import Session, assert_paired, prose


def cleaned(session):
    session.answer("Done.")
    before = sizes.total(session.view, TOKENIZER)
    rewrite = session.apply(clean(session.view, TOKENIZER))
    assert (rewrite.tokens_before, rewrite.tokens_after) == (before, sizes.total(session.view, TOKENIZER))
    assert rewrite.tokens_after < before
    assert_paired(session.view)
    assert clean(session.view, TOKENIZER) is None
    return {change.ref: change.item.text for change in rewrite.replace}


def test_a_repeated_message_stays_once():
    session = Session()
    first = session.say(prose(100))
    session.answer("Sure.")
    session.say("Stop.")
    session.say("Stop.")
    session.say(prose(100))
    assert handle(first.ref) in cleaned(session)[first.ref]
    assert session.text.count(prose(100)) == session.text.count("Stop.") == 1


def test_short_answers_and_pins_are_not_repeats():
    session = Session()
    for question in ["Delete a?", "Delete b?"]:
        session.say(prose(50), "pin")
        session.answer(question)
        session.say("yes")
    assert clean(session.view, TOKENIZER) is None


def test_only_the_latest_good_reading_of_a_file_stays():
    session = Session()
    session.say("Go.")
    read = {"name": "Read", "arguments": {"file_path": "a.py"}}
    (old,) = session.round(prose(200, "old"), **read)
    session.round(prose(200, "other part"), name="Read", arguments={"file_path": "a.py", "offset": 90})
    (new,) = session.round(prose(2000, "new"), **read)
    session.round(prose(100, "failure"), error=True, **read)
    changes = cleaned(session)
    assert list(changes) == [old.ref]
    assert handle(old.ref) in changes[old.ref] and handle(new.ref) in changes[old.ref]


def test_verbose_output_keeps_its_errors_and_a_handle():
    session = Session()
    session.say("Go.")
    (long,) = session.round(f"{prose(3000)}\nerror: no linker\n{prose(3000)}")
    (noisy,) = session.round("\x1b[32mwaiting\x1b[0m\n" * 50 + "ready")
    changes = cleaned(session)
    assert "error: no linker" in changes[long.ref] and handle(long.ref) in changes[long.ref]
    assert changes[noisy.ref].startswith("waiting\n[49 more of the same line]\nready")
    assert handle(noisy.ref) in changes[noisy.ref]


def test_results_that_nobody_has_read_are_left_alone():
    session = Session()
    session.say("Go.")
    session.round(prose(3000))
    assert clean(session.view, TOKENIZER) is None
