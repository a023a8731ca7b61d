"""Encodes a conversation as a JSON request body, reusing the bytes of the previous request where it can."""

import hashlib
import json
import re
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Sequence
from operator import is_
from typing import ClassVar

from orchestrator.config.services import is_openai_itself
from orchestrator.model.items import Call, Entry, Prompt, ReadBlob, Reply, Thinking, ToolDef
from orchestrator.model.team import ModelConfig, OutputSchema
from orchestrator.model.text import utf8
from orchestrator.providers.output_schemas import fits_strict_mode
from orchestrator.providers.turns import (
    ApiTurn,
    Json,
    ModelTurn,
    TurnBuilder,
    TurnRules,
    UserTurn,
    arguments,
    legal_name,
    sendable,
)

json_text = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode
LEGAL_ID = re.compile(r"[a-zA-Z0-9_-]{1,40}")


def _bytes(value: object) -> bytes:
    return utf8(json_text(value))


class Body(ABC):
    """The base `Encoder`. A subclass for each API formats the fixed fields and the two kinds of turn."""

    LIST: ClassVar[str] = "messages"
    THINKING: ClassVar[tuple[str, ...]]
    """The `type` values of the thinking blocks that this API accepts."""

    def __init__(self, prompt: Prompt, image: ReadBlob) -> None:
        self.prompt = prompt
        self.model = prompt.facts.model
        self.read_image = image
        fields = self.fields()
        self._rules = TurnRules(
            lambda block: self.own(block, self.model),
            self.legal_id(self.model),
            has_tools=bool(prompt.tools),
            loops_need_thinking=self.loops_need_thinking(fields),
            sees_images=self.model.images,
        )
        opening = fields.pop(self.LIST, [])
        self._head = _bytes({**fields, self.LIST: opening})[:-2] + (b"," if opening else b"")
        self._restart()

    @abstractmethod
    def fields(self) -> Json: ...

    @abstractmethod
    def user(self, turn: UserTurn) -> list[Json]: ...

    @abstractmethod
    def assistant(self, turn: ModelTurn) -> list[Json]: ...

    def last_user(self, turn: UserTurn) -> list[Json]:
        return self.user(turn)

    def loops_need_thinking(self, fields: Json) -> bool:
        return False

    @classmethod
    def legal_id(cls, model: ModelConfig) -> re.Pattern[str]:
        return LEGAL_ID

    @classmethod
    def own(cls, thinking: Thinking, model: ModelConfig) -> Json | None:
        """Returns the thinking block if `model` wrote it through this API, otherwise None."""
        if thinking.model != model.name:
            return None
        try:
            block = json.loads(thinking.block_json)
        except ValueError:
            return None
        return block if isinstance(block, dict) and block.get("type") in cls.THINKING else None

    @classmethod
    def losses(cls, view: Sequence[Entry], model: ModelConfig) -> list[str]:
        """Describes what in `view` cannot be sent to `model` unchanged, in one phrase for each kind."""
        legal, ids = cls.legal_id(model), set[str]()
        lost: Counter[tuple[str, str]] = Counter()
        for entry in view:
            if not isinstance(entry.item, Reply):
                unsendable = sum(not sendable(image) for image in entry.item.images)
                lost["image", "left out: too large, or not PNG, JPEG, GIF or WebP"] += unsendable
                if not model.images:
                    lost["image", "left out: the model takes none"] += len(entry.item.images) - unsendable
                continue
            for block in entry.item.blocks:
                if isinstance(block, Thinking) and not cls.own(block, model):
                    lost["thinking block", f"of {block.model or 'another model'} dropped"] += 1
                elif isinstance(block, Call):
                    lost["call id", "replaced"] += block.id in ids or not legal.fullmatch(block.id)
                    lost["call", "with malformed arguments quoted"] += arguments(block) is None
                    ids.add(block.id)
        return [f"{n} {noun}{'s' * (n > 1)} {fate}" for (noun, fate), n in lost.items() if n]

    def cache_key(self) -> Json:
        """OpenAI routes requests with the same key to the same cache. Other servers may reject the field."""
        if not is_openai_itself(self.model):
            return {}
        prefix = [self.prompt.system_text, *(tool.name for tool in self.prompt.tools)]
        return {"prompt_cache_key": f"segue-{hashlib.sha256(_bytes(prefix)).hexdigest()[:24]}"}

    @staticmethod
    def parameters(tool: ToolDef) -> Json:
        return {"type": "object", "properties": {}, **json.loads(tool.parameters_json)}

    def function(self, tool: ToolDef) -> Json:
        return {"name": tool.name, "description": tool.description, "parameters": self.parameters(tool)}

    @staticmethod
    def schema(output: OutputSchema) -> Json:
        schema = json.loads(output.json_text)
        named: Json = {"name": legal_name(output.name), "strict": output.strict and fits_strict_mode(schema)}
        if output.description:
            named["description"] = output.description
        return named | {"schema": schema}

    def encode(self, view: Sequence[Entry]) -> bytes:
        if len(view) < len(self._seen) or not all(map(is_, view, self._seen)):
            self._restart()
        try:
            for entry in view[len(self._seen) :]:
                for turn in self._builder.add(entry.item):
                    self._done += self._encode_turn(turn) + b","
                self._seen.append(entry)
        except BaseException:
            # An image that could not be read has left a turn half added.
            self._restart()
            raise
        return b"".join((self._done, _bytes(self.last_user(self._builder.last()))[1:-1], b"]}"))

    def _restart(self) -> None:
        self._seen: list[Entry] = []
        self._builder = TurnBuilder(self._rules)
        self._done = bytearray(self._head)

    def _encode_turn(self, turn: ApiTurn) -> bytes:
        return _bytes(self.user(turn) if isinstance(turn, UserTurn) else self.assistant(turn))[1:-1]
