"""These functions make the links that sign a browser in to the console, and show them in the terminal."""

import os
import sys
import threading
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from orchestrator.cli.output import note, say, say_json
from orchestrator.client import verbs
from orchestrator.model.errors import BadInput

if TYPE_CHECKING:
    from orchestrator.transport.protocol import Transport

CONSOLE_TOKEN = "console"


def own_token(transport: "Transport") -> str:
    """Returns the name of `segue web`'s token. Only links lead to it, since its secret is thrown away."""
    from orchestrator.tokens.register import digest_of, new_secret

    if CONSOLE_TOKEN not in (it.name for it in transport.call(verbs.tokens.ListTokens())):
        transport.call(
            verbs.tokens.CreateToken(name=CONSOLE_TOKEN, scope="admin", digest=digest_of(new_secret()))
        )
    return CONSOLE_TOKEN


def server_address() -> str:
    from orchestrator.system.console_address import running_console
    from orchestrator.system.home import find_home

    if not (address := os.environ.get("SEGUE_URL", "").strip() or running_console(find_home())):
        raise BadInput("No console is running here.", "Start one with `segue web`, or give a server's --url.")
    return address.rstrip("/")


def invite(
    transport: "Transport", name: str | None, address: str, opens: bool, as_json: bool, for_phone: str = ""
) -> None:
    """The printed link, the QR code and the browser that opens each get their own, since one works once."""
    from orchestrator.serve.origins import is_loopback
    from orchestrator.tokens.register import LINK_SECONDS, new_link

    def link(origin: str) -> str:
        made, digest = new_link(origin)
        transport.call(verbs.tokens.CreateLink(name=name, digest=digest))
        return made

    printed, for_phone = link(address), for_phone or address
    if as_json:
        say_json({"url": address, "link": printed})
    else:
        note(f"This link signs one browser in to the console, within {LINK_SECONDS // 60} minutes:", "")
        say(printed)
    sys.stdout.flush()
    if not as_json and sys.stdout.isatty() and not is_loopback(urlsplit(for_phone).hostname or ""):
        import segno

        note(f"A phone can scan this, for {for_phone}:", "")
        segno.make_qr(link(for_phone)).terminal(compact=True, border=2)
    # With no display, a browser for the terminal would take it over.
    if opens and (
        sys.platform == "darwin" or any(map(os.environ.get, ("DISPLAY", "WAYLAND_DISPLAY", "BROWSER")))
    ):
        import webbrowser

        threading.Thread(target=webbrowser.open, args=[link(address)], daemon=not transport.remote).start()
