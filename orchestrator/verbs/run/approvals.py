"""These verbs list and answer the tool calls that wait for approval, and manage what runs without it."""

import hashlib
from contextlib import suppress

from eventstore.records import Envelope
from orchestrator.model import listing
from orchestrator.model.errors import BadInput, Remedy
from orchestrator.model.listing import Info
from orchestrator.model.text import one_line
from orchestrator.queries.archive import Archive
from orchestrator.session import commands as c
from orchestrator.session.events import ApprovalRequested, RuleAdded
from orchestrator.session.fold import decode
from orchestrator.session.listing import ARGUMENTS_LISTED
from orchestrator.verbs.blockers import blockers, family
from orchestrator.verbs.connection import Connection
from orchestrator.verbs.permission import Allowed, Caller
from orchestrator.verbs.run.approver import identify_approver
from orchestrator.verbs.run.envelopes import command
from orchestrator.verbs.run.follow import Began, Result, status_only
from orchestrator.verbs.run.inputs import storable_text
from orchestrator.verbs.run.queued_messages import QueuedMessage, queued_in
from orchestrator.verbs.run.sessions import WaitingWrite
from orchestrator.verbs.verb import Data, Request, SessionRequest, SessionWrite, Write


class ApprovalRequest(Data):
    session: str
    agent: str
    id: str
    """It changes with `queued`, so that an approval shows which messages its sender has seen."""
    tool: str
    arguments: str
    """JSON text."""
    reason: str
    question: bool
    rule: str | None = None
    """What an answer of "always" would allow, if that is on offer."""
    diff: str | None = None
    """What the call would do to a file."""
    cwd: str = ""
    host: str | None = None
    """The `host:port` that a confined command waits to reach."""
    leaves_sandbox: bool = False
    queued: tuple[str, ...] = ()
    """Messages to the session, or to one above it, that the agent gets only after this call."""

    @property
    def seq(self) -> int:
        """The event that asked."""
        return int(self.id.partition(":")[2].partition(".")[0])


def _queued_behind(archive: Archive, info: Info) -> list[QueuedMessage]:
    found = queued_in(archive, info.session, later=False)
    with suppress(BadInput):  # A session above it is being purged.
        found += _queued_behind(archive, archive.info(info.parent)) if info.parent else ()
    return found


def _suffix(queued: list[QueuedMessage]) -> str:
    """Returns the end of a request's id, which stands for the messages that were listed with it."""
    return "." + hashlib.sha256(" ".join(it.id for it in queued).encode()).hexdigest()[:6] if queued else ""


def _requested(archive: Archive, session: str, seq: int) -> ApprovalRequested:
    asked = decode(archive.reader.events(session, seq - 1, seq)[0])
    assert isinstance(asked, ApprovalRequested)
    return asked


def refusal_to_approve(archive: Archive, caller: Caller | None, session: str, seq: int) -> BadInput | None:
    """Returns why the caller may not approve the call that this event asked about, if it may not."""
    if (
        caller is None
        or caller.token.scope == "admin"
        or (asked := _requested(archive, session, seq)).question
    ):
        return None
    if caller.admin_approves:
        return caller.forbidden("approve calls on this server")
    if asked.leaves_sandbox:
        return caller.forbidden("let a command out of the sandbox")
    if asked.host:
        return caller.forbidden("let a sandboxed command reach another host")
    if not (asked.runs_in or caller.run_approves):
        return caller.forbidden("approve a call that runs on the server outside the sandbox")
    return None


def full_request(archive: Archive, info: Info, listed: listing.ListedApproval) -> ApprovalRequest:
    asked = _requested(archive, info.session, seq := int(listed["id"].partition(":")[2]))
    if len(listed["arguments"]) >= ARGUMENTS_LISTED:
        listed["arguments"] = archive.state(info.session, seq).calls[asked.call].call.arguments
    queued = _queued_behind(archive, info)
    return ApprovalRequest(
        queued=tuple(each.text for each in queued),
        session=info.session,
        agent=info.agent,
        rule=asked.rule,
        diff=asked.diff,
        leaves_sandbox=asked.leaves_sandbox,
        cwd=info.cwd,
        **listed | {"id": listed["id"] + _suffix(queued)},
    )


