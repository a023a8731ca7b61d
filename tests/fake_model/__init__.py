"""A strict stand-in for the hosted model APIs. It shares no code with the encoders that it judges.

    with FakeModel([use("shell", cmd="ls"), say("Done.")]) as model:
        ...  # base_url: model.url for Anthropic, model.url + "/v1" for the others
    assert not model.refused

Replies add up (`think("Hm.") + say("Both.") + use("a") + use("b")`) and take `.after(seconds)`, `.cut()`,
`.broken()` and `.stopped("length")`. `FakeModel.answer(api, body)` needs no socket.
"""

from tests.fake_model.model import Response
from tests.fake_model.replies import (
    Reply,
    error,
    rate_limited,
    raw_call,
    refuse,
    say,
    spend_limit,
    think,
    too_large,
    use,
)
from tests.fake_model.request import Request
from tests.fake_model.rules import check
from tests.fake_model.server import FakeModel

__all__ = [
    "FakeModel",
    "Reply",
    "Request",
    "Response",
    "check",
    "error",
    "rate_limited",
    "raw_call",
    "refuse",
    "say",
    "spend_limit",
    "think",
    "too_large",
    "use",
]
