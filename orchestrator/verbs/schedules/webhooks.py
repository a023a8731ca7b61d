"""This verb checks a webhook request's signature, and fires its schedule once for each delivery."""

import base64
import hashlib
import hmac
import logging
import secrets
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Literal

from orchestrator.config.keys import Keys
from orchestrator.model.errors import BadInput, SegueError
from orchestrator.model.firing import PREFIX
from orchestrator.model.items import Message
from orchestrator.model.text import as_data, one_line, utf8
from orchestrator.queries.archive import key_hash
from orchestrator.schedule import events as e
from orchestrator.system.engine_files import write_private
from orchestrator.system.home import webhook_secret
from orchestrator.verbs.connection import Connection
from orchestrator.verbs.run.inputs import storable_text, user_text
from orchestrator.verbs.schedules.schedule_status import find
from orchestrator.verbs.verb import Data, Request

MAX_BYTES = 1_000_000
MAX_QUEUED = 100


def make_secret(home: Path, name: str) -> str:
    """Returns the one that there is, so that replacing a schedule breaks no sender."""
    if not (file := webhook_secret(home, name)).exists():
        file.parent.mkdir(mode=0o700, exist_ok=True)
        write_private(file, b"whsec_" + base64.b64encode(secrets.token_bytes(33)))
    return file.read_text().strip()


def delivery_id(secret: str, headers: Mapping[str, str], body: bytes) -> str | None:
    """Returns None unless the request is signed as GitHub or Standard Webhooks sign."""
    from standardwebhooks.webhooks import EmptyWebhookSecretError, Webhook, WebhookVerificationError

    if signature := headers.get("x-hub-signature-256"):
        expected = f"sha256={hmac.new(utf8(secret), body, hashlib.sha256).hexdigest()}"
        is_signed = hmac.compare_digest(utf8(signature.strip().lower()), expected.encode())
        return (headers.get("x-github-delivery") or expected) if is_signed else None
    with suppress(WebhookVerificationError, EmptyWebhookSecretError, ValueError):
        Webhook(secret).verify(body, dict(headers), json_parse=False)
        return headers["webhook-id"]
    return None


class Delivered(Data):
    outcome: Literal["accepted", "repeated", "ping"]


class Unsigned(BadInput):
    """It is the same for a name that has no webhook, so that nobody learns which names do."""


class DeliverWebhook(Request, access="local"):
    """Only the server itself calls it. The signature stands in for a token."""

    name: str
    headers: dict[str, str]
    """By their names in lower case."""
    body: bytes

    def handle(self, connection: Connection) -> Delivered:
        id = None
        with suppress(BadInput):
            stream, schedule, it = find(connection.archive, self.name)
            if secret := it.webhook and _secret(connection, stream.removeprefix(PREFIX), it):
                id = delivery_id(secret, self.headers, self.body)
        if id is None or not secret:
            raise Unsigned("There is no such webhook, or the signature is missing, wrong or too old.")
        if (kind := one_line(self.headers.get("x-github-event", ""), 60)) == "ping":
            return Delivered(outcome="ping")
        key, reader = key_hash(stream, id), connection.archive.reader
        while "error" in (reader.outcome(key) or ()):  # It was dropped with its schedule, so it never ran.
            key = key_hash(key, "again")
        if connection.was_posted(e.COMMANDS.envelope(key, stream, e.Fire())):
            return Delivered(outcome="repeated")
        if schedule.paused:
            raise BadInput("The schedule is paused.", "Send this again once it is resumed.", code="conflict")
        if reader.count_commands(stream, "fire") >= MAX_QUEUED:
            raise SegueError(
                f"{MAX_QUEUED} requests wait already.", "Send this again later.", code="unavailable"
            )
        text = f"X-GitHub-Event: {kind}\n" * bool(kind) + self.body.decode(errors="replace")
        text = _storable(connection, it, text).replace(secret, "[secret]") if text.strip() else ""
        data = Message(origin="notice", text=f"The request that came to the webhook. {as_data(text)}")
        connection.post([e.COMMANDS.envelope(key, stream, e.Fire(data=data))], fallback_env=connection.env)
        return Delivered(outcome="accepted")


def _secret(connection: Connection, name: str, definition: e.Definition) -> str:
    file, variable = webhook_secret(connection.home, name), definition.secret_variable
    secret = connection.env.get(variable, "") if variable else file.read_text() if file.exists() else ""
    if not secret.strip():
        problem = f"this server has no {variable}" if variable else f"there is no {file}"
        logging.getLogger("segue").warning("A request to the webhook %s was refused: %s.", name, problem)
    return secret.strip()


def _storable(connection: Connection, definition: e.Definition, text: str) -> str:
    if (setup := definition.setup) and setup.team:
        keys = Keys(setup.team, connection.env, folders=[setup.cwd])
        return user_text(text, keys, setup.team.agents[setup.agent].redaction == "all")
    return storable_text(connection, definition.session, text)
