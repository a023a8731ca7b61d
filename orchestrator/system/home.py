"""Locates Segue's state directory (SEGUE_HOME), its database and the folders inside it."""

import os
from collections.abc import Mapping
from pathlib import Path

from eventstore.location import Location, Server

DATABASE_URL = "SEGUE_DATABASE_URL"

_NETWORK_FILE_SYSTEMS = {
    *("9p", "afpfs", "afs", "beegfs", "ceph", "cifs", "davfs", "gcsfuse", "glusterfs", "gpfs", "lustre"),
    *("nfs", "nfs4", "rclone", "s3fs", "smb3", "smbfs", "sshfs", "webdav"),
}


def find_home(given: str | os.PathLike[str] | None = None) -> Path:
    if chosen := given or os.environ.get("SEGUE_HOME"):
        return Path(chosen).expanduser().absolute()
    from platformdirs import user_data_path

    return user_data_path("segue")


def database(home: Path, env: Mapping[str, str] = os.environ) -> Location:
    if not (url := env.get(DATABASE_URL, "").strip()):
        return home / "segue.db"
    return Server(url, home, {name: value for name, value in env.items() if name.startswith("PG")})


def with_database(env: Mapping[str, str], location: Location) -> dict[str, str]:
    """Returns a copy of `env` that selects this database."""
    others = {name: value for name, value in env.items() if name != DATABASE_URL}
    return (
        others | {DATABASE_URL: location.url, **location.variables}
        if isinstance(location, Server)
        else others
    )


def mcp_logins(home: Path) -> Path:
    return home / "mcp-logins"


def network_warning(home: Path) -> str | None:
    """Warns about a network file system, because SQLite's locks only work within one machine."""
    import psutil

    path = home.resolve()
    mounts = [mount for mount in psutil.disk_partitions(all=True) if path.is_relative_to(mount.mountpoint)]
    # When mounts share a mount point, the last one wins.
    kind = max(reversed(mounts), key=lambda mount: len(mount.mountpoint)).fstype if mounts else ""
    if kind.removeprefix("fuse.") not in _NETWORK_FILE_SYSTEMS:
        return None
    return (
        f"{home} is on a network file system ({kind}), where the log can be damaged if two machines open it "
        f"or the connection drops. Set SEGUE_HOME to a directory on a local disk."
    )


def sandbox_caches(home: Path) -> Path:
    return home / "sandbox-caches"


def checkpoints(home: Path) -> Path:
    return home / "checkpoints"


def unscrubbed(home: Path) -> Path:
    """Returns the file that exists while the database may still hold the bytes of purged sessions."""
    return home / "unscrubbed"


def webhook_secret(home: Path, schedule: str) -> Path:
    """A secret is a key, so it is never in the log."""
    return home / "webhook-secrets" / schedule
