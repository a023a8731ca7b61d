"""The `segue mcp-login` command signs in to a remote MCP server with OAuth."""

from typing import Annotated

import typer

from orchestrator.cli import options as o
from orchestrator.cli.output import note, report
from orchestrator.client import verbs


def mcp_login(
    file: o.AgentFile,
    server: Annotated[
        str | None, typer.Argument(metavar="[SERVER]", help="Its name or host, if there are several.")
    ] = None,
    browser: Annotated[bool, typer.Option(help="Also open the sign-in URL in a browser.")] = True,
    logout: Annotated[bool, typer.Option("--logout", help="Delete its tokens instead.")] = False,
    env_file: o.EnvFiles = None,
    as_json: o.JsonFlag = False,
) -> None:
    """Sign in to a remote MCP server, in a browser. Sessions then use and renew the token."""
    import webbrowser

    def observe(update: "verbs.verb.Update") -> None:
        if isinstance(update, verbs.mcp_logins.Visit):
            note(f"Sign in at this address:\n{update.url}", "")
            if browser:
                webbrowser.open(update.url)

    o.load_env_files(env_file)
    name = o.call(verbs.mcp_logins.SignIn(team=o.read_team(file), server=server, out=logout), observe)
    report(
        as_json,
        {"server": name, "signed_in": not logout},
        f"Signed {'out of' if logout else 'in to'} {name}.",
    )
