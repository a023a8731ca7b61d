"""The real supervisor, pool, runner, hub and store on one event loop, with no Ray, sockets or waiting."""

import asyncio
import itertools
import time
from collections import Counter

from eventstore.codec import pack, unpack
from eventstore.errors import Stale
from eventstore.opening import open_writer
from orchestrator.agent_file.load import load_team
from orchestrator.engine.alarms import Alarms
from orchestrator.engine.hub import Hub
from orchestrator.engine.lease import Lease
from orchestrator.engine.outcomes import RunResult
from orchestrator.engine.pool import Died, Pool
from orchestrator.engine.supervisor import Supervisor
from orchestrator.model.answers import Failure
from orchestrator.model.items import Message
from orchestrator.model.listing import is_session
from orchestrator.providers import api, facts, failures
from orchestrator.providers.http_api import explained
from orchestrator.queries.archive import Archive
from orchestrator.queries.requests import rebuild, recorded
from orchestrator.queries.verify import verify
from orchestrator.runtime.active import ActiveSession
from orchestrator.runtime.journal import Journal
from orchestrator.runtime.runner import Runner
from orchestrator.session import commands as c
from orchestrator.session.events import Setup
from orchestrator.session.fold import decode
from orchestrator.system.home import database
from tests import servers
from tests.fake_model import FakeModel
from tests.harness import KEY, KEY_NAME, agent_file

real_sleep, real_time = asyncio.sleep, time.time


async def ticks(count):
    for _ in range(count):
        await real_sleep(0)


def is_summary(request):
    return not request.tools and "## Goal" in request.system


SUMMARY = (
    "## Goal\nGo on.\n## Constraints\nNone\n## Decisions\nNone\n## Done\nSome rounds.\n"
    "## Failed attempts\nNone\n## Open work\nMore rounds.\n## Exact identifiers\nNone"
)


class Actor:
    """An actor's process, which a test can kill, or make the engine take for dead."""

    def __init__(self, engine):
        self.engine, self.world = engine, engine.world
        self.tasks, self.dead = [], False

    async def ready(self, nodes):
        return 1

    async def warm(self):
        pass

    async def run(self, stream, env):
        engine, world = self.engine, self.world
        if self.dead:
            raise Died("its process was killed")
        assert stream not in engine.tasks, "One runner must not run twice at once."
        runner = engine.runners.setdefault(stream, Runner(ActiveSession(Journal(stream, engine.hub), world)))
        task = engine.tasks[stream] = asyncio.ensure_future(self._run(runner, unpack(env)))
        self.tasks.append(task)
        death = engine.deaths[stream] = asyncio.Future()
        await asyncio.wait([task, death], return_when=asyncio.FIRST_COMPLETED)
        if death.done():
            raise Died("its process was killed")
        del engine.tasks[stream]
        if task.exception():
            world.failure = task.exception()
            return RunResult("damaged", "The test has failed."), {}
        return task.result(), {}

    async def _run(self, runner, env):
        try:
            await runner.run(env)
        except Stale:
            self.world.stale += 1
            return RunResult("dropped")
        return RunResult("released")

    def wake(self, stream, env):
        if runner := self.engine.runners.get(stream):
            runner.wake(env and unpack(env))

    def kill(self):
        """An interrupted session may share the process with the one that was killed, and dies with it."""
        self.dead = True
        for stream in [stream for stream, task in self.engine.tasks.items() if task in self.tasks]:
            self.engine.crash(stream)


class Engine:
    """It has one node. Only one that shares the log has a `name`."""

    def __init__(self, world, writer, name, pool_size):
        self.world, self.name, self.hub = world, name, Hub(writer, name)
        self.runners, self.tasks, self.deaths = {}, {}, {}
        self.pool = Pool(lambda _: Actor(self), lambda _: pack(world.env), pool_size, warm=0)
        lease = Lease(name, world.writer, self.hub) if name else None
        self.supervisor = Supervisor(world.writer, self.hub, self.pool, self._sharing, lease)
        self.alarms = Alarms(world.writer, self.hub)
        world.loop.call_soon(self.pool.use, {"here": 1000})
        self.relay = world.loop.create_task(self._relay())
        if name:
            world.do(self.hub.renew())

    async def _sharing(self, directory):
        return frozenset(["here"])

    async def _relay(self):
        while True:
            self.supervisor.wake((await self.hub.notices()).woken)

    def crash(self, stream):
        self.abandon(stream).cancel()

    def abandon(self, stream):
        """The engine thinks that the stream's actor is dead, and it is not."""
        del self.runners[stream]
        self.deaths.pop(stream).set_result(None)
        self.world.zombies.append(self.tasks.pop(stream))
        return self.world.zombies[-1]

    def stop(self):
        self.pool.close()
        self.supervisor.close()
        self.relay.cancel()
        for stream in list(self.tasks):
            self.crash(stream)


