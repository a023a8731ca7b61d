"""`Metrics` collects the HTTP server's Prometheus metrics, none of which names a session or a token."""

from collections.abc import Callable

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector, generate_latest


class Metrics:
    def __init__(self) -> None:
        self._registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self._requests = Counter(
            "segue_http_requests", "Requests answered.", ["route", "status"], registry=registry
        )
        self.verbs = Histogram(
            "segue_verb_seconds",
            "How long verbs took, with their waits.",
            ["verb"],
            buckets=(0.01, 0.1, 1, 10, 60, 600, 3600),
            registry=registry,
        )
        self.lines_dropped = Counter(
            "segue_access_log_dropped", "Lines lost because the log's reader was slow.", registry=registry
        )

    def answered(self, route: str, status: int) -> None:
        self._requests.labels(route, status).inc()

    def gauge(self, name: str, about: str, read: Callable[[], float]) -> None:
        Gauge(f"segue_{name}", about, registry=self._registry).set_function(read)

    def text(self) -> bytes:
        return generate_latest(self._registry)
