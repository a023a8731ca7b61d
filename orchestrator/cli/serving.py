"""These commands serve agents to other programs over HTTP, ACP or MCP, and to a browser."""

import contextlib
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from orchestrator.cli import options as o
from orchestrator.cli import sign_in
from orchestrator.cli.output import note
from orchestrator.client import verbs
from orchestrator.config.names import CODER, agent_path
from orchestrator.model.errors import BadInput
from orchestrator.model.filters import SessionFilter

if TYPE_CHECKING:
    from orchestrator.model.team import Team
    from orchestrator.transport.protocol import Transport

Host = Annotated[str, typer.Option(help="The address to listen on.")]
Cert = Annotated[Path | None, typer.Option(metavar="PEM", help="Serve HTTPS with this certificate.")]
Key = Annotated[Path | None, typer.Option(metavar="PEM", help="Its private key, if in a separate file.")]
Insecure = Annotated[
    bool, typer.Option("--insecure", help="Allow plain HTTP beyond loopback, as behind a proxy.")
]
PublicUrl = Annotated[
    str | None,
    typer.Option(
        "--url", metavar="URL", help="Where other devices reach the console, such as a tunnel's address."
    ),
]
_WEB_PORT, _WEB_DRAIN_SECONDS = 8766, 3


def serve(
    files: Annotated[
        list[Path],
        typer.Argument(
            metavar="FILE...",
            parser=agent_path,
            help="Each is served under its name without the suffix. MODULE:NAME is an agent in Python.",
        ),
    ],
    deps: Annotated[
        str | None,
        typer.Option(metavar="MODULE:NAME", help="The function that makes `deps` for each Python tool call."),
    ] = None,
    host: Host = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 picks a free port.")] = 8765,
    cert: Cert = None,
    key: Key = None,
    insecure: Insecure = False,
    url: PublicUrl = None,
    admin_approves: Annotated[
        bool, typer.Option("--admin-approves", help="Let only `admin` tokens approve tool calls.")
    ] = False,
    run_approves: Annotated[
        bool, typer.Option("--run-approves", help="Let `run` tokens approve calls that no sandbox confines.")
    ] = False,
    allow_origin: Annotated[
        list[str] | None,
        typer.Option(metavar="ORIGIN", help="Let web pages from this origin call the API. Repeatable."),
    ] = None,
    drain_seconds: Annotated[
        float,
        typer.Option(min=0, max=86_400, metavar="N", help="How long running work gets after SIGTERM."),
    ] = 25,
    max_body_mb: Annotated[
        float, typer.Option(min=0.001, metavar="N", help="The largest request body.")
    ] = 32,
    max_streams: Annotated[int, typer.Option(min=1, metavar="N", help="The most open event streams.")] = 2000,
    max_calls: Annotated[int, typer.Option(min=2, metavar="N", help="The most concurrent requests.")] = 400,
    requests_per_minute: Annotated[
        int, typer.Option(min=1, metavar="N", help="The limit for each token.")
    ] = 6000,
    env_file: o.EnvFiles = None,
) -> None:
    """Serve the HTTP API and the console in the foreground. Sessions use this directory and environment."""
    from orchestrator.serve.access_log import LineWriter
    from orchestrator.serve.app import listen
    from orchestrator.serve.launch import Endpoint, HttpServer
    from orchestrator.serve.limits import Limits
    from orchestrator.serve.origins import allowed_origins
    from orchestrator.transport.local import Local
    from orchestrator.transport.monitor import StoreMonitor

    if admin_approves and run_approves:
        raise BadInput("Give --admin-approves or --run-approves, not both.")
    endpoint, origins = Endpoint(host, cert, key, insecure, url), allowed_origins(allow_origin or [])
    o.load_env_files(env_file)
    teams, references = _agents(local := Local(), files)
    if deps and not references:
        raise BadInput("--deps is for an agent that is written in Python.", "Name one as MODULE:NAME.")
    approvers = {"admin_approves": admin_approves, "run_approves": run_approves}
    server = HttpServer(local, endpoint, listen(host, port), teams, references, deps, **approvers)

    def started() -> None:
        note(f"Serving {', '.join(server.served.names)} at {endpoint.url(server.port)}", "")
        if not StoreMonitor(local.connection.archive).tokens():
            note(
                "Every request needs a token. Make one with `segue token create NAME --scope run`.", "yellow"
            )

    limits = Limits(int(max_body_mb * 10**6), max_streams, max_calls, requests_per_minute)
    with contextlib.closing(LineWriter(1)) as log:
        server.run(started, limits, drain_seconds, origins, log.write)


