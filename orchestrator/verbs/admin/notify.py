"""This verb tries the notification URLs of the settings."""

from orchestrator.config.notify import notify_settings
from orchestrator.config.settings import FILE_NAME, load_settings
from orchestrator.model.errors import BadInput, SegueError
from orchestrator.notifications.sending import send, service_of
from orchestrator.verbs.connection import Connection
from orchestrator.verbs.verb import Data, Request


class Tried(Data):
    service: str
    problem: str | None = None


class TryNotifying(Request):
    repeatable = False

    def handle(self, connection: Connection) -> list[Tried]:
        if not (urls := notify_settings(load_settings(connection.home).notify).urls):
            raise BadInput(f"{connection.home / FILE_NAME} has no `urls` under [notify].")
        return [_try(url) for url in urls]


def _try(url: str) -> Tried:
    try:
        send(url, "Segue", "Notifications from Segue arrive here.")
    except SegueError as error:
        return Tried(service=service_of(url), problem=str(error))
    return Tried(service=service_of(url))
