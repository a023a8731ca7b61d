"""The `mcp` toolset gives an agent the tools of an MCP server."""

import re
from collections.abc import Mapping
from typing import TYPE_CHECKING

from orchestrator.config.values import Fields, Section, Source, Value, read_url, read_variables, without_none
from orchestrator.model.team import Lifecycle, OAuthClient, Toolset
from orchestrator.model.tools import Kit, Site

if TYPE_CHECKING:
    from orchestrator.tools.mcp_server import McpServer

_TRANSPORTS = {
    "streamable": "streamable",
    "streamable-http": "streamable",
    "http": "streamable",
    "sse": "sse",
}


def kit(toolset: Toolset, site: Site) -> Kit:
    server: McpServer | None = None

    async def load() -> Kit:
        from orchestrator.tools.mcp_server import McpServer  # The SDK takes a second to import.

        nonlocal server
        server = server or McpServer(toolset, site.place)
        return await server.kit()

    async def close() -> None:
        if server:
            await server.close()

    required = toolset.lifecycle.required
    return Kit(
        load=load, close=close, changed=lambda: server is not None and server.changed, required=required
    )


def read(keys: Section, source: Source) -> Fields:
    keys["config"].lacking("configuring a Docker MCP server", "Set it in Docker's MCP Toolkit instead.")
    if keys["version"].name().lower() not in ("", "false"):
        keys["version"].warn(
            "has no effect: installing servers is a Docker Agent feature that Segue lacks. "
            "Put the command on PATH."
        )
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
        fields |= _read_reference(keys["ref"], source.servers)
    if env := read_variables(keys["env"]):
        if "url" in fields:
            keys["env"].warn("has no effect on a remote server. Use `remote.headers`.")
        inherited = fields.get("env")
        fields["env"] = inherited | env if isinstance(inherited, dict) else env
    if (folder := keys["working_dir"].template().strip()) and "url" in fields:
        keys["working_dir"].error("applies only to a server that Segue starts. Remove it.")
    if not keys["allow_private_ips"].flag(True):
        keys["allow_private_ips"].error("cannot be enforced: Segue connects to the server that you name.")
    lifecycle = _read_lifecycle(keys["lifecycle"]) if keys["lifecycle"].given else None
    timeout = keys["timeout"].timeout()
    return fields | without_none({"timeout": timeout, "working_dir": folder or None, "lifecycle": lifecycle})


def _read_lifecycle(value: Value) -> Lifecycle:
    with value.section() as keys, keys["backoff"].section() as backoff:
        profile = keys["profile"].one_of(("resilient", "strict", "best-effort"), "profile") or "resilient"
        restart = keys["restart"].one_of(("never", "on_failure", "always"), "policy")
        restarts = restart != "never" if restart else profile == "resilient"
        return Lifecycle(
            required=keys["required"].flag(profile == "strict"),
            startup_timeout=keys["startup_timeout"].duration(),
            call_timeout=keys["call_timeout"].duration(),
            max_restarts=(keys["max_restarts"].integer(-1) or 5) * restarts,
            first_wait=backoff["initial"].duration() or 1,
            longest_wait=backoff["max"].duration() or 32,
            multiplier=backoff["multiplier"].number(1) or 2,
            jitter=backoff["jitter"].number(0, 1) or 0,
        )


def _read_oauth(value: Value) -> OAuthClient:
    with value.section() as keys:
        keys["clientId"].required("the id under which the client is registered")
        if (port := keys["callbackPort"].integer(0) or 0) > 65535:
            keys["callbackPort"].expected("a port, at most 65535")
        return OAuthClient(
            client_id=keys["clientId"].template().strip(),
            client_secret=keys["clientSecret"].template().strip() or None,
            scopes=keys["scopes"].names(),
            callback_port=port,
            redirect_url=read_url(keys["callbackRedirectURL"]),
        )


def _read_remote(value: Value) -> Fields:
    with value.section() as keys:
        keys["url"].required("the server's URL")
        return {
            "url": read_url(keys["url"]),
            "transport": _TRANSPORTS[keys["transport_type"].one_of(_TRANSPORTS, "transport") or "streamable"],
            "headers": read_variables(keys["headers"]),
            "oauth": _read_oauth(keys["oauth"]) if keys["oauth"].given else None,
        }


def _read_reference(value: Value, servers: Mapping[str, Fields]) -> Fields:
    reference = value.name()
    if docker := re.fullmatch(r"docker:(\w[\w./-]*)", reference):
        return {"name": docker[1], "command": ["docker", "mcp", "gateway", "run", "--servers", docker[1]]}
    if reference not in servers:
        value.unknown("MCP server", reference, servers, "Write `docker:NAME`, or define it under `mcps`.")
    value.copies(len(str(servers.get(reference))))
    return servers.get(reference, {})
