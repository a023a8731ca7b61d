"""Writes a session and its sub-agents in Harbor's Agent Trajectory Interchange Format (ATIF)."""

from collections.abc import Mapping, Sequence
from importlib.metadata import version

from orchestrator.model.costs import total
from orchestrator.model.items import Call, Image, Message, ReadBlob, Reply, Thinking, ToolResult, Usage
from orchestrator.providers.turns import arguments
from orchestrator.queries.trajectory import Change, Instructions, Step, Trajectory
from orchestrator.transcripts.redact import Redaction
from orchestrator.transcripts.values import Json, iso
from orchestrator.verbs.share.fine_tuning import tool_definition

_FROM_USER = ("user", "pin", "parent", "imported")
_MANAGEMENT = {"compaction": "compaction", "fork": "injection", "merge": "injection", "transfer": "injection"}
_NOTES = (
    "Token totals count this session's own model calls, including summaries, which have no step. "
    "The total cost also counts its sub-agents."
)


def _given(**fields: object) -> Json:
    """ATIF leaves out what is unknown or empty."""
    return {name: value for name, value in fields.items() if value not in (None, "", [], {})}


class Atif:
    def __init__(self, family: Mapping[str, Trajectory], redaction: Redaction, blob: ReadBlob) -> None:
        """`family` has every session to write, by id. Each has at least one step."""
        self._family, self._redaction, self._blob = family, redaction, blob

    def document(self, session: str) -> Json:
        whole, clean = self._family[session], self._redaction
        setup, steps = whole.state.setup, self._steps(whole.steps)
        below = [self.document(id) for id, it in self._family.items() if it.state.setup.parent == session]
        return _given(
            schema_version="ATIF-v1.7",
            session_id=session,
            trajectory_id=session,
            agent=_given(
                name="segue",
                version=version("segue"),
                model_name=clean.text(whole.model or ""),
                tool_definitions=[tool_definition(clean.tool(tool)) for tool in whole.tools.values()],
                extra=_given(agent=clean.text(setup.agent)),
            ),
            steps=steps,
            notes=_NOTES,
            final_metrics=_given(
                **{f"total_{name}": count for name, count in _tokens(whole.usages).items()},
                total_cost_usd=total(
                    [whole.cost, *(each["final_metrics"].get("total_cost_usd") for each in below)]
                ),
                total_steps=len(steps),
            ),
            extra=_given(
                title=clean.text(setup.title),
                cwd=clean.text(setup.cwd),
                status=whole.state.status,
                imported_from=(setup.source or "").partition(":")[0],
            ),
            subagent_trajectories=below,
        )

    def _steps(self, steps: Sequence[Step]) -> list[Json]:
        written: list[Json] = []
        asked: dict[str, Json] = {}
        for step in steps:
            content = step.content
            if isinstance(content, ToolResult) and (caller := asked.get(content.call)):
                result = {"source_call_id": content.call} | self._result(content, step.children)
                caller.setdefault("observation", {"results": []})["results"].append(result)
                continue
            body = self._body(step)
            if step.copied:
                body["is_copied_context"] = True
            if not step.live:
                body.setdefault("extra", {})["in_context"] = False
            written.append({"step_id": len(written) + 1, "timestamp": iso(step.at), **body})
            if isinstance(content, Reply):
                asked |= {call.id: written[-1] for call in content.calls}
        return written

    def _body(self, step: Step) -> Json:
        text = self._redaction.text
        match content := step.content:
            case Instructions():
                return {"source": "system", "message": text(content.text)}
            case Change():
                kind = _MANAGEMENT.get(content.kind, "pruning")
                boundary = "replace" if content.restarts else "append" if kind == "injection" else "truncate"
                return _given(
                    observation=content.summary and {"results": [{"content": text(content.summary)}]},
                    extra={"context_management": {"type": kind, "boundary": boundary}, "kind": content.kind},
                ) | {"source": "system", "message": text(content.text)}
            case Message():
                return {
                    "source": "user" if content.origin in _FROM_USER else "system",
                    "message": self._shown(content),
                    "extra": _given(origin=content.origin, images=self._urls(content.images)),
                }
            case ToolResult():
                # An imported transcript may begin after the call.
                results = [self._result(content, step.children)]
                return {"source": "system", "message": "", "observation": {"results": results}}
            case Reply():
                return self._reply(step, self._redaction.reply(content))

    def _reply(self, step: Step, reply: Reply) -> Json:
        thoughts = (block.readable for block in reply.blocks if isinstance(block, Thinking))
        return {"source": "agent", "message": reply.text} | _given(
            model_name=self._redaction.text(step.model or ""),
            reasoning_content="\n".join(filter(None, thoughts)),
            tool_calls=list(map(_call, reply.calls)),
            metrics=_given(
                **_tokens([step.usage] if step.usage else []),
                cost_usd=step.cost,
                extra=step.usage and _given(cache_creation_input_tokens=step.usage.cache_write or None),
            ),
        )

    def _result(self, result: ToolResult, children: Sequence[str]) -> Json:
        return {"content": self._shown(result)} | _given(
            subagent_trajectory_ref=[
                {"trajectory_id": child, "session_id": child} for child in children if child in self._family
            ],
            extra=_given(is_error=result.error or None, images=self._urls(result.images)),
        )

    def _shown(self, item: Message | ToolResult) -> str:
        """An image part must name a file or a web address, and this document has to stand alone."""
        notes = (f"\n[An image: {image.media_type}, {image.size} bytes.]" for image in item.images)
        return self._redaction.text(item.text) + "".join(notes)

    def _urls(self, images: Sequence[Image]) -> list[str]:
        return [image.data_url(self._blob) for image in images]


def _call(call: Call) -> Json:
    parsed = arguments(call)
    given = {"malformed_arguments": call.arguments} if parsed is None else parsed
    return {"tool_call_id": call.id, "function_name": call.name, "arguments": given}


def _tokens(usages: Sequence[Usage]) -> dict[str, int]:
    if not usages:
        return {}
    return {
        "prompt_tokens": sum(usage.context for usage in usages),
        "completion_tokens": sum(usage.output for usage in usages),
        "cached_tokens": sum(usage.cache_read for usage in usages),
    }
