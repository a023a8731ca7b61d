"""The verbs that read give the same through JSON as they do in the caller."""

import pkgutil
from importlib import import_module

import pytest

from orchestrator import verbs
from orchestrator.serve.catalogue import VERBS
from orchestrator.transport.local import Local
from orchestrator.transport.wire import name_of, reply_of
from orchestrator.verbs.admin import purging
from orchestrator.verbs.context import usage
from orchestrator.verbs.read import conversation, pages, replay, search, timeline
from orchestrator.verbs.share import bundles, exports
from orchestrator.verbs.verb import Request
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
        (purging.Purge, {"dry_run": True}),
    ],
)
def test_a_request_and_its_reply_survive_json(scene, verb, given):
    request = verb(session=scene.reading("plum ünï"), **given)
    carried = VERBS[name_of(verb)].model_validate_json(request.model_dump_json())
    reply, adapter = Local(scene.home, {}).call(carried), reply_of(verb)
    assert carried == request and adapter.validate_json(adapter.dump_json(reply)) == reply


def test_the_server_knows_every_verb_under_a_name_of_its_own():
    modules = (
        import_module(each.name) for each in pkgutil.walk_packages(verbs.__path__, "orchestrator.verbs.")
    )
    classes = {kind for module in modules for kind in vars(module).values() if isinstance(kind, type)}
    defined = {kind for kind in classes if Request in kind.__mro__ and hasattr(kind, "handle")}
    assert defined == set(VERBS.values())
    assert all(reply_of(kind) for kind in defined)
