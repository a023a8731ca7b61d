"""`UsageMetrics` counts what all sessions spend and wait for. It reads the log, so no follower is needed."""

import asyncio
import logging
import math
import time
from concurrent.futures import ThreadPoolExecutor

from prometheus_client import CollectorRegistry, Counter, Gauge, generate_latest

from orchestrator.model.text import one_line, without_surrogates
from orchestrator.transport.monitor import FinishedCall, StoreMonitor

MAX_MODELS = 50
"""Further models share the label `other`."""
_KINDS = ("input", "output", "cache_read", "cache_write")
_FRESH_SECONDS = 1

log = logging.getLogger("segue")


class UsageMetrics:
    def __init__(self, store: StoreMonitor) -> None:
        self._store, self._models = store, set[str]()
        self._thread, self._read_at, self._failing = ThreadPoolExecutor(1, "segue-usage"), -math.inf, False
        self._registry = registry = CollectorRegistry()

        def counter(name: str, about: str, *labels: str) -> Counter:
            return Counter(f"segue_model_{name}", about, ["model", *labels], registry=registry)

        self._calls = counter("calls", "Model calls that have ended.")
        self._cost = counter("cost_usd", "The cost of the calls that have a price.")
        self._unpriced = counter("unpriced_calls", "Calls that used tokens, at an unknown price.")
        self._tokens = counter("tokens", "Tokens used. The kinds do not overlap.", "kind")
        self._errors = counter("errors", "Calls that failed, each retry included.", "kind")
        self._waiting = Gauge("segue_approvals_waiting", "Approvals and questions.", registry=registry)

    def close(self) -> None:
        self._thread.shutdown(wait=False)

    def text(self) -> bytes:
        return generate_latest(self._registry)

    async def refresh(self, approvals: bool = False) -> None:
        """If the store cannot be read, the figures stay as they were, and catch up later."""
        await asyncio.get_running_loop().run_in_executor(self._thread, self._read, approvals)

    def _read(self, approvals: bool) -> None:
        try:
            for call in self._store.finished_calls():
                self._count(call)
            if approvals and time.monotonic() - self._read_at > _FRESH_SECONDS:
                self._waiting.set(self._store.waiting_approvals())
                self._read_at = time.monotonic()
            self._failing = False
        except Exception as error:
            if not self._failing:
                log.warning("The usage metrics cannot be updated: %r", error)
            self._failing = True

    def _count(self, call: FinishedCall) -> None:
        model = one_line(without_surrogates(call.model), 100)
        if len(self._models) < MAX_MODELS:
            self._models.add(model)
        model = model if model in self._models else "other"
        self._calls.labels(model).inc()
        self._cost.labels(model).inc(max(call.cost or 0, 0))
        self._unpriced.labels(model).inc(call.usage is not None and call.cost is None)
        for kind in _KINDS if call.usage else ():
            self._tokens.labels(model, kind).inc(max(getattr(call.usage, kind), 0))
        if call.failure:
            self._errors.labels(model, call.failure).inc()
