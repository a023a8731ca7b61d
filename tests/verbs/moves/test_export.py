import json
import os
from pathlib import Path

import pytest

from orchestrator.client.files import export, import_file
from orchestrator.transcripts.html import theme_colours
from orchestrator.verbs.context import moves
from orchestrator.verbs.share import exports
from tests.transcripts.samples import TIME
from tests.verbs.moves.scenes import claude_log, imported, view

SECRET = "ghp_" + "a1B2" * 9


@pytest.fixture
def session(segue):
    log = claude_log("Mend the clock.")
    log.user(f"Push with {SECRET}")
    return imported(segue, log)


def stand_in(tmp_path, segue, name, script):
    program = tmp_path / "bin" / name
    program.parent.mkdir(exist_ok=True)
    program.write_text(f"#!/bin/sh\n{script}\n")
    program.chmod(0o755)
    return {"PATH": f"{program.parent}{os.pathsep}{segue.env['PATH']}"}


@pytest.mark.parametrize("format", ["html", "markdown", "json", "atif", "claude-code", "codex"])
def test_secrets_are_redacted_and_counted_unless_asked(segue, session, tmp_path, format):
    done = export(segue.transport(), session, format, path=tmp_path / "shared")
    text = Path(done.path).read_text()
    assert done.redacted == 1 and "Mend the clock." in text and SECRET not in text
    export(segue.transport(), session, format, path=tmp_path / "whole", redact=False)
    assert SECRET in (tmp_path / "whole").read_text()


def test_an_existing_file_is_replaced_only_when_forced(segue, session, tmp_path):
    page = tmp_path / "page.html"
    page.write_text("mine")
    assert "--force" in segue("export", session, "-o", page, code=2).stderr and page.read_text() == "mine"
    assert "Redacted 1 secret." in segue("export", session, "-o", page, "--force").stderr
    assert page.read_text().lower().startswith("<!doctype html>")


def test_a_page_has_the_theme_of_the_settings(segue, session):
    settings = segue.home / "settings.toml"
    settings.write_text('theme = "gruvbox"\n')
    try:
        page = segue("export", session, "--format", "HTML").stdout
    finally:
        settings.unlink()
    assert theme_colours("gruvbox")["background"] in page


def test_json_is_read_back_as_history(segue, session, tmp_path):
    export(segue.transport(), session, "json", path=tmp_path / "s.json", redact=False)
    assert view(segue, import_file(segue.transport(), tmp_path / "s.json").session) == view(segue, session)


def test_json_is_read_back_with_the_context_that_the_session_had(segue, tmp_path):
    log, path = claude_log("First.", "Second."), tmp_path / "s.json"
    for summary in (None, "Summary one.", "Summary two."):
        if summary:
            tail = [record["uuid"] for record in log.records[-2:]]
            log.compact(summary, preservedMessages={"uuids": tail})
            log.user(f"After {summary}")
            log.say("Done.")
        source = imported(segue, log)
        export(segue.transport(), source, "json", path=path, overwrite=True)
        assert view(segue, import_file(segue.transport(), path).session) == view(segue, source)


def test_an_export_tells_the_truth_about_imported_and_adopted_history(segue):
    log = claude_log("Start.")
    fork = log.records[-1]["uuid"]
    log.user("A wrong turn.")
    log.user("The right one.", after=fork)
    log.compact("So far.")
    source = imported(segue, log)
    whole = json.loads(segue.call(exports.Render(session=source, format="json")).text)
    assert (whole["agent"], whole["cost_usd"]) == ("claude-code", None)
    assert {whole["updated"], *(line["at"] for line in whole["lines"])} == {TIME}
    rewound, compacted = (line["text"] for line in whole["lines"] if line["type"] == "marker")
    assert rewound.startswith("The conversation was rewound") and "by Claude Code" in compacted

    merged = segue.call(moves.Merge(session=source, target=imported(segue, claude_log("Other.")))).session
    lines = json.loads(segue.call(exports.Render(session=merged, format="json")).text)["lines"]
    assert {line["at"] for line in lines if line["type"] == "reply"} == {TIME}
    assert [line["type"] for line in lines[:4]] == ["message", "marker", "message", "reply"]


def test_an_ending_that_names_no_format_is_refused(segue, session, tmp_path):
    assert "--format" in segue("export", session, "-o", "talk.pdf", code=2).stderr
    segue("export", session, "-o", "talk.pdf", "--format", "md")
    assert (tmp_path / "talk.pdf").read_text().startswith("# Mend the clock.")


@pytest.mark.parametrize("flags", [[], ["--public"]])
def test_a_gist_is_secret_unless_public(segue, session, tmp_path, flags):
    env = stand_in(tmp_path, segue, "gh", 'echo "$@" >asked; cat >sent; echo https://gist.example/1')
    done = segue("export", session, "--gist", *flags, "--json", env=env)
    assert json.loads(done.stdout)["url"] == "https://gist.example/1"
    assert ("--public" in (tmp_path / "asked").read_text()) == bool(flags)
    assert "Push with [REDACTED]" in (tmp_path / "sent").read_text()


def test_the_clipboard_gets_the_redacted_text(segue, session, tmp_path):
    assert "no clipboard" in segue("export", session, "--clipboard", code=1).stderr
    env = stand_in(tmp_path, segue, "xclip", "cat >copied") | {"DISPLAY": ":0"}
    segue("export", session, "--clipboard", env=env)
    assert "Push with [REDACTED]" in (tmp_path / "copied").read_text()
