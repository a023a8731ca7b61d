"""Reads an agent file's `toolsets` and `mcps` entries into `Toolset` records."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from orchestrator.config.core_tools import CORE_TOOLSETS
from orchestrator.config.document import as_document, read_document
from orchestrator.config.problems import Problems, quoted, suggest
from orchestrator.config.settings import FILE_NAME, load_settings, mcp_toolsets
from orchestrator.config.values import Fields, Section, Source, Value, without_none
from orchestrator.config.withholding import settings, withheld
from orchestrator.model.errors import BadInput
from orchestrator.model.team import Toolset
from orchestrator.tools import mcp
from orchestrator.tools.registry import BUILT_IN_TOOLSETS, installed, preview, toolset_type

_LACKING = {
    "a2a": "Use `sub_agents`.",
    "open_url": "Have the agent show the link.",
    "lsp": "Use an MCP server for the language.",
    "mcp_catalog": "Name each server in an `mcp` toolset.",
    "model_picker": "Use `handoffs` to agents with other models.",
    "rag": "Use an MCP server for retrieval.",
    "session_context": "Merge the earlier session into this one, or use `memory`.",
}
_LACKED = "a Docker Agent feature that Segue lacks"
# Docker Agent's schema has one set of keys for all types.
_KEY_OWNERS = {
    **dict.fromkeys(("ref", "config", "command", "remote", "args", "version", "lifecycle"), "mcp"),
    **dict.fromkeys(("post_edit", "ignore_vcs", "allow_list", "deny_list"), "filesystem"),
    **dict.fromkeys(("allowed_domains", "blocked_domains", "sandboxed"), "fetch"),
    **dict.fromkeys(("sudo_askpass", "safer"), "shell"),
    "working_dir": "mcp, and to each script",
    "env": "shell, background_jobs, script and mcp",
    "shared": "todo",
    **dict.fromkeys(("path", "owner_labels"), "memory, tasks and plan"),
    "shell": "script",
    "api_config": "api",
    "recall": "background_jobs",
    "url": "openapi and open_url, and under an mcp toolset's `remote`",
    "headers": "fetch and openapi, and under `remote` or `api_config`",
    "timeout": "shell, script, fetch, api, openapi and mcp",
    "allow_private_ips": "fetch, api, openapi and mcp",
    "rag_config": f"rag, {_LACKED}",
    "file_types": f"lsp, {_LACKED}",
    "models": f"model_picker, {_LACKED}",
    **dict.fromkeys(("allowed_servers", "blocked_servers"), f"mcp_catalog, {_LACKED}"),
}
_RESTRICTING = ("allow_list", "deny_list", "allowed_domains", "blocked_domains")
_INSTEAD = " Restrict this toolset with `tools` and `permissions`."
_CORE_ACTIONS = ("run_background_agent", "stop_background_agent")


def read_servers(value: Value) -> dict[str, Fields]:
    servers = {}
    for name, definition in value.entries().items():
        with definition.section() as keys:
            servers[name] = mcp.read(keys, Source(Path(), {})) | {"name": name} | _common(keys)
    return servers


def read_toolsets(items: Iterable[Value], servers: Mapping[str, Fields], file: Path) -> tuple[Toolset, ...]:
    toolsets: list[Toolset] = []
    for item in items:
        if toolset := _read_toolset(item, Source(file, servers)):
            # A team that came as text has no file to read its secrets from again.
            if (stored := withheld(toolset)) != toolset and file.is_file():
                toolset = stored.model_copy(update={"origin": (str(file), *item.path)})
            toolsets += read_only([toolset]) if toolset.readonly else [toolset]
    return tuple(toolsets)


def _read_toolset(item: Value, source: Source) -> Toolset | None:
    if not item.is_mapping:
        item.error("not a toolset. Write it as `- type: shell`.")
        return None
    with item.section() as keys:
        if kind := _read_type(keys["type"]):
            common = _common(keys)
            read = None if kind in CORE_TOOLSETS else getattr(toolset_type(kind), "read", None)
            own = read(keys, source) if read else {}
            toolset = Toolset.model_validate(own | common | {"type": kind})
            _check_filters(toolset, keys)
            for key, stray in keys.rest(_KEY_OWNERS).items():
                stray.error(
                    f"applies only to {_KEY_OWNERS[key]}. Remove it.{_INSTEAD * (key in _RESTRICTING)}"
                )
            return toolset
        if keys["type"].given:
            keys.rest()  # Its other keys would only repeat the complaint.
    return None


def with_secrets(toolset: Toolset) -> Toolset:
    """Restores the secret values that were kept out of the log, by reading the agent file again."""
    if not toolset.origin:
        return toolset
    name, *path = toolset.origin
    file, problems, found = Path(str(name)), Problems(str(name)), None
    with suppress(BadInput, LookupError):
        if file.name == FILE_NAME:
            document = as_document(
                {"agents": {"root": {"toolsets": mcp_toolsets(load_settings(file.parent).coder)}}}
            )
        else:
            document = read_document(file, problems)
        item = root = Value(document, (), problems)
        for key in path:
            item = item.items()[key] if isinstance(key, int) else item.entries()[key]
        found = _read_toolset(item, Source(file, read_servers(Section(root)["mcps"])))
    # Another server may have taken its place in the file, and its secrets must not be used here.
    if found is None or settings(withheld(found)) != settings(withheld(toolset)):
        raise BadInput(
            f"The {toolset.name or toolset.type} toolset has values that may be secret, which only {file} "
            "holds, and that file is missing here or the toolset in it has changed.",
            "Put it back, or write such values as `${env.NAME}` and start a new session.",
        )
    return toolset.model_copy(update=settings(found))


def read_only(toolsets: Iterable[Toolset]) -> tuple[Toolset, ...]:
    """Keeps only the tools that change nothing."""
    kept = []
    for toolset in toolsets:
        tools = toolset.tools
        if toolset.type in CORE_TOOLSETS:  # The runner offers these itself, by `tools` alone.
            tools = tuple(name for name in tools or CORE_TOOLSETS[toolset.type] if name not in _CORE_ACTIONS)
            if not tools:
                continue
        kept.append(toolset.model_copy(update={"readonly": True, "tools": tools}))
    return tuple(kept)


def _check_filters(toolset: Toolset, keys: Section) -> None:
    if toolset.type in CORE_TOOLSETS:
        for key in ("defer", "instruction"):
            if getattr(toolset, key):
                keys[key].warn(f"has no effect on {toolset.type}. Remove it.")
        offered = CORE_TOOLSETS[toolset.type]
    elif (kit := preview(toolset)).load:
        return
    else:
        offered = tuple(tool.name for tool in kit.tools)
    for item in [*keys["tools"].items(), *(keys["defer"].items() if keys["defer"].is_list else ())]:
        if item.name() not in offered and not item.problems.enough_warnings:
            item.warn(f"{toolset.type} has no tool {quoted(item.name())}. {suggest(item.name(), offered)}")


def _read_type(value: Value) -> str | None:
    kind = value.required(f"one of: {', '.join([*BUILT_IN_TOOLSETS, *CORE_TOOLSETS])}").lower()
    if kind in _LACKING:
        value.lacking(f"the {kind} toolset", _LACKING[kind])
        return None
    if kind in BUILT_IN_TOOLSETS or kind in CORE_TOOLSETS:
        return kind
    try:
        return (
            kind if value.one_of([*installed(), *CORE_TOOLSETS], "toolset") and toolset_type(kind) else None
        )
    except BadInput as error:
        value.error(str(error))
        return None


def _common(keys: Section) -> Fields:
    keys["model"].lacking("routing a toolset's results to another model", "Use a sub-agent.")
    if keys["toon"].text():
        keys["toon"].warn(f"has no effect: TOON is {_LACKED}. Remove it.")
    tools, defer = keys.limit("tools"), keys["defer"]
    if tools.node.content == []:
        tools.error("an empty list would offer every tool. Name some, or remove the toolset.")
    return without_none(
        {
            "readonly": keys.limit("readonly").flag() or None,
            "name": keys["name"].name() or None,
            "instruction": keys["instruction"].prose() or None,
            "tools": tools.names() or None,
            "defer": defer.names() if defer.is_list else defer.flag() if defer.given else None,
        }
    )
