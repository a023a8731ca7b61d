"""These commands serve agents to other programs over HTTP, ACP or MCP."""

import contextlib
import resource
from pathlib import Path
from typing import Annotated

import typer

from orchestrator.cli import options as o
from orchestrator.cli.output import note
from orchestrator.client import verbs
from orchestrator.config.names import agent_path
from orchestrator.model.errors import BadInput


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
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 picks a free port.")] = 8765,
    cert: Annotated[
        Path | None, typer.Option(metavar="PEM", help="Serve HTTPS with this certificate.")
    ] = None,
    key: Annotated[
        Path | None, typer.Option(metavar="PEM", help="Its private key, if in a separate file.")
    ] = None,
    insecure: Annotated[
        bool, typer.Option("--insecure", help="Allow plain HTTP beyond loopback, as behind a proxy.")
    ] = False,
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
    """Serve the HTTP API in the foreground. Sessions use this directory and this environment."""
    from orchestrator.system.extras import require

    require("serve", "The network API", "fastapi", "prometheus_client")
    from orchestrator.client.importing import is_reference
    from orchestrator.serve import app as api
    from orchestrator.serve.access_log import LineWriter
    from orchestrator.serve.drain import Drain
    from orchestrator.serve.limits import Limits
    from orchestrator.serve.origins import allowed_origins, is_loopback
    from orchestrator.serve.python_agents import PythonServer
    from orchestrator.transport.local import Local

    if admin_approves and run_approves:
        raise BadInput("Give --admin-approves or --run-approves, not both.")
    if key and not cert:
        raise BadInput("--key needs --cert.")
    if not (cert or insecure or is_loopback(host)):
        raise BadInput(f"On {host}, tokens would cross the network in the clear. Give --cert, or --insecure.")
    references = [str(file) for file in files if is_reference(str(file))]
    files = [file for file in files if str(file) not in references]
    if deps and not references:
        raise BadInput("--deps is for an agent that is written in Python.", "Name one as MODULE:NAME.")
    if len({file.stem for file in files}) < len(files):
        raise BadInput("Two of the files would be served under the same name. Rename one.")
    origins = allowed_origins(allow_origin or [])
    o.load_env_files(env_file)
    local = Local()
    teams = {file.stem: o.read_team(file, through=local) for file in files}
    listener = api.listen(host, port)
    address = f"{host}:{listener.getsockname()[1]}"
    served = PythonServer(
        local,
        teams,
        references,
        deps,
        admin_approves=admin_approves,
        run_approves=run_approves,
        address=address,
    )
    with contextlib.suppress(ValueError, OSError):  # Each stream takes one of about 1,024 descriptors.
        most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.setrlimit(resource.RLIMIT_NOFILE, (min(most, 65_536) if most > 0 else 10_240, most))

    def started() -> None:
        local.call(verbs.engine.StartEngine())
        url = f"http{'s' * bool(cert)}://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}"
        note(f"Serving {', '.join(served.names)} at {url}", "")
        if not served.tokens():
            note(
                "Every request needs a token. Make one with `segue token create NAME --scope run`.", "yellow"
            )

    limits = Limits(int(max_body_mb * 10**6), max_streams, max_calls, requests_per_minute)
    drain = Drain(drain_seconds, served.tools.close)
    with contextlib.suppress(KeyboardInterrupt), contextlib.closing(LineWriter(1)) as log:
        app = api.build(served, limits, drain, listens_on=host, origins=origins, log=log.write)
        api.run(app, listener, drain, cert, key, started)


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