def _agents(local: "Transport", files: list[Path]) -> "tuple[dict[str, Team], list[str]]":
    """Returns the files' agents by name, and the references to those in Python."""
    from orchestrator.client.importing import is_reference

    references = [str(file) for file in files if is_reference(str(file))]
    files = [file for file in files if str(file) not in references]
    if len({file.stem for file in files}) < len(files):
        raise BadInput("Two of the files would be served under the same name. Rename one.")
    return {file.stem: o.read_team(file, through=local) for file in files}, references


def web(
    files: Annotated[
        list[Path] | None,
        typer.Argument(
            metavar="[FILE...]", parser=agent_path, help="The agents that it can start. By default, `coder`."
        ),
    ] = None,
    port: Annotated[
        int | None, typer.Option(min=0, max=65535, help=f"By default {_WEB_PORT}, or else a free one.")
    ] = None,
    no_open: Annotated[bool, typer.Option("--no-open", help="Only print the link.")] = False,
    host: Host = "127.0.0.1",
    cert: Cert = None,
    key: Key = None,
    insecure: Insecure = False,
    url: PublicUrl = None,
    env_file: o.EnvFiles = None,
    as_json: o.JsonFlag = False,
) -> None:
    """Open the console in your browser, and serve it in the foreground. Agents keep running when it ends."""
    from orchestrator.serve.app import listen
    from orchestrator.serve.launch import Endpoint, HttpServer
    from orchestrator.serve.limits import Limits
    from orchestrator.transport.local import Local

    o.load_env_files(env_file)
    if (transport := o.transport()).remote:
        if files or port is not None:
            raise BadInput("With SEGUE_URL set, this only signs a browser in to that server's console.")
        sign_in.invite(transport, None, sign_in.server_address(), not no_open, as_json)
        return
    endpoint, local = Endpoint(host, cert, key, insecure, url), Local()
    paused = local.call(verbs.listing.ListSessions(limit=1, filter=SessionFilter(status="running"))).stalled
    try:
        teams, references = _agents(local, files or [Path(CODER)])
    except BadInput as error:
        if files:
            raise
        note(f"The console cannot start the built-in agent. {error}", "yellow")
        teams, references = {}, []
    try:
        listener = listen(host, _WEB_PORT if port is None else port)
    except BadInput:
        if port is not None:
            raise
        listener = listen(host, 0)
    server = HttpServer(local, endpoint, listener, teams, references)

    def started() -> None:
        here, name = replace(endpoint, public=None).reachable_at(server.port), sign_in.own_token(local)
        sign_in.invite(local, name, here, not no_open, as_json, endpoint.reachable_at(server.port))
        if paused:
            note("The console started the engine, so paused work goes on. `segue down` pauses it.", "yellow")
        note("Ctrl-C stops the console. Agents keep running.")

    server.run(started, Limits(), _WEB_DRAIN_SECONDS)


def acp(
    file: o.AgentFile,
    model: o.ModelsOption = None,
    sandbox: o.SandboxOption = None,
    env_file: o.EnvFiles = None,
) -> None:
    """Serve an agent to Zed, JetBrains or any ACP client, over standard input and output."""
    from orchestrator.serve.acp_agent import serve_editor

    o.load_env_files(env_file)
    serve_editor(o.transport(), o.read_team(file, model), sandbox)


def mcp(
    file: o.AgentFile,
    model: o.ModelsOption = None,
    cwd: o.Directory = None,
    yolo: o.Yolo = False,
    sandbox: o.SandboxOption = None,
    max_cost: o.MaxCost = None,
    env_file: o.EnvFiles = None,
) -> None:
    """Serve agents to Claude Code, Codex or any MCP client, over standard input and output."""
    from orchestrator.serve.mcp_tools import serve_agents

    o.load_env_files(env_file)
    team = o.read_team(file, model)
    start = verbs.sessions.Start(
        team=team, cwd=cwd, yolo=yolo, sandbox=sandbox, max_cost=max_cost, detach=True
    )
    serve_agents(o.transport(), start)
