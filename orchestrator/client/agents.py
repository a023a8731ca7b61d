"""This module defines `Agent` and `Model`, and converts them to the same data as an agent file."""

import os
import secrets
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, TypedDict, Unpack

from pydantic import BaseModel
from typing_extensions import TypeVar

from orchestrator.client.functions import Function, Untitled
from orchestrator.client.identity import import_name, salted
from orchestrator.client.output_defaults import may_vary
from orchestrator.client.remote_tools import not_importable
from orchestrator.config.core_tools import CORE_TOOLS
from orchestrator.model.binding import Code
from orchestrator.model.errors import BadInput
from orchestrator.model.team import Team
from orchestrator.transport.protocol import Transport

if TYPE_CHECKING:
    from orchestrator.agent_file.load import LoadedTeam

Output = TypeVar("Output", bound=BaseModel, default=Any, covariant=True)

_MAX_VERSION = 100
_SHARED = ("providers", "models", "mcps")
_OF_THE_TEAM = ("permissions", "budget")
_SAID_BY_SCHEMA = {
    *("model", "model-fields", "model-field", "definitions", "definition-ref", "default", "nullable"),
    *("union", "any", "none", "bool", "int", "float", "str", "literal", "enum", "list", "dict"),
}
_Section = Mapping[str, Any]


class ModelKeys(TypedDict, total=False):
    """The other keys of a model in an agent file. A test keeps them in step with its reader."""

    api_type: str | None
    auth: _Section | None
    bypass_models_gateway: bool | None
    capabilities: Mapping[str, bool] | None
    compaction_model: "str | Model | None"
    compaction_threshold: float | None
    cost: Mapping[str, float] | None
    frequency_penalty: float | None
    headers: Mapping[str, str] | None
    max_tokens: int | None
    parallel_tool_calls: bool | None
    presence_penalty: float | None
    provider_opts: _Section | None
    requests_per_minute: float | None
    task_budget: int | _Section | None
    temperature: float | None
    thinking_budget: int | str | None
    title_model: str | None
    top_p: float | None
    track_usage: bool | None
    unload_api: str | None


class AgentKeys(TypedDict, total=False):
    """The other keys of an agent in an agent file. A test keeps them in step with its reader."""

    add_date: bool
    add_description_parameter: bool
    add_environment_info: bool
    add_prompt_files: Sequence[str]
    background_compaction: bool
    budgets: Sequence[str] | Mapping[str, _Section]
    commands: _Section | Sequence[_Section]
    compaction_model: "str | Model | None"
    compaction_threshold: float | None
    fallback: _Section | None
    force_handoff: "str | Agent | None"
    harness: _Section | None
    hooks: _Section | None
    instruction_file: str | Sequence[str] | None
    max_consecutive_tool_calls: int
    max_iterations: int
    max_old_tool_call_tokens: int
    max_tool_result_tokens: int
    num_history_items: int
    permissions: Mapping[str, Sequence[str]] | None
    readonly: bool
    redact_secrets: bool | None
    session_compaction: bool
    skills: bool | Sequence[str | _Section]
    structured_output: _Section | None
    welcome_message: str
    worktree: bool
    # In a file, these are at the top level.
    budget: _Section
    mcps: Mapping[str, _Section]
    models: Mapping[str, _Section]
    providers: Mapping[str, _Section]


class Model:
    """A model with custom settings. It takes the same keys as a model in an agent file."""

    def __init__(
        self,
        *,
        provider: str,
        model: str = "",
        base_url: str | None = None,
        token_key: str | None = None,
        **keys: Unpack[ModelKeys],
    ) -> None:
        given = {"provider": provider, "model": model, "base_url": base_url, "token_key": token_key, **keys}
        self._keys: dict[str, Any] = {key: value for key, value in given.items() if value is not None}

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self._keys['provider']}/{self._keys['model']}>"


class Agent(Generic[Output]):
    """An agent defined in code. It takes the same keys as an agent in an agent file.

    `tools` are functions that run in this program. `output` is a pydantic model that the final reply must
    fit. A call runs only in a program whose agent has the `version` that the session has. Sub-agents without
    one have this agent's. The type parameter covers the outputs of `handoffs` too, which may end the turn.
    """

    def __init__(
        self,
        name: str,
        *,
        version: str = "",
        model: str | Model = "auto",
        instruction: str = "",
        description: str = "",
        tools: Sequence[Callable[..., Any]] = (),
        output: type[Output] | None = None,
        sub_agents: Sequence["Agent"] = (),
        handoffs: Sequence["Agent[Output] | str"] = (),
        toolsets: Sequence[Mapping[str, Any]] = (),
        **keys: Unpack[AgentKeys],
    ) -> None:
        if output is not None and not (isinstance(output, type) and issubclass(output, BaseModel)):
            raise BadInput(f"The output of {name} is not a pydantic model.", "Put it in a field of one.")
        if not (isinstance(version, str) and version.isprintable() and len(version) <= _MAX_VERSION):
            raise BadInput(
                f"The version of {name} is not a string of up to {_MAX_VERSION} printable characters."
            )
        self.name, self.version = name, version
        self._output: type[BaseModel] | None = output
        self._id = secrets.token_hex(8)
        self._served: dict[str, str] = {}
        """Once it is served, the fingerprint of each tool that has one."""
        self._functions: dict[str, Function] = {}
        for function in map(Function, tools):
            if function.name in self._functions or function.name in CORE_TOOLS:
                remedy = "Give this one another, with `segue.tool(name=...)`."
                raise BadInput(f"{name} already has a tool with the name {function.name}.", remedy)
            if function.remote and not import_name(function._function):
                raise not_importable(function.name)
            self._functions[function.name] = function
        self._below = [each for each in (*sub_agents, *handoffs) if isinstance(each, Agent)]
        functions = {function.name: function.entry() for function in self._functions.values()}
        self._keys: dict[str, Any] = {
            "model": model,
            "instruction": instruction,
            "description": description,
            "sub_agents": list(sub_agents),
            "handoffs": list(handoffs),
            # The program's tools come first, so that each keeps its name whatever a toolset offers.
            "toolsets": [*([{"type": "program", "functions": functions}] if functions else []), *toolsets],
            **({"structured_output": _structured(output)} if output else {}),
            **keys,
        }

    def __repr__(self) -> str:
        return f"<Agent {self.name}>"


