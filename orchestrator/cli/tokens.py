"""The `segue token` commands manage the access tokens that `segue serve` accepts."""

import time
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from orchestrator.cli import options as o
from orchestrator.cli import sign_in
from orchestrator.cli.output import note, report, say, say_json, table
from orchestrator.client import verbs
from orchestrator.model.errors import BadInput, SegueError

if TYPE_CHECKING:
    from orchestrator.tokens.register import Token

app = typer.Typer(no_args_is_help=True, help="Create, list and revoke the tokens that a server accepts.")
NameArgument = Annotated[str, typer.Argument(metavar="NAME", help="Its owner. Events record this name.")]


def _print_token(token: "Token | None", secret: str, as_json: bool) -> None:
    if token is None:
        raise SegueError("The token was revoked just now.")
    if as_json:
        say_json(asdict(token) | {"token": secret})
    else:
        say(secret)
        note(f"This is {token.name}'s SEGUE_TOKEN, with the scope `{token.scope}`. It is not shown again.")


@app.command()
def create(
    name: NameArgument,
    scope: Annotated[
        Literal["read", "run", "admin"],
        typer.Option(
            case_sensitive=False,
            help="`read` reads every session. `run` starts the served agents and controls its own sessions. "
            "`admin` can do everything, including running code.",
        ),
    ],
    as_json: o.JsonFlag = False,
) -> None:
    """Create a token, and print it. Only its hash is stored."""
    from orchestrator.tokens.register import digest_of, new_secret

    secret = new_secret()
    token = o.call(verbs.tokens.CreateToken(name=name, scope=scope, digest=digest_of(secret)))
    _print_token(token, secret, as_json)


@app.command()
def link(
    name: Annotated[
        str | None,
        typer.Argument(metavar="[NAME]", help="By default `console`, or your own through a server."),
    ] = None,
    url: Annotated[
        str | None,
        typer.Option("--url", metavar="URL", help="The console's address, if it does not run here."),
    ] = None,
    as_json: o.JsonFlag = False,
) -> None:
    """Print a link that signs one browser in to the console with a token's rights, and its QR code."""
    from orchestrator.serve.origins import canonical

    transport, address = o.transport(), canonical(url) if url else sign_in.server_address()
    if not address:
        raise BadInput("--url is an address with no path, such as https://segue.example.com.")
    name = name or (None if transport.remote else sign_in.own_token(transport))
    sign_in.invite(transport, name, address, opens=False, as_json=as_json)


@app.command()
def ls(as_json: o.JsonFlag = False) -> None:
    """List the active tokens."""
    tokens = o.call(verbs.tokens.ListTokens())
    if as_json:
        say_json(tokens)
    else:
        rows = [
            [each.name, each.scope, time.strftime("%Y-%m-%d %H:%M", time.localtime(each.created)), each.id]
            for each in tokens
        ]
        table(
            ("NAME", "SCOPE", "CREATED", "IN THE LOG"),
            rows,
            empty="There are no tokens. Make one with `segue token create NAME --scope run`.",
        )


@app.command()
def rotate(name: NameArgument, as_json: o.JsonFlag = False) -> None:
    """Replace a token's secret, and print the new one. It keeps its scope and its sessions."""
    from orchestrator.tokens.register import digest_of, new_secret

    secret = new_secret()
    _print_token(o.call(verbs.tokens.RotateToken(name=name, digest=digest_of(secret))), secret, as_json)


@app.command()
def revoke(name: NameArgument, as_json: o.JsonFlag = False) -> None:
    """Revoke a token, close its event streams and sign its browsers out. Its sessions keep running."""
    o.call(verbs.tokens.RevokeToken(name=name))
    report(as_json, {"name": name, "revoked": True}, f"Revoked {name}.")