class ListApprovals(Request, access="read"):
    session: Allowed[str | None] = None
    """List only the requests of this session and its sub-agents."""

    def handle(self, connection: Connection) -> list[ApprovalRequest]:
        archive = connection.archive
        asking = archive.waiting() if self.session is None else family(archive, archive.resolve(self.session))
        return [full_request(archive, info, each) for info in asking for each in info.approvals]


class Answer(WaitingWrite, access="run"):
    """Approves or denies a call. The result is that of the topmost session that waited for it."""

    request: Allowed[str]
    """The request's id, or a session that has exactly one waiting."""
    approved: Allowed[bool] = True
    text: Allowed[str] = ""
    """The answer to a question, or the reason for a denial."""
    always: Allowed[bool] = False
    """Also add the rule that the request offers."""
    arguments: Allowed[str | None] = None
    """A JSON object to run the call with, in place of all the model's arguments."""
    via: Allowed[str] = "program"
    """The front end that took the answer, which is logged."""
    top: Allowed[str | None] = None
    """Wait for this session, and none above it."""

    def handle(self, connection: Connection) -> Result:
        archive, (name, number) = connection.archive, connection.archive.split(self.request)
        by = identify_approver(connection, self.via[:40])
        session = top = archive.resolve(name)
        while top != self.top and (parent := archive.info(top).parent):
            if top not in archive.awaited(archive.info(parent)):
                break
            top = parent

        answered: list[str] = []

        def answer() -> None:
            if not connection.repeated:
                asker, asked = self._waiting(archive, session, number.partition(".")[0])
                request = _requested(archive, asker, asked)
                # The check is on this very request, since another may arrive at any moment.
                if self.approved and (
                    refusal := refusal_to_approve(archive, connection.caller, asker, asked)
                ):
                    raise refusal
                self._require_usable(request)
                answered.append(f"{asker}:{asked}")
                text, arguments = (
                    it and storable_text(connection, asker, it) for it in (self.text, self.arguments)
                )
                runs = self.approved and not request.question
                given = c.Approve(
                    asked=asked,
                    approved=self.approved,
                    text=text or "",
                    always=self.always,
                    by=by,
                    arguments=arguments,
                    seen=self._seen(archive, asker, asked) if runs else None,
                )
                # The approver's environment is used only if the engine has lost the session's.
                connection.apply([command(asker, given)], fallback_env=connection.env_for(asker))
            connection.tell(Began(session=top))

        if self.detach:
            answer()
            return status_only(archive, top, "running")
        # It waits only for the open turn, since the next may be another caller's.
        result = self.follow(connection, top, answer, open_turn=True)
        if self.arguments is not None and result.waiting_on:
            # A Python tool's own validators see the arguments only once its program has the call.
            for each in archive.info(result.waiting_on).approvals:
                if each["id"] in answered:
                    raise BadInput(f"Not approved. {each['reason']}")
        return result

    def _require_usable(self, request: ApprovalRequested) -> None:
        if self.approved and self.text and not request.question:
            remedy = "To change the call, approve it with `arguments`. To tell the agent something, deny it."
            raise BadInput("Not approved: this is no question, so nobody would read the text.", remedy)
        if self.arguments == "":
            raise BadInput("The arguments are blank.", "Give one JSON object.")
        if self.arguments is not None and (request.question or self.always or not self.approved):
            raise BadInput("Other arguments can only go with the approval of one call, this once.")

    def _seen(self, archive: Archive, session: str, asked: int) -> tuple[str, ...]:
        """Returns the queued messages' ids, or refuses if the request was not listed with those messages."""
        queued = _queued_behind(archive, archive.info(session))
        if not self.request.strip().endswith(suffix := _suffix(queued)):
            said = "".join(f"\n  {one_line(each.text, 2000)}" for each in queued)
            problem = f"Not approved. The agent has not read this yet, and the call would run first:{said}"
            raise BadInput(problem, Remedy("approve", f"{session}:{asked}{suffix}"), code="conflict")
        return tuple(each.id for each in queued)

    def _waiting(self, archive: Archive, session: str, number: str) -> tuple[str, int]:
        asking = [archive.info(session), *blockers(archive, session)]
        waiting = {each["id"] for info in asking for each in info.approvals}
        if not number and len(waiting) > 1:
            raise BadInput(f"Several requests are waiting. Name one of: {', '.join(sorted(waiting))}.")
        if not number and waiting:
            session, _, number = min(waiting).partition(":")
        if f"{session}:{number}" not in waiting:
            raise BadInput(
                f"No request `{self.request}` is waiting.", Remedy("list_approvals"), code="not_found"
            )
        return session, int(number)


