import asyncio
import pickle
from types import SimpleNamespace
from unittest.mock import Mock

from orchestrator.engine.hub import Notices
from orchestrator.engine.viewers import Viewers
from orchestrator.engine.wire import HEADER
from orchestrator.model.engine import Delta


def viewer():
    return Mock(**{"is_closing.return_value": False, "transport.get_write_buffer_size.return_value": 0})


def told(writer):
    return [pickle.loads(each.args[0][HEADER:])[2] for each in writer.write.call_args_list]


def test_the_hub_and_each_viewer_hear_only_of_what_changed():
    changes, first, second = [], viewer(), viewer()

    async def watch(added, dropped):
        changes.append((sorted(added), sorted(dropped)))

    async def scenario():
        viewers = Viewers(SimpleNamespace(watch=watch))
        await viewers.change(first, ["a", "b", "c"], [])
        await viewers.change(second, ["b"], [])
        await viewers.change(first, ["d"], ["a", "b"])
        viewers.tell(Notices([], ["a", "c"], [], None))
        viewers.tell(Notices([], [], [Delta("b", 1, 0, "Hi")], None))
        await viewers.remove(first)
        await viewers.share()

    asyncio.run(scenario())
    assert changes == [(["a", "b", "c"], []), (["b"], []), (["d"], ["a"]), ([], ["c", "d"]), (["b"], [])]
    assert told(first) == [(None, ["c"], [])] and told(second) == [(None, [], [Delta("b", 1, 0, "Hi")])]
