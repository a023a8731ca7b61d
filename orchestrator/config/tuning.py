"""A model's settings as request fields, with a note for each that cannot be sent as written."""

import json
import re
from dataclasses import dataclass, field
from typing import Any

from orchestrator.model.team import Model

_LEVELS = {"minimal": 1024, "low": 2048, "medium": 8192, "high": 16384, "xhigh": 24576, "max": 32000}
_LEAST_BUDGET = 1024
# Claude up to 4.5 thinks only when it is given a number of tokens. Later models take a level.
_OLDER_CLAUDE = re.compile(r"claude-(3|[a-z]+-4([-.][015])?(?![-.]?\d\b))")
_OPENAI_REASONS = re.compile(r"o\d|gpt-([5-9]|\d\d)|codex")
_OPENAI_PLAIN = re.compile(r"gpt-[34]|chatgpt")
SAMPLING = ("temperature", "top_p", "frequency_penalty", "presence_penalty")
_OURS = (
    *("model", "messages", "input", "system", "instructions", "tools", "stream", "store", "background"),
    *(
        "previous_response_id",
        "conversation",
        "n",
        "max_tokens",
        "max_output_tokens",
        "max_completion_tokens",
    ),
)


@dataclass
class Tuning:
    fields: dict[str, Any] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    def merged(self, fields: dict[str, Any]) -> dict[str, Any]:
        return _merge(fields, self.fields)


def adjustments(model: Model) -> list[str]:
    """Warnings for the settings that this model does not take as they were written."""
    most = model.max_tokens or (model.context_size and model.context_size // 4)
    return [] if model.api in ("acp", "plugin") else tuning(model, most).notes


def thinking_tokens(model: Model) -> int:
    """How many tokens of a reply the settings give to thinking."""
    budget = model.thinking_budget
    if budget in (-1, "adaptive"):
        return _LEVELS["medium"]
    return budget if isinstance(budget, int) else _LEVELS.get(budget or "", 0)


def headers(model: Model) -> dict[str, str]:
    older_thinker = model.api == "anthropic" and thinking_tokens(model) and _OLDER_CLAUDE.search(model.model)
    if older_thinker and json.loads(model.options_json).get("interleaved_thinking", True):
        return {"anthropic-beta": "interleaved-thinking-2025-05-14"}
    return {}


def tuning(model: Model, max_tokens: int | None, has_tools: bool = True) -> Tuning:
    result = Tuning()
    _sampling(model, result)
    if model.api == "anthropic":
        _claude_thinking(model, max_tokens, result)
    else:
        _openai_thinking(model, result)
    if model.parallel_tool_calls is not None and has_tools:
        if model.api == "anthropic":
            choice = {"type": "auto", "disable_parallel_tool_use": not model.parallel_tool_calls}
            result.fields["tool_choice"] = choice
        else:
            result.fields["parallel_tool_calls"] = model.parallel_tool_calls
    if not model.track_usage and model.api != "chat":
        result.notes.append(f"`track_usage: false` has no effect: {model.name} always reports usage.")
    result.fields = _merge(result.fields, _options(model, result.notes))
    if not has_tools:
        result.fields.pop("tool_choice", None)
    return result


def _merge(base: dict[str, Any], over: dict[str, Any]) -> dict[str, Any]:
    merged = dict(base)
    for key, value in over.items():
        old = merged.get(key)
        merged[key] = _merge(old, value) if isinstance(old, dict) and isinstance(value, dict) else value
    return merged


def _options(model: Model, notes: list[str]) -> dict[str, Any]:
    options = {}
    for key, value in json.loads(model.options_json).items():
        if key in _OURS:
            notes.append(f"`provider_opts.{key}` is not sent, because Segue decides that field.")
        elif key == "interleaved_thinking":
            if model.api != "anthropic" or not (value or _OLDER_CLAUDE.search(model.model)):
                notes.append(f"`provider_opts.{key}` has no effect: {model.name} has no such switch.")
        elif key == "rerank_prompt":
            notes.append(f"`provider_opts.{key}` has no effect, because Segue has no RAG.")
        else:
            options[key] = value
    return options


def _sampling(model: Model, result: Tuning) -> None:
    reasons = model.provider == "openai" and _OPENAI_REASONS.match(model.model)
    refused = model.api == "anthropic" or (reasons and model.thinking_budget not in (0, "none"))
    for key in SAMPLING:
        if (value := getattr(model, key)) is None:
            continue
        if refused:
            result.notes.append(f"`{key}` is not sent, because {model.name} refuses it. Remove it.")
        else:
            result.fields[key] = value


def _level(model: Model, notes: list[str]) -> str:
    tokens = thinking_tokens(model)
    if isinstance(model.thinking_budget, str) or not tokens:
        return str(model.thinking_budget or "none")
    level = next((name for name in ("low", "medium") if tokens <= _LEVELS[name]), "high")
    notes.append(f"`thinking_budget: {tokens}` is sent as `{level}`, because {model.name} takes a level.")
    return level


def _claude_thinking(model: Model, max_tokens: int | None, result: Tuning) -> None:
    if model.thinking_budget is None:
        return
    if _OLDER_CLAUDE.search(model.model):
        if not (asked := thinking_tokens(model)):
            return
        tokens = max(asked, _LEAST_BUDGET)
        if max_tokens is not None and tokens >= max_tokens:
            tokens = max(max_tokens // 2, _LEAST_BUDGET) if max_tokens > _LEAST_BUDGET else 0
        if tokens != asked:
            result.notes.append(
                f"`thinking_budget` is sent as {tokens}: it must be at least 1024, and below `max_tokens`."
            )
        if tokens:
            result.fields["thinking"] = {"type": "enabled", "budget_tokens": tokens}
        return
    result.fields["thinking"] = {"type": "adaptive"}
    if model.thinking_budget in (-1, "adaptive"):
        return
    level = _level(model, result.notes)
    if level in ("none", "minimal"):
        level = "low"
        result.notes.append(f"`thinking_budget` is sent as `low`, the least that {model.name} takes.")
    result.fields["output_config"] = {"effort": level}


def _openai_thinking(model: Model, result: Tuning) -> None:
    budget = model.thinking_budget
    if model.provider == "openai" and _OPENAI_PLAIN.match(model.model):
        if thinking_tokens(model):
            result.notes.append(f"`thinking_budget` is not sent, because {model.name} does not reason.")
        return
    if model.api == "responses":
        result.fields["include"] = ["reasoning.encrypted_content"]
    if budget in (None, -1, "adaptive"):
        # With no field the model decides, which is what these ask for.
        return
    if model.api == "responses":
        result.fields["reasoning"] = {"effort": _level(model, result.notes)}
    elif isinstance(budget, int) and model.provider in ("google", "gemini"):
        result.fields["extra_body"] = {"google": {"thinking_config": {"thinking_budget": budget}}}
    elif isinstance(budget, int) and budget and model.provider == "openrouter":
        result.fields["reasoning"] = {"max_tokens": budget}
    else:
        result.fields["reasoning_effort"] = _level(model, result.notes)
