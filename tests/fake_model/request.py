"""A request to any of the three APIs, in one shape. Parsing waits until something asks."""

import hashlib
import json
import time
from dataclasses import dataclass, field
from functools import cached_property
from urllib.parse import unquote

CLOUDS = {"bedrock": "/invoke-with-response-stream", "vertex": ":streamRawPredict"}
IMAGE_TOKENS = 1000
TEXTS = ("text", "input_text", "output_text")
IMAGES = ("image", "input_image", "image_url")


@dataclass
class Call:
    id: str
    name: str
    json: str

    @property
    def arguments(self):
        return json.loads(self.json)


@dataclass
class Result:
    id: str
    text: str
    error: bool = False
    name: str = ""


@dataclass
class Turn:
    """Everything that one side said before the other spoke. Tool results are on the user's side."""

    role: str
    texts: list[str] = field(default_factory=list)
    calls: list[Call] = field(default_factory=list)
    results: list[Result] = field(default_factory=list)
    thinking: list[str] = field(default_factory=list)
    images: int = 0

    @property
    def text(self):
        return "\n\n".join(self.texts)

    @property
    def pieces(self):
        calls = [f"{call.name} {call.json}" for call in self.calls]
        return [*self.thinking, *(result.text for result in self.results), *self.texts, *calls]


@dataclass(frozen=True)
class Usage:
    input: int = 0
    output: int = 0
    cache_read: int = 0
    cache_write: int = 0
    cache_write_1h: int = 0

    @property
    def context(self):
        return self.input + self.cache_read + self.cache_write


def parts(content):
    return [{"type": "text", "text": content}] if isinstance(content, str) else content or []


def text_of(content):
    return "\n".join(part["text"] for part in parts(content) if part["type"] in TEXTS)


def digest(*values):
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()


def _unmarked(blocks):
    return [{key: value for key, value in block.items() if key != "cache_control"} for block in blocks]


def _no_constant(name):
    raise ValueError(f"{name} is not JSON")


