"""The one place that chooses between this machine and a server."""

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
    """SEGUE_URL counts unless the caller asks for something on this machine."""
    if url is None and not (home or in_process):
        url = (os.environ if env is None else env).get("SEGUE_URL", "").strip()
    # Each one's imports would slow the other's start.
    if url:
        from orchestrator.transport.remote import Remote

        return Remote(url, token, env)
    from orchestrator.transport.local import Local

    return Local(home, env, in_process=in_process)
