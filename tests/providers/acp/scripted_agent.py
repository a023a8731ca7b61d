"""An ACP agent that plays the next list of steps in DIR/script.json for each prompt.

It appends whatever it is told to DIR/heard.jsonl.
"""

import asyncio
import json
import os
import sys
import uuid
from pathlib import Path

import acp
from acp import schema

DIR = Path(sys.argv[1])


def hear(**what):
    with (DIR / "heard.jsonl").open("a") as file:
        print(json.dumps(what), file=file)


class Scripted:
    def on_connect(self, client):
        self.client = client

    async def initialize(self, protocol_version, **_):
        hear(pid=os.getpid(), key=os.environ.get("ANTHROPIC_API_KEY"))
        offers = schema.AgentCapabilities(load_session=True)
        return schema.InitializeResponse(protocol_version=protocol_version, agent_capabilities=offers)

    async def new_session(self, **_):
        name = uuid.uuid4().hex
        (DIR / f"{name}.session").touch()
        levels = [{"value": level, "name": level} for level in ("low", "high")]
        effort = {"id": "depth", "name": "Depth", "category": "thought_level", "type": "select"}
        settings = [effort | {"currentValue": "low", "options": levels}]
        return schema.NewSessionResponse.model_validate({"sessionId": name, "configOptions": settings})

    async def set_config_option(self, config_id, value, **_):
        if value not in ("low", "high"):
            raise acp.RequestError.invalid_params()
        hear(setting=[config_id, value])
        return schema.SetSessionConfigOptionResponse(config_options=[])

    async def load_session(self, session_id, **_):
        if not (DIR / f"{session_id}.session").exists():
            raise acp.RequestError.resource_not_found(session_id)
        await self.say(session_id, "Played back.")
        return schema.LoadSessionResponse()

    async def cancel(self, **_):
        hear(cancelled=True)
        self.cancelled.set()

    async def update(self, session, **update):
        parsed = schema.SessionNotification.model_validate({"sessionId": session, "update": update})
        await self.client.session_update(session_id=session, update=parsed.update)

    async def say(self, session, text):
        await self.update(
            session, sessionUpdate="agent_message_chunk", content={"type": "text", "text": text}
        )

    async def ask(self, session, call):
        kinds = ("allow_always", "allow_once", "reject_once")
        options = [schema.PermissionOption(option_id=kind, name=kind, kind=kind) for kind in kinds]
        answer = await self.client.request_permission(
            session_id=session, tool_call=schema.ToolCallUpdate.model_validate(call), options=options
        )
        chosen = getattr(answer.outcome, "option_id", "cancelled")
        hear(answer=chosen)
        return chosen

    async def prompt(self, session_id, prompt, **_):
        self.cancelled = asyncio.Event()
        steps, *rest = json.loads((DIR / "script.json").read_text())
        (DIR / "script.json").write_text(json.dumps(rest))
        hear(session=session_id, prompt=[block.text for block in prompt])
        for step in steps:
            match step:
                case {"ask": call, "hang": hang}:
                    chosen = await self.ask(session_id, call)
                    if hang or chosen == "cancelled":
                        await self.cancelled.wait()
                        return schema.PromptResponse(stop_reason="cancelled")
                    status = "completed" if chosen == "allow_once" else "failed"
                    done = {"toolCallId": call["toolCallId"], "status": status, "rawOutput": status}
                    await self.update(session_id, sessionUpdate="tool_call_update", **done)
                case {"write": path}:
                    Path(path).write_text("Written.")
                case {"exit": status}:
                    os._exit(status)
                case str():
                    await self.say(session_id, step)
                case _:
                    await self.update(session_id, **step)
        return schema.PromptResponse(stop_reason="end_turn")


asyncio.run(acp.run_agent(Scripted(), use_unstable_protocol=True))