class Request:
    def __init__(self, api, body, headers=None, bytes_per_token=4, path=""):
        self.api = api
        self.path = path
        self.cloud = next((name for name, end in CLOUDS.items() if path.endswith(end)), None)
        self.body = body
        self.headers = headers or {}
        self.arrived = time.monotonic()
        self.replied = None
        """When the reply began to be sent, on the clock of `time.monotonic`."""
        self.reply = None
        self.status = None
        self.refusal = None
        self.usage = None
        """What was billed, or None after an error status."""
        self._bytes_per_token = bytes_per_token

    def __repr__(self):
        return f"<{self.api} request of {len(self.body)} bytes: {self.refusal or self.status}>"

    @cached_property
    def json(self):
        return json.loads(self.body.decode(), parse_constant=_no_constant)

    @property
    def model(self):
        if self.cloud:
            return unquote(self.path.removesuffix(CLOUDS[self.cloud]).rpartition("/")[2])
        return self.json["model"]

    @property
    def max_tokens(self):
        names = ("max_tokens", "max_output_tokens", "max_completion_tokens")
        return next((self.json[name] for name in names if name in self.json), None)

    @cached_property
    def items(self):
        items = self.json["input" if self.api == "responses" else "messages"]
        return [{"role": "user", "content": items}] if isinstance(items, str) else items

    @cached_property
    def system(self):
        texts = [text_of(self.json.get("system") or self.json.get("instructions"))]
        texts += [text_of(i.get("content")) for i in self.items if i.get("role") in ("system", "developer")]
        return "\n".join(filter(None, texts))

    @cached_property
    def definitions(self):
        """Each tool's definition, by name."""
        tools = [tool.get("function", tool) for tool in self.json.get("tools") or ()]
        return {tool.get("name") or tool["type"]: tool for tool in tools}

    @property
    def tools(self):
        return list(self.definitions)

    @cached_property
    def messages(self):
        turns, names = [], {}
        for item in self.items:
            kind, role = item.get("type", "message"), item.get("role")
            if role in ("system", "developer"):
                continue
            told = role in ("user", "tool") or kind.endswith("_output")
            side = "user" if told else "assistant"
            if not turns or turns[-1].role != side:
                turns.append(Turn(side))
            _read(item, turns[-1])
        for turn in turns:
            names.update((call.id, call.name) for call in turn.calls)
            for result in turn.results:
                result.name = names.get(result.id, "")
        return turns

    @property
    def last_text(self):
        """What the user's side said since the last reply, without tool results."""
        return self.messages[-1].text

    @property
    def results(self):
        """The results of the last reply's calls."""
        return self.messages[-1].results

    @property
    def last_result(self):
        return "\n".join(it.text for it in self.results)

    @property
    def round(self):
        """How many replies the request holds: 0 at first, and fewer again after a compaction."""
        return sum(turn.role == "assistant" for turn in self.messages)

    @cached_property
    def text(self):
        """Everything in the request that a model would read, but for the tools."""
        return "\n".join([self.system, *(piece for turn in self.messages for piece in turn.pieces)])

    def count(self, *texts):
        return int(-(-sum(len(text.encode(errors="replace")) for text in texts) // self._bytes_per_token))

    @cached_property
    def sizes(self):
        """Tokens of the system prompt with the tools, then of each turn."""
        tools = json.dumps(self.json["tools"], separators=(",", ":")) if self.json.get("tools") else ""
        turns = [3 + self.count(*turn.pieces) + IMAGE_TOKENS * turn.images for turn in self.messages]
        return [self.count(self.system, tools), *turns]

    @property
    def tokens(self):
        return sum(self.sizes)

    @cached_property
    def prefixes(self):
        """A hash of all that precedes each item, and lastly of the whole request."""
        fixed = [_unmarked(parts(self.json.get(key))) for key in ("system", "instructions", "tools")]
        hashes = [digest(self.model, fixed)]
        for item in self.items:
            hashes.append(digest(hashes[-1], {**item, "content": _unmarked(parts(item.get("content")))}))
        return hashes

    def signature(self, thinking, at=-1):
        """Anthropic binds a block to its prefix. OpenAI binds it only to the model."""
        return digest(self.prefixes[at] if self.api == "anthropic" else self.model, thinking)


def _read(item, turn):
    def result(id, content, error=None):
        text = text_of(content)
        turn.results.append(Result(id, text, text.startswith("[Error]") if error is None else error))
        turn.images += sum(part["type"] in IMAGES for part in parts(content))

    kind = item.get("type", "message")
    if item.get("role") == "tool":
        return result(item["tool_call_id"], item["content"])
    if kind.endswith("_call_output"):
        return result(item["call_id"], item["output"])
    if kind in ("function_call", "custom_tool_call"):
        return turn.calls.append(
            Call(item["call_id"], item["name"], item.get("arguments", item.get("input")))
        )
    if kind == "reasoning":
        return turn.thinking.append("".join(part["text"] for part in item["summary"]))
    turn.thinking += [detail["text"] for detail in item.get("reasoning_details") or ()]
    if item.get("reasoning_content", "").strip():
        turn.thinking.append(item["reasoning_content"])
    for part in parts(item.get("content")):
        if part["type"] in TEXTS:
            turn.texts.append(part["text"])
        elif part["type"] in IMAGES:
            turn.images += 1
        elif part["type"] == "thinking":
            turn.thinking.append(part["thinking"])
        elif part["type"] == "tool_use":
            turn.calls.append(Call(part["id"], part["name"], json.dumps(part["input"], ensure_ascii=False)))
        elif part["type"] == "tool_result":
            result(part["tool_use_id"], part.get("content"), part.get("is_error", False))
    for call in item.get("tool_calls") or ():
        turn.calls.append(Call(call["id"], call["function"]["name"], call["function"]["arguments"]))
    return None