class World(Engine):
    """The first engine, its runners' host, and all that engines have in common."""

    def __init__(self, directory, monkeypatch, pool_size=1000, name=None):
        self.cwd, self.home = directory / "project", directory / "state"
        self.cwd.mkdir(), self.home.mkdir()
        self.scratch = self.home / "scratch"
        self.variables = servers.variables(self.home)
        self.location = database(self.home, self.variables)
        self.writer = open_writer(self.location)
        self.archive = Archive(self.home, self.location)
        self.env = {KEY_NAME: KEY, "PATH": "/usr/bin:/bin", "HOME": str(directory)}
        self.loop = asyncio.new_event_loop()
        self.zombies, self.posted, self.failure = [], [], None
        self.engines = [self]
        super().__init__(self, self.writer, name, pool_size)
        self.ids = itertools.count(1)
        self.scattered, self._decoded = [], {}
        self.stale = 0
        self.before_reply = None
        """An async function of the request, for a test to hold a reply back."""
        self.ahead = 0
        """How many seconds its clock is ahead of the real one."""
        monkeypatch.setattr(time, "time", lambda: real_time() + self.ahead)
        monkeypatch.setattr(api, "call", self._call)
        monkeypatch.setattr(facts, "_known", {})  # An earlier test's cache would change the order of tasks.
        monkeypatch.setattr(asyncio, "sleep", lambda seconds: ticks(1 + min(20, int(seconds * 4))))

    def close(self):
        self.do(self._close())
        self.loop.close()

    async def _close(self):
        for engine in self.engines:
            engine.stop()
        for zombie in self.zombies:
            zombie.cancel()
        await asyncio.gather(*self.zombies, return_exceptions=True)
        await ticks(5)
        for engine in reversed(self.engines):
            for runner in engine.runners.values():
                await runner.close()
        for engine in reversed(self.engines):
            if engine is self or engine.hub.writer is not self.writer:
                await engine.hub.close()
        await ticks(5)

    def add_engine(self, name, writer):
        self.engines.append(Engine(self, writer, name, 1000))

    def serve(self, script, window=200_000, **options):
        self.model = FakeModel(script, window, **options)
        self.model.url = "http://127.0.0.1:9"
        return self.model

    async def _call(self, model, body, key, on_delta):
        response = self.model.answer(model.api, body)
        if self.before_reply:
            await self.before_reply(response.request)
        if response.status != 200:
            got = failures.refusal(response.status, response.body.decode(), response.headers)
        else:
            stream = api._DIALECTS[model.api].stream(model, on_delta)
            stream.feed(response.body)
            got = stream.outcome(body)
        return explained(got, model, body, key or "") if isinstance(got, Failure) else got

    def scatter(self, calls):
        self.scattered.append(len(calls))
        return [self._call(call.model, call.body, call.key, lambda _: None) for call in calls]

    def expect_scatter(self):
        pass

    def do(self, work):
        return self.loop.run_until_complete(work)

    def team(self, **keys):
        keys.setdefault("window", self.model.window)
        return load_team(agent_file(self.home, self.model, **keys), env=self.env)

    def post(self, stream, command, name=None):
        """Puts a command on disk, and returns its id."""
        name = name or f"command-{next(self.ids)}"
        with self.writer.transaction():
            self.posted += self.writer.enqueue([c.COMMANDS.envelope(name, stream, command)])
        return name

    def begin(self, prompt="Do the task.", setup=None, **keys):
        session = f"{next(self.ids):04x}".ljust(12, "a")
        given = {
            "title": "Test",
            "cwd": str(self.cwd),
            "team": self.team(**keys),
            "agent": "root",
            "yolo": True,
        }
        self.post(session, c.Start(setup=Setup(**given | (setup or {})), message=user(prompt)))
        return session

    def run(self, *arguments, **keys):
        session = self.begin(*arguments, **keys)
        self.settle()
        return session

    def apply(self, session, command):
        """Returns the command's outcome once everything is at rest."""
        name = self.post(session, command)
        self.settle()
        return self.writer.outcome(name)

    def send(self, session, text):
        return self.apply(session, c.Send(message=user(text)))

    def settle(self, until=None, each_tick=None):
        self.do(asyncio.wait_for(self._settle(until, each_tick), 120))

    async def _settle(self, until, each_tick):
        while not (until and until()):
            if self.failure:
                raise self.failure
            posted, self.posted = self.posted, []
            for engine in self.engines:
                engine.supervisor.wake(posted)
                engine.supervisor.catch_up()
            if not (any(engine.supervisor.active for engine in self.engines) or self.writer.due()):
                if await self._skip_backoff():
                    continue
                assert until is None, "Everything came to rest first."
                return
            if each_tick:
                each_tick()
            await ticks(1)

    async def _skip_backoff(self):
        for stream, at in self.writer.alarms().items():
            if is_session(stream) and self.archive.info(stream).waits_for == "its next try at the model":
                self.ahead += max(0, at - time.time())
                await self.alarms.ring()
                return True
        return False

    def pass_time(self, seconds):
        """Moves the clock at a stroke, and lets the alarms that are then due ring."""
        self.ahead += seconds
        self.do(self.alarms.ring())
        self.settle()

    def state(self, session):
        return self.archive.state(session)

    def events(self, session, kind=object):
        """Each event is decoded once, since some tests look at every turn of the loop."""
        known = self._decoded.setdefault(session, [])
        known += map(decode, self.writer.events(session, len(known)))
        return [event for event in known if isinstance(event, kind)]

    @property
    def turns(self):
        return [request for request in self.model.requests if not is_summary(request)]

    @property
    def summaries(self):
        return [request for request in self.model.requests if is_summary(request)]

    def check(self):
        """What must hold after every story."""
        assert not self.model.refused
        logged = Counter()
        for session in filter(is_session, self.writer.streams()):
            verify(self.archive.reader, session)
            requests = recorded(self.writer, session)
            logged.update(rebuild(requests, number, self.writer.blob) for number in requests)
        unlogged = Counter(request.body for request in self.model.requests) - logged
        assert not unlogged, "The server got a request that the log cannot rebuild."


def user(text):
    return Message(origin="user", text=text)
