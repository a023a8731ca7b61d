"""Message content as Gemini's API spells it. Gemini CLI and Qwen Code store it so."""

from orchestrator.model.items import Usage
from orchestrator.transcripts.assembly import Assembly
from orchestrator.transcripts.content import Content, add_image, call, plain
from orchestrator.transcripts.values import Json, count, fields, json_text, listed, warn_unknown


def read_parts(value: object, warnings: list[str]) -> Content:
    content = Content()
    for part in listed(value) or [value or ""]:
        part = {"text": part} if isinstance(part, str) else fields(part)
        if "functionCall" in part:
            made = fields(part["functionCall"])
            content.blocks.append(call(made.get("id"), made.get("name"), made.get("args")))
        elif "functionResponse" in part:
            content.results.append(fields(part["functionResponse"]))
        elif "inlineData" in part:
            add_image(content, fields(part["inlineData"]), warnings)
        elif "text" in part:
            (content.add_thinking if part.get("thought") else content.add_text)(part["text"])
        elif kinds := part.keys() - {"thoughtSignature", "thought"}:
            warn_unknown(warnings, "part", min(kinds))
    return content


def add_result(out: Assembly, call_id: str, answer: Json, failed: bool = False) -> None:
    response = fields(answer.get("response"))
    said = response.get("error") or response.get("output", response)
    out.result(
        call_id,
        plain(said if isinstance(said, str) else json_text(said)),
        error=failed or "error" in response,
    )


def usage_of(prompt: object, cached: object, *output: object) -> Usage | None:
    """The prompt's count includes what was cached."""
    usage = Usage(
        input=max(0, count(prompt) - count(cached)), cache_read=count(cached), output=sum(map(count, output))
    )
    return usage if usage != Usage() else None
