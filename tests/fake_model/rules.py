"""What the hosted APIs refuse."""

import base64
import json
import re

from tests.fake_model.request import Request, parts

NAME = re.compile(r"[a-zA-Z0-9_-]{1,128}")
MEDIA = ("image/png", "image/jpeg", "image/gif", "image/webp")
OLDER_CLAUDE = ("claude-3", "-4-0", "-4-1", "-4-5", "-4-2025")
STALE = "Invalid `signature` in `thinking` block: it is bound to a different conversation"
UNREADABLE = "invalid_encrypted_content: The encrypted content could not be verified."
ANTHROPIC_FIELDS = {
    *("model", "messages", "max_tokens", "system", "tools", "tool_choice", "stream", "thinking", "metadata"),
    *("cache_control", "output_config", "stop_sequences", "service_tier", "speed", "inference_geo"),
    *("container", "diagnostics"),
}


class Refused(Exception):
    pass


def need(condition, message):
    if not condition:
        raise Refused(message)


def check(api, body):
    """Why `api` (anthropic, responses or chat) would answer 400 to `body`, or None. Size is not judged."""
    return judge(Request(api, body))


def judge(request):
    try:
        if re.search(rb"\\u[dD][89a-fA-F]", request.body):
            json.dumps(request.json, ensure_ascii=False).encode()
        need(request.model, "model: Field required")
        need(request.items, "messages: at least one message is required")
        need(len(request.tools) == len(request.json.get("tools") or ()), "tools: names must be unique")
        for name in request.tools:
            need(NAME.fullmatch(name), f"tools: the name {name!r} does not match the pattern")
        for key in ("tool_choice", "parallel_tool_calls") if request.api != "responses" else ():
            need(request.tools or key not in request.json, f"{key} is only allowed when tools are specified")
        {"anthropic": _anthropic, "responses": _responses, "chat": _chat}[request.api](request)
        _pairs(request)
    except Refused as refusal:
        return str(refusal)
    except ValueError as error:
        return f"The request body is not valid: {error}"
    except (KeyError, TypeError, AttributeError, IndexError) as error:
        return f"The request body has the wrong shape: {error!r}"
    return None


def _pairs(request):
    longest = {"anthropic": 256, "responses": 64, "chat": 40}[request.api]
    seen, owed = set(), []
    need(request.messages, "messages: at least one message is required")
    for turn in request.messages:
        for result in turn.results:
            need(
                result.id in owed,
                f"unexpected or repeated tool result {result.id!r}: no open call has its id",
            )
            owed.remove(result.id)
        need(not owed, f"tool calls were found without results immediately after: {owed}")
        for call in turn.calls:
            need(re.fullmatch(r"[a-zA-Z0-9_-]+", call.id), f"call id {call.id!r} does not match the pattern")
            need(len(call.id) <= longest, f"call id is longer than {longest} characters")
            need(call.id not in seen, f"call ids must be unique: {call.id!r}")
            need(NAME.fullmatch(call.name), f"the tool name {call.name!r} does not match the pattern")
            seen.add(call.id)
            owed.append(call.id)
    need(request.messages[-1].role == "user", "The conversation must end with a user message.")


def _image(media_type, data):
    need(media_type in MEDIA, f"unsupported image type {media_type!r}")
    need(len(data) <= 5 * 2**20, "image exceeds 5 MB maximum")
    need(base64.b64decode(data, validate=True), "image cannot be empty")


def _data_url(url):
    head, _, data = url.partition(";base64,")
    _image(head.removeprefix("data:"), data)


def _anthropic(request):
    body = request.json
    for key in ("temperature", "top_p", "top_k"):
        need(key not in body, f"`{key}` is not supported for this model")
    # Betas bring fields of their own, and Claude Code uses several.
    if "anthropic-beta" not in request.headers:
        need(
            body.keys() <= ANTHROPIC_FIELDS,
            f"{body.keys() - ANTHROPIC_FIELDS}: Extra inputs are not permitted",
        )
    need(body["max_tokens"] >= 1, "max_tokens: must be at least 1")
    for tool in body.get("tools") or ():
        need("type" in tool or tool["input_schema"]["type"] == "object", "input_schema.type must be 'object'")
    blocks = [*parts(body.get("system")), *(body.get("tools") or ())]
    said = False
    for at, message in enumerate(request.items):
        role, content = message["role"], parts(message["content"])
        need(role in ("user", "assistant", "system"), f"messages.{at}: unexpected role {role!r}")
        need(content or role == "system", f"messages.{at}: all messages must have non-empty content")
        need(
            role == "user" or not content or "thinking" not in content[-1]["type"],
            "final block is `thinking`",
        )
        said = said and role != "assistant"
        for block in content:
            blocks.append(block)
            kind = block["type"]
            need(role == "assistant" or kind not in ("tool_use", "thinking"), f"`{kind}` in a user message")
            if kind == "tool_result":
                need(role == "user" and not said, f"messages.{at}: `tool_result` blocks must come first")
                need(block.get("content") or not block.get("is_error"), "an error result cannot be empty")
                blocks += block["content"] if isinstance(block.get("content"), list) else []
            elif kind == "tool_use":
                need(isinstance(block["input"], dict), "tool_use.input: Input should be a valid dictionary")
                need(request.tools, "Requests with `tool_use` blocks must define `tools`.")
            elif kind == "thinking":
                need(
                    block["signature"] == request.signature(block["thinking"], at), f"messages.{at}: {STALE}"
                )
            elif role == "user":
                said = True
    for block in blocks:
        if block.get("type") == "text":
            need(block["text"].strip(), "text content blocks must contain non-whitespace text")
        elif block.get("type") == "image":
            _image(block["source"]["media_type"], block["source"]["data"])
        need(block.get("type") not in ("reasoning", "input_text", "image_url"), "unknown block type")
    markers = sum(bool(block.get("cache_control")) for block in [body, *blocks])
    need(markers <= 4, f"A maximum of 4 blocks with cache_control may be provided. Found {markers}.")
    need(request.messages[0].role == "user", "messages: the first message must use the user role")
    _claude_thinking(request)


