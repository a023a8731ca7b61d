"""This module gives a trial its copy of the files when it begins, and puts that away when it ends."""

import asyncio

from orchestrator.files.trial_copy import TrialCopy
from orchestrator.model.errors import SegueError
from orchestrator.runtime.active import ActiveSession


def _own_copy(active: ActiveSession) -> TrialCopy | None:
    setup = active.state.setup
    return active.trial_copy if setup.trial and setup.trial.files.commit and not setup.parent else None


async def make_copy(active: ActiveSession) -> None:
    if (copy := _own_copy(active)) and not copy.is_made:
        try:
            await asyncio.to_thread(copy.make)
        except OSError as error:
            raise SegueError(f"The trial's copy of the files could not be made: {error}") from None


async def put_away(active: ActiveSession) -> None:
    """Call it when the session has no turn. Its jobs end, since they would go on writing."""
    if (copy := _own_copy(active)) and copy.is_made:
        await active.close()
        await asyncio.to_thread(copy.put_away)


async def follow_edits(active: ActiveSession) -> None:
    """Makes the changes to files that came with the recorded messages so far."""
    state = active.state
    if state.replayed and state.setup.trial and (copy := _own_copy(active)):
        for number, later in enumerate(state.setup.trial.later[: state.replayed]):
            if later.edits:
                try:
                    await asyncio.to_thread(copy.follow_edits, number, *later.edits)
                except OSError as error:
                    raise SegueError(f"The user's recorded edits could not be made: {error}") from None
