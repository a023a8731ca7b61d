"""An agent's `toolsets`, and the shared MCP servers under `mcps`."""

import os
import re
from pathlib import Path

from orchestrator.config.catalog import CORE_TOOLSETS, TOOLS
from orchestrator.config.problems import quoted, suggest
from orchestrator.config.values import Section, Value, json_text, read_url
from orchestrator.model.team import PostEdit, Script, Toolset

TYPES = (
    "filesystem",
    "shell",
    "think",
    "todo",
    "memory",
    "fetch",
    "script",
    "user_prompt",
    "mcp",
    "background_agents",
)
_UNSUPPORTED = {
    "a2a": "Use `sub_agents`.",
    "api": "Use a `script` that calls the API.",
    "lsp": "Use an MCP server for the language.",
    "model_picker": "Use `handoffs` to agents with other models.",
    "openapi": "Use an MCP server for the API.",
    "rag": "Use an MCP server for retrieval.",
    "tasks": "Use `todo`.",
}
_TRANSPORTS = {
    "streamable": "streamable",
    "streamable-http": "streamable",
    "http": "streamable",
    "sse": "sse",
}
_VARIABLE = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")

Fields = dict[str, object]


def read_servers(value: Value) -> dict[str, Fields]:
    servers = {}
    for name, definition in value.entries().items():
        with definition.section() as keys:
            servers[name] = _mcp(keys, {}) | {"name": name} | _common(keys)
    return servers


def read_toolsets(value: Value, servers: dict[str, Fields], file: Path) -> tuple[Toolset, ...]:
    toolsets = []
    for item in value.items():
        if not item.is_mapping:
            item.error("not a toolset. Write it as `- type: shell`.")
            continue
        with item.section() as keys:
            if kind := _read_type(keys["type"]):
                common, own = _common(keys), _options(kind, keys, servers, file)
                toolsets.append(Toolset.model_validate(own | common | {"type": kind}))
                _check_filters(toolsets[-1], keys)
            elif keys["type"].given:
                keys.rest()  # Its other keys would only repeat the complaint.
    return tuple(toolsets)


def _check_filters(toolset: Toolset, keys: Section) -> None:
    if toolset.type == "mcp":
        return
    if toolset.type in CORE_TOOLSETS:
        for key in ("defer", "instruction"):
            if getattr(toolset, key):
                keys[key].warn(f"has no effect on {toolset.type}. Remove it.")
    offered = TOOLS.get(toolset.type) or dict.fromkeys(script.name for script in toolset.scripts)
    for item in [*keys["tools"].items(), *(keys["defer"].items() if keys["defer"].is_list else ())]:
        if item.name() not in offered and not item.problems.enough_warnings:
            item.warn(f"{toolset.type} has no tool {quoted(item.name())}. {suggest(item.name(), offered)}")


def _read_type(value: Value) -> str | None:
    kind = value.required(f"one of: {', '.join(TYPES)}").lower()
    if kind in _UNSUPPORTED:
        value.error(f"the {kind} toolset is not supported. {_UNSUPPORTED[kind]}")
        return None
    return value.one_of(TYPES, "toolset")


def _stated(fields: Fields) -> Fields:
    return {key: value for key, value in fields.items() if value is not None}


def _common(keys: Section) -> Fields:
    keys["model"].unsupported("routing a toolset's results to another model", "Use a sub-agent.")
    if keys["toon"].text():
        keys["toon"].warn("has no effect: results reach the model as the tool wrote them. Remove it.")
    tools, defer = keys.limit("tools"), keys["defer"]
    if tools.node.content == []:
        tools.error("an empty list would offer every tool. Name some, or remove the toolset.")
    return _stated(
        {
            "name": keys["name"].name() or None,
            "instruction": keys["instruction"].prose() or None,
            "tools": tools.names() or None,
            "defer": defer.names() if defer.is_list else defer.flag() if defer.given else None,
        }
    )


def _options(kind: str, keys: Section, servers: dict[str, Fields], file: Path) -> Fields:
    match kind:
        case "filesystem":
            return {
                "post_edit": [_read_post_edit(item) for item in keys["post_edit"].items()],
                "ignore_vcs": keys["ignore_vcs"].flag(True),
            }
        case "shell":
            return {"env": _read_variables(keys["env"]), "timeout": keys["timeout"].timeout()}
        case "todo":
            return {"shared": keys["shared"].flag()}
        case "memory":
            return {"path": _memory_name(keys["path"], file)}
        case "fetch":
            allowed = [keys[key].flag() for key in ("allow_private", "allow_private_ips")]
            return {"timeout": keys["timeout"].timeout(), "allow_private": any(allowed)}
        case "script":
            if not keys["shell"].node.content:
                keys["shell"].error("missing. Give each script a name and a `cmd`.")
            return {
                "scripts": [_read_script(name, value) for name, value in keys["shell"].entries().items()],
                "env": _read_variables(keys["env"]),
                "timeout": keys["timeout"].timeout(),
            }
        case "mcp":
            return _mcp(keys, servers)
        case _:
            return {}


