"""Writes a session's current context as one fine-tuning example, in OpenAI's chat format."""

import json

from orchestrator.context.view import without_thinking
from orchestrator.model.errors import BadInput
from orchestrator.model.items import Item, Message, ReadBlob, Reply, ToolDef
from orchestrator.providers.chat import assistant_message, user_messages
from orchestrator.providers.encoding import LEGAL_ID
from orchestrator.providers.turns import TurnBuilder, TurnRules, UserTurn
from orchestrator.queries.trajectory import Trajectory
from orchestrator.transcripts.redact import Redaction
from orchestrator.transcripts.values import Json

_RULES = TurnRules(lambda _: None, LEGAL_ID, has_tools=True, loops_need_thinking=False, sees_images=True)


def tool_definition(tool: ToolDef) -> Json:
    """A `run` token is shown only a tool's name."""
    parameters = {"type": "object", "properties": {}, **json.loads(tool.parameters_json or "{}")}
    function = {"name": tool.name, "description": tool.description, "parameters": parameters}
    return {"type": "function", "function": function}


def example(whole: Trajectory, redaction: Redaction, blob: ReadBlob) -> Json:
    items = [entry.item for entry in without_thinking(whole.state.view)]
    # Training needs an example to end with the assistant.
    while items and not (isinstance(last := items[-1], Reply) and (last.calls or last.text.strip())):
        items.pop()
    if not items:
        raise BadInput(
            f"Session {whole.state.id} has no reply in its context, so it has nothing to train on."
        )
    system, tools = (whole.prompt.system_text, whole.prompt.tools) if whole.prompt else ("", ())
    messages: list[Json] = [{"role": "system", "content": redaction.text(system)}] if system else []
    builder = TurnBuilder(_RULES)
    for item in items:
        for turn in builder.add(_as_typed(redaction.item(item))):
            messages += user_messages(turn, blob) if isinstance(turn, UserTurn) else [assistant_message(turn)]
    defined = [tool_definition(redaction.tool(tool)) for tool in tools]
    return {"messages": messages} | ({"tools": defined} if defined else {})


def _as_typed(item: Item) -> Item:
    """The model that answered an imported prompt saw it without Segue's label."""
    imported = isinstance(item, Message) and item.origin == "imported"
    return item.model_copy(update={"origin": "user"}) if imported else item