def _claude_thinking(request):
    body = request.json
    older = any(mark in request.model for mark in OLDER_CLAUDE)
    mode = (body.get("thinking") or {}).get("type")
    forced = (body.get("tool_choice") or {}).get("type") in ("any", "tool")
    need(not forced or (older and mode != "enabled"), "forced `tool_choice` is not supported for this model")
    need(older or mode != "disabled", "`thinking.type.disabled` is not supported for this model")
    need(not older or mode != "adaptive", "adaptive thinking is not supported for this model")
    effort = (body.get("output_config") or {}).get("effort")
    need(effort in (None, "low", "medium", "high", "xhigh", "max"), f"output_config.effort: {effort!r}")
    if mode != "enabled":
        return
    budget = body["thinking"]["budget_tokens"]
    need(1024 <= budget < body["max_tokens"], "budget_tokens must be at least 1024 and below max_tokens")
    turns, at = request.messages, len(request.messages) - 1
    while at >= 2 and turns[at].results:
        at -= 2
    if older and turns[-1].results:
        need(turns[at + 1].thinking, "Expected `thinking`: a tool loop must start with a thinking block")


def _sampling(request, effort):
    if re.match(r"gpt-5|o\d", request.model) and effort != "none":
        for key in ("temperature", "top_p"):
            need(key not in request.json, f"Unsupported parameter: '{key}' is not supported with this model.")


def _responses(request):
    body = request.json
    need(body.get("max_output_tokens", 16) >= 16, "max_output_tokens: integer below minimum value 16")
    for key in ("messages", "max_tokens", "frequency_penalty", "presence_penalty", "response_format"):
        need(key not in body, f"Unknown parameter: '{key}'.")
    _sampling(request, (body.get("reasoning") or {}).get("effort"))
    for item, following in zip(request.items, [*request.items[1:], {"role": "user"}], strict=True):
        kind = item.get("type", "message")
        need(kind not in ("thinking", "redacted_thinking"), f"Invalid value: {kind!r}")
        if kind == "reasoning":
            summary = "".join(part["text"] for part in item["summary"])
            need(item.get("encrypted_content") == request.signature(summary), UNREADABLE)
            alone = following.get("role") == "user"
            need(not alone, "Item of type 'reasoning' was provided without its required following item.")
        elif kind == "function_call":
            need(isinstance(item["arguments"], str), "arguments: expected a string")
        content = item.get("content") if kind == "message" else item.get("output")
        allowed = (
            ("output_text", "refusal") if item.get("role") == "assistant" else ("input_text", "input_image")
        )
        for part in content if isinstance(content, list) else ():
            need(part["type"] in allowed, f"Invalid value: {part['type']!r}. Supported values are {allowed}.")
            if part["type"] == "input_image":
                _data_url(part["image_url"])


def _chat(request):
    need(request.json.get("stream") or "stream_options" not in request.json, "stream_options needs stream")
    _sampling(request, request.json.get("reasoning_effort"))
    previous = None
    for at, message in enumerate(request.items):
        role, content = message["role"], message.get("content")
        need(role in ("system", "developer", "user", "assistant", "tool"), f"unexpected role {role!r}")
        need(role != "tool" or previous in ("assistant", "tool"), "a 'tool' message must follow 'tool_calls'")
        need(content or role == "tool" or message.get("tool_calls"), f"messages.{at}: content is required")
        need(message.get("tool_calls") != [], f"messages.{at}.tool_calls: empty array")
        # Many chat templates insist on this, though OpenAI does not.
        need(role != previous or role == "tool", "Conversation roles must alternate")
        for call in message.get("tool_calls") or ():
            need(isinstance(json.loads(call["function"]["arguments"]), dict), "arguments must be an object")
        for part in parts(content):
            need(
                part["type"] == "text" or (part["type"], role) == ("image_url", "user"),
                "invalid content part",
            )
            if part["type"] == "image_url":
                _data_url(part["image_url"]["url"])
        previous = role