class Rule(Data):
    id: str
    session: str
    rule: str


class ListRules(SessionRequest, access="read"):
    """Lists the rules that answers of "always" added, in a session and its sub-agents."""

    def handle(self, connection: Connection) -> list[Rule]:
        archive = connection.archive
        return [
            Rule(id=f"{info.session}:{seq}", session=info.session, rule=rule)
            for info in family(archive, archive.resolve(self.session))
            if archive.reader.last_of(info.session, "rule_added")
            for rule, seq in archive.state(info.session).always.items()
        ]


class Revoke(Write, access="run"):
    """Removes rules, and returns them. The calls that they allowed need approval again."""

    rule: Allowed[str]
    """The rule's id, or a session for all of its rules and its sub-agents' rules."""

    def handle(self, connection: Connection) -> list[Rule]:
        name, number = connection.archive.split(self.rule)
        session = connection.archive.resolve(name)
        if connection.repeated:
            # The reply is what the first call revoked. Rules that were added since then stay.
            ever = _with_orders(connection, _ever_added(connection.archive, session))
            orders = [(rule, order) for rule, order in ever if connection.was_posted(order)]
        else:
            held = ListRules(session=session).handle(connection)
            wanted = [it for it in held if not number or it.id == f"{session}:{number}"]
            orders = _with_orders(connection, wanted)
            if not orders:
                raise BadInput("There is no such rule.", Remedy("list_rules", session), code="not_found")
            connection.post([order for _, order in orders])
        for _, order in orders:
            connection.apply_named([order])
        return [rule for rule, _ in orders]


def _ever_added(archive: Archive, session: str) -> list[Rule]:
    return [
        Rule(id=f"{info.session}:{stored.seq}", session=info.session, rule=event.rule)
        for info in family(archive, session)
        for stored in archive.reader.scan(info.session, ["rule_added"])
        if isinstance(event := decode(stored), RuleAdded)
    ]


def _with_orders(connection: Connection, rules: list[Rule]) -> list[tuple[Rule, Envelope]]:
    """Pairs each rule with the command that revokes it, whose id a repeat of the write derives again."""
    orders = (command(it.session, c.Revoke(added=int(it.id.partition(":")[2]))) for it in rules)
    return [(rule, connection.named(order, rule.id)) for rule, order in zip(rules, orders, strict=True)]


class StopYolo(SessionWrite, access="run"):
    """Makes the session and its sub-agents ask for approval again, from their next call on."""

    def handle(self, connection: Connection) -> None:
        connection.apply([command(connection.archive.resolve(self.session), c.SetYolo(on=False))])


class StartYolo(SessionWrite):
    """Lets the session run tools without approval. A request that already waits still needs an answer."""

    def handle(self, connection: Connection) -> None:
        identify_approver(connection)
        connection.apply([command(connection.archive.resolve(self.session), c.SetYolo(on=True))])