def _read_variables(value: Value) -> dict[str, str]:
    """Environment variables or HTTP headers."""
    return {name: entry.template() for name, entry in value.entries().items()}


def _read_post_edit(value: Value) -> PostEdit:
    with value.section() as keys:
        keys["path"].literal()
        return PostEdit(
            path=keys["path"].required('a pattern, such as "*.py"'), cmd=keys["cmd"].required("a command")
        )


def _memory_name(value: Value, file: Path) -> str:
    name = value.literal()
    return os.path.normpath(file.parent / os.path.expanduser(name)) if name else str(file)


def _read_script(name: str, value: Value) -> Script:
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_-]{0,63}", name):
        value.error("not a name that models accept for a tool. Use up to 64 of A-Z, a-z, 0-9, _ and -.")
    with value.section() as keys:
        arguments = keys["args"].entries()
        for argument, schema in arguments.items():
            if not _VARIABLE.fullmatch(argument):
                schema.error("cannot name an environment variable. Use only A-Z, a-z, 0-9 and _.")
            if not schema.is_mapping:
                schema.error("not a schema. Describe the argument, as in `{type: string}`.")
        for item in keys["required"].items():
            if item.name() not in arguments:
                item.error(f"{quoted(item.name())} is not in `args`. {suggest(item.name(), arguments)}")
        return Script(
            name=name,
            cmd=keys["cmd"].required("the command to run"),
            description=keys["description"].text(),
            args_json=json_text({argument: schema.data() for argument, schema in arguments.items()}),
            required=keys["required"].names(),
            env=_read_variables(keys["env"]),
            working_dir=keys["working_dir"].template().strip() or None,
        )


def _mcp(keys: Section, servers: dict[str, Fields]) -> Fields:
    keys["config"].unsupported("configuring a Docker MCP server", "Set it in Docker's MCP Toolkit instead.")
    if keys["version"].name().lower() not in ("", "false"):
        keys["version"].warn("has no effect, because Segue installs nothing. Put the command on PATH.")
    ways = [key for key in ("command", "remote", "ref") if keys[key].given]
    if len(ways) != 1:
        keys.value.error(
            "needs one way to reach its server. Give exactly one of `command`, `remote` and `ref`."
        )
    if keys["args"].given and "command" not in ways:
        keys["args"].error("applies only to `command`. Remove it.")
    fields: Fields = {}
    if "command" in ways:
        keys["command"].required("the program to start")
        fields["command"] = [
            keys["command"].template().strip(),
            *(arg.template() for arg in keys["args"].items()),
        ]
    if "remote" in ways:
        fields |= _read_remote(keys["remote"])
    if "ref" in ways:
        fields |= _read_reference(keys["ref"], servers)
    if env := _read_variables(keys["env"]):
        if "url" in fields:
            keys["env"].warn("has no effect on a remote server. Use `remote.headers`.")
        inherited = fields.get("env")
        fields["env"] = inherited | env if isinstance(inherited, dict) else env
    return fields | _stated({"timeout": keys["timeout"].timeout()})


def _read_remote(value: Value) -> Fields:
    with value.section() as keys:
        keys["url"].required("the server's URL")
        return {
            "url": read_url(keys["url"]),
            "transport": _TRANSPORTS[keys["transport_type"].one_of(_TRANSPORTS, "transport") or "streamable"],
            "headers": _read_variables(keys["headers"]),
        }


def _read_reference(value: Value, servers: dict[str, Fields]) -> Fields:
    reference = value.name()
    if docker := re.fullmatch(r"docker:(\w[\w./-]*)", reference):
        return {"name": docker[1], "command": ["docker", "mcp", "gateway", "run", "--servers", docker[1]]}
    if reference not in servers:
        remedy = suggest(reference, servers, "Write `docker:NAME`, or define it under `mcps`.")
        value.error(f"unknown MCP server {quoted(reference)}. {remedy}")
    value.copies(len(str(servers.get(reference))))
    return servers.get(reference, {})
