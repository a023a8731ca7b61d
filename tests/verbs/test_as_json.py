"""The verbs that read give the same through JSON as they do in the caller."""

import pytest

from orchestrator.transport.local import Local
from orchestrator.verbs.admin import maintenance
from orchestrator.verbs.catalogue import all_verbs, name_of, reply_of
from orchestrator.verbs.context import usage
from orchestrator.verbs.read import conversation, pages, replay, search, timeline
from orchestrator.verbs.share import bundles, exports
from orchestrator.verbs.workspace import overview
from tests.queries.conftest import scene as scene


@pytest.mark.parametrize(
    ("verb", "given"),
    [
        (conversation.ReadConversation, {}),
        (conversation.ReadLog, {"gists": True}),
        (conversation.ReadCosts, {}),
        (usage.MeasureContext, {}),
        (usage.ViewContext, {}),
        (replay.ReadRequest, {"number": 2}),
        (replay.DiffRequests, {"first": 1, "second": 2}),
        (replay.Verify, {}),
        (replay.Why, {"text": "plum"}),
        (pages.ReadPage, {}),
        (timeline.ReadTimeline, {}),
        (overview.Survey, {}),
        (search.Search, {"text": "plum"}),
        (exports.Render, {"format": "html"}),
        (bundles.PackBundle, {"allow_secrets": True}),
        (maintenance.Purge, {"dry_run": True}),
    ],
)
def test_a_request_and_its_reply_survive_json(scene, verb, given):
    request = verb(session=scene.reading("plum ünï"), **given)
    carried = all_verbs()[name_of(verb)].model_validate_json(request.model_dump_json())
    reply, adapter = Local(scene.home, {}).call(carried), reply_of(verb)
    assert carried == request and adapter.validate_json(adapter.dump_json(reply)) == reply
