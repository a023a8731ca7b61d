"""The `openapi` toolset makes a tool of each operation in an OpenAPI 3 document."""

import asyncio
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any
from urllib.parse import urljoin

from orchestrator.config.expand import expand
from orchestrator.config.values import Fields, Section, Source, read_url, read_variables
from orchestrator.model.team import Toolset
from orchestrator.model.tools import Arguments, Kit, Output, Schema, Site, Tool
from orchestrator.tools import api
from orchestrator.tools.fetch import DEFAULT_SECONDS, read_web_settings
from orchestrator.tools.tool import ToolError, expanded, resolve_ref, tool_name

DOCUMENT_LIMIT = 10_000_000
OPERATION_LIMIT = 1_000
_SCHEMA_NODES = 2_000
"""References can make one operation's schema endless. Past this size, its parts take any value."""
_DEPTH = 12
_METHODS = ("get", "head", "post", "put", "patch", "delete")
_KEPT = ("type", "description", "enum", "format", "default", "minimum", "maximum", "required")


def read(keys: Section, source: Source) -> Fields:
    keys["url"].required("the URL of the OpenAPI document")
    return read_web_settings(keys) | {
        "url": read_url(keys["url"]),
        "headers": read_variables(keys["headers"]),
    }


def kit(toolset: Toolset, site: Site) -> Kit:
    async def load() -> Kit:
        from orchestrator.tools import web

        env = site.place.env
        try:
            request = web.WebRequest(expand(toolset.url or "", env), headers=expanded(toolset.headers, env))
            async with asyncio.timeout(toolset.timeout or DEFAULT_SECONDS):
                page = await web.get(request, toolset, site.fetchable, DOCUMENT_LIMIT)
            if page.response.is_error or len(page.body) > DOCUMENT_LIMIT:
                raise ToolError(f"It came with HTTP {page.response.status_code}, and must be under 10 MB.")
            document = await asyncio.to_thread(_parse, page.body)
            tools = tuple(_Document(document, str(page.url), toolset, site).tools())
        except (ToolError, TimeoutError, ValueError, LookupError, TypeError, AttributeError) as error:
            cause = error if isinstance(error, ToolError) else f"({error!r})"
            raise ToolError(f"The OpenAPI document at {toolset.url} cannot be used. {cause}") from None
        return Kit(tools)

    return Kit(load=load)


def _parse(body: bytes) -> Any:
    import yaml

    try:
        document = json.loads(body) if body.lstrip()[:1] == b"{" else yaml.safe_load(body)
    except (yaml.YAMLError, RecursionError):
        document = None
    if not isinstance(document, dict) or not str(document.get("openapi")).startswith("3"):
        raise ToolError("It is not OpenAPI 3.")
    return document


@dataclass
class _Document:
    data: dict[str, Any]
    url: str
    toolset: Toolset
    site: Site
    room: int = 0

    def tools(self) -> Iterator[Tool]:
        paths = {path: self._followed(item) for path, item in self.data["paths"].items() if path[:1] == "/"}
        found = [
            (path, method, item) for path, item in paths.items() for method in _METHODS if method in item
        ]
        if len(found) > OPERATION_LIMIT:
            raise ToolError(f"It has more than {OPERATION_LIMIT:,} operations.")
        return (self._tool(*each) for each in found)

    def _followed(self, part: Any) -> Any:
        for _ in range(_DEPTH):
            if isinstance(part, dict) and "$ref" in part:
                part = resolve_ref(part["$ref"], self.data) or {}
        return part

    def _schema(self, given: Any, depth: int = 0) -> Schema:
        given, self.room = self._followed(given), self.room - 1
        if not isinstance(given, dict) or depth > _DEPTH or self.room < 0:
            return {}
        # YAML has dates, and JSON has none.
        schema: Schema = json.loads(json.dumps({k: given[k] for k in _KEPT if k in given}, default=str))
        if "items" in given:
            schema["items"] = self._schema(given["items"], depth + 1)
        if "properties" in given:
            schema["properties"] = {
                str(k): self._schema(v, depth + 1) for k, v in given["properties"].items()
            }
        for key in given.keys() & {"allOf", "anyOf", "oneOf"}:
            schema["allOf" if key == "allOf" else "anyOf"] = [
                self._schema(it, depth + 1) for it in given[key]
            ]
        return schema

    def _tool(self, path: str, method: str, item: dict[str, Any]) -> Tool:
        operation, self.room = item[method], _SCHEMA_NODES
        listed = map(self._followed, [*item.get("parameters", ()), *operation.get("parameters", ())])
        parameters = {each["name"]: each for each in listed if each.get("in") in ("path", "query", "header")}
        properties = {
            name: self._schema(each.get("schema")) | {"description": str(each.get("description", ""))}
            for name, each in parameters.items()
        }
        required = [name for name, each in parameters.items() if each.get("required") or each["in"] == "path"]
        body = self._followed(operation.get("requestBody", {}))
        if kind := next((kind for kind in body.get("content", ()) if "json" in kind), None):
            properties["body"] = self._schema(body["content"][kind].get("schema"))
            required += ["body"] * bool(body.get("required"))
        base = self._server(operation.get("servers") or item.get("servers") or self.data.get("servers"))

        async def run(arguments: Arguments) -> Output:
            def given(place: str) -> Arguments:
                return {k: v for k, v in arguments.items() if parameters.get(k, {}).get("in") == place}

            url = base + re.sub(r"\{([^}]+)\}", lambda name: api.segment(arguments.get(name[1], "")), path)
            headers = {name: api.plain(value) for name, value in given("header").items()}
            content = json.dumps(arguments["body"]).encode() if kind and "body" in arguments else None
            headers |= {"Content-Type": kind} if kind and content else {}
            headers |= expanded(self.toolset.headers, self.site.place.env)
            url = api.with_query(url, given("query"))
            return await api.send(self.toolset, self.site, method.upper(), url, headers, content)

        name = operation.get("operationId") or re.sub(r"\W+", "_", f"{method}_{path}").strip("_")
        about = operation.get("summary") or operation.get("description") or f"{method.upper()} {path}"
        schema = {"type": "object", "properties": properties, "required": required}
        return api.by_method(Tool(tool_name(name), str(about)[:1000], schema, run), method.upper())

    def _server(self, servers: list[dict[str, Any]] | None) -> str:
        server: dict[str, Any] = servers[0] if servers else {"url": "/"}
        address = re.sub(
            r"\{(\w+)\}", lambda name: str(server["variables"][name[1]]["default"]), server["url"]
        )
        return urljoin(self.url, address).rstrip("/")
