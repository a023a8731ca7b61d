"""Jobs that need the writer itself. The store actor runs them between commits, for `Link.maintain`."""

from collections.abc import Mapping
from pkgutil import resolve_name

from eventstore.writer import Writer
from orchestrator.model.errors import SegueError

# Each is `function(writer, **arguments)`, opens its own transactions and returns something that msgpack
# can carry. They are named here, and not imported, so that the store starts quickly.
JOBS: dict[str, str] = {
    "purge": "orchestrator.queries.purge:perform",
    "rebuild_cards": "orchestrator.queries.listing:rebuild",
    "restore": "orchestrator.verbs.bundles:install",
}


def run(writer: Writer, name: str, arguments: Mapping[str, object]) -> object:
    if name not in JOBS:
        raise SegueError(f"The running engine cannot do `{name}`. Run `segue down`, then try again.")
    return resolve_name(JOBS[name])(writer, **arguments)
