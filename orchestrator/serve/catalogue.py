"""This table gives the server each verb by the name that remote clients call it."""

from orchestrator.transport.wire import name_of
from orchestrator.verbs.admin import doctor, engine, maintenance, migration, tokens
from orchestrator.verbs.agents import mcp_logins, served, skills
from orchestrator.verbs.context import compaction, forks, moves, usage
from orchestrator.verbs.files import changes, rewinds, worktrees
from orchestrator.verbs.read import conversation, listing, pages, replay, search, timeline
from orchestrator.verbs.rerun import verb
from orchestrator.verbs.run import (
    approvals,
    batches,
    budgets,
    follow,
    models,
    python_tools,
    queued_messages,
    sessions,
)
from orchestrator.verbs.share import bundles, exports, imports, otlp
from orchestrator.verbs.verb import Request
from orchestrator.verbs.workspace import overview, tabs

_MODULES = (
    *(doctor, engine, maintenance, migration, tokens),
    *(mcp_logins, served, skills),
    *(compaction, forks, moves, usage),
    *(changes, rewinds, worktrees),
    *(conversation, listing, pages, replay, search, timeline),
    *(verb,),
    *(approvals, batches, budgets, follow, models, python_tools, queued_messages, sessions),
    *(bundles, exports, imports, otlp),
    *(overview, tabs),
)

VERBS: dict[str, type[Request]] = {
    name_of(kind): kind
    for module in _MODULES
    for kind in vars(module).values()
    if isinstance(kind, type) and Request in kind.__mro__ and hasattr(kind, "handle")
}
