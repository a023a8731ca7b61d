"""`open_transport` chooses whether verbs run on this machine or on a server."""

import os
from collections.abc import Mapping
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from orchestrator.transport.local import Local
    from orchestrator.transport.remote import Remote


def open_transport(
    home: str | os.PathLike[str] | None = None,
    env: Mapping[str, str] | None = None,
    *,
    url: str | None = None,
    token: str | None = None,
    in_process: bool = False,
) -> "Local | Remote":
    """Uses SEGUE_URL, unless the caller gives a `home` or asks for `in_process`."""
    if url is None and not (home or in_process):
        url = (os.environ if env is None else env).get("SEGUE_URL", "").strip()
    # Import only the one that is needed, for a quick start.
    if url:
        from orchestrator.transport.remote import Remote

        return Remote(url, token, env)
    from orchestrator.transport.local import Local

    return Local(home, env, in_process=in_process)