AgentSource = Agent[Output] | str | os.PathLike[str]
"""An agent, or the path of an agent file."""


def members(top: Agent) -> dict[str, Agent]:
    found, todo = dict[str, Agent](), [top]
    for agent in todo:
        if agent.name not in found:
            found[agent.name] = agent
            todo += agent._below
        elif found[agent.name] is not agent:
            raise BadInput(f"Two agents under {top.name} are named {agent.name}.", "Rename one.")
    return found


def parts_of(agent: Agent) -> dict[str, object]:
    """Returns what runs in the program: each tool by its name, and the output type under the empty name."""
    tools: dict[str, object] = {name: each._function for name, each in agent._functions.items()}
    return tools | {"": agent._output} if agent._output else tools


def has_parts(top: Agent) -> bool:
    return any(map(parts_of, members(top).values()))


def identity_of(agent: Agent, tool: str, code: str) -> str:
    """Returns what is the same for this tool in every program that may stand in for this one, if any may."""
    return import_name(parts_of(agent)[tool]) or salted(agent._served.get(tool), code)


def code_of(top: Agent) -> Code | None:
    found = {
        f"{name}/{tool}": identity_of(agent, tool, top._id)
        for name, agent in members(top).items()
        for tool in parts_of(agent)
    }
    return Code(id=top._id, shared={key: it for key, it in found.items() if it}) if found else None


def team_of(source: AgentSource, transport: Transport, models: Sequence[str] = ()) -> Team:
    # Imported late, so that a program that only reads starts faster.
    from orchestrator.client.teams import find_team
    from orchestrator.config.names import agent_path

    if not isinstance(source, Agent):
        return find_team(transport, agent_path(os.fspath(source)), models)[0]
    checked = _load(source, transport, models)
    for warning in checked.warnings:
        warnings.warn(warning, stacklevel=3)
    versions = {name: agent.version for name, agent in members(source).items()}
    agents = {
        name: agent.model_copy(update={"version": versions.get(name) or source.version})
        for name, agent in checked.team.agents.items()
    }
    own = {"default_agent": source.name, "agents": agents, "code": code_of(source)}
    return checked.team.model_copy(update=own)


def carry_secrets(agent: object, transport: Transport) -> None:
    """Lets this client resume the agent's sessions, which may wait for the secrets that it spells out."""
    if isinstance(agent, Agent):
        with suppress(BadInput):  # A program that only runs the tools needs no model.
            _load(agent, transport)


def _load(agent: Agent, transport: Transport, models: Sequence[str] = ()) -> "LoadedTeam":
    from orchestrator.agent_file.load import load_agent_file
    from orchestrator.config.withholding import with_placeholders
    from orchestrator.transport.local import Local

    path, document = Path(f"Agent {agent.name}"), with_placeholders(_document(agent), transport.env)
    checked = load_agent_file(path, env=transport.env, models=models, data=document, remote=transport.remote)
    if checked.literals and isinstance(transport, Local):
        transport.carry(agent, checked.literals)
    return checked


def _document(top: Agent) -> dict[str, Any]:
    document: dict[str, Any] = {key: {} for key in ("agents", "budgets", *_SHARED)}
    names: dict[Model, str] = {}

    def plain(value: object) -> object:
        """Replaces each agent and model with its name."""
        match value:
            case Agent():
                return value.name
            case Model():
                if value not in names:
                    names[value] = f"model-{len(names) + 1}"
                    document["models"][names[value]] = plain(value._keys)
                return names[value]
            case Mapping():
                return {key: plain(each) for key, each in value.items()}
            case list() | tuple():
                return list(map(plain, value))
        return value

    for name, agent in members(top).items():
        keys = {key: plain(value) for key, value in agent._keys.items()}
        for key in (*_SHARED, "budgets"):
            if isinstance(defined := keys.get(key), dict):
                document[key] |= defined
                del keys[key]
                keys |= {key: list(defined)} if key == "budgets" else {}
        if agent is top:
            document |= {key: keys.pop(key) for key in _OF_THE_TEAM if key in keys}
        document["agents"][name] = keys
    return document


def _structured(output: type[BaseModel]) -> dict[str, object]:
    schema = output.model_json_schema(schema_generator=Untitled)
    if "$ref" in schema:  # The model is recursive.
        schema |= schema["$defs"][schema.pop("$ref").rpartition("/")[2]]
    by_program = any(_rules(output.__pydantic_core_schema__))
    return {"name": output.__name__, "schema": schema, "by_program": by_program}


def _rules(part: object) -> Iterator[bool]:
    """Yields True for each validator or type that is stricter than the JSON Schema, and each made default."""
    if isinstance(part, dict):
        kind = part.get("type")
        if isinstance(kind, str):
            yield kind not in _SAID_BY_SCHEMA or any(
                map(part.get, ("post_init", "custom_init", "strict", "pattern"))
            )
        yield part.get("strict") is True or (kind == "default" and may_vary(part.get("default_factory")))
        part = [value for key, value in part.items() if not (isinstance(kind, str) and key == "metadata")]
    if isinstance(part, list | tuple):
        for each in part:
            yield from _rules(each)
