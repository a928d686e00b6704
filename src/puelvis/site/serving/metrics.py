"""What /metrics tells Prometheus."""

import os
import time
from collections.abc import Iterator
from functools import cache

from prometheus_client import CollectorRegistry, Counter, Histogram, generate_latest
from prometheus_client.core import GaugeMetricFamily, InfoMetricFamily, Metric
from prometheus_client.multiprocess import MultiProcessCollector

from puelvis.site.serving.live import LiveModel

_ROUTES = ("/explain", "/explain/batch", "/events", "/items", "/users", "/health", "/metrics")
_SECONDS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10)


class Metrics:
    def __init__(self, live: LiveModel) -> None:
        self._live, self._registry = live, CollectorRegistry()
        is_shared = "PROMETHEUS_MULTIPROC_DIR" in os.environ
        if is_shared:
            MultiProcessCollector(self._registry)
        own = None if is_shared else self._registry
        seconds = Histogram(
            "puelvis_request_seconds", "Time to answer.", ["route"], registry=own, buckets=_SECONDS
        )
        requests = Counter("puelvis_requests", "Requests.", ["route", "status"], registry=own)
        pairs = Counter(
            "puelvis_pairs", "Pairs of user and item.", ["status", "personalised"], registry=own
        )
        self.impressions = Counter("puelvis_impressions", "First picks served.", registry=own)
        self.clicks = Counter("puelvis_clicks", "Clicks reported.", registry=own)
        self._failures = Counter("puelvis_log_failures", "Failed writes of the log.", registry=own)
        self._dropped = Counter("puelvis_log_dropped", "Rows that the log lost.", registry=own)
        self._known_dropped = 0
        # Looking a label up costs more than counting.
        self._seconds, self._requests = cache(seconds.labels), cache(requests.labels)
        self._pairs = cache(pairs.labels)
        self._registry.register(self)

    def count_request(self, path: str, status: int, seconds: float) -> None:
        route = path if path in _ROUTES else "/photos" if path.startswith("/photos/") else "other"
        self._seconds(route).observe(seconds)
        self._requests(route, status).inc()

    def count_pairs(self, pairs: list[tuple[str, bool]]) -> None:
        """Count pairs, each given as its status and whether it was personalised."""
        for kind in set(pairs):
            self._pairs(kind[0], "true" if kind[1] else "false").inc(pairs.count(kind))

    def flushed(self, *, failed: bool, dropped: int) -> None:
        self._failures.inc(failed)
        self._dropped.inc(max(dropped - self._known_dropped, 0))
        self._known_dropped = dropped

    def collect(self) -> Iterator[Metric]:
        """Describe the model, which all workers share."""
        served = self._live.current
        labels = {name: value or "" for name, value in served.identity.items()}
        yield InfoMetricFamily("puelvis_model", "The model being served.", labels)
        age = time.time() - served.model.trained_at
        yield GaugeMetricFamily("puelvis_model_age_seconds", "Time since its training.", age)
        is_stale = self._live.problem is not None
        yield GaugeMetricFamily("puelvis_model_stale", "1 while it cannot be reloaded.", is_stale)

    def text(self) -> bytes:
        return generate_latest(self._registry)
