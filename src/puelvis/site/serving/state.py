"""What the routes share beside the model: the metrics, and the impressions with their log."""

import hashlib
import hmac
import os
import secrets
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cache
from itertools import count
from pathlib import Path
from typing import Any

import pandas as pd
from prometheus_client import CollectorRegistry, Counter, Histogram, generate_latest
from prometheus_client.core import GaugeMetricFamily, InfoMetricFamily, Metric
from prometheus_client.multiprocess import MultiProcessCollector

from puelvis.core.errors import InputError, brief, log
from puelvis.core.threads import repeated
from puelvis.io.files import read_json, write_json
from puelvis.site.edits.forgetting import choices_path
from puelvis.site.feedback import log as files
from puelvis.site.feedback.log import Impression, Log
from puelvis.site.feedback.review import Choices
from puelvis.site.serving.admission import Admission
from puelvis.site.serving.live import LiveModel
from puelvis.site.serving.options import ServerOptions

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
        pairs = Counter("puelvis_pairs", "Pairs asked.", ["status", "personalised"], registry=own)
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


_FLUSH_SECONDS = 0.5
_EXPIRE_SECONDS, _FORGET_SECONDS = 60, 3600
_SERIAL_DIGITS = 16
_BITS_A_BLOCK = 4096


class Impressions:
    """An id is a serial number and its signature, so that nobody can make one up."""

    def __init__(self, live: LiveModel, metrics: Metrics, options: ServerOptions) -> None:
        self._live, self._metrics, self._days, folder = live, metrics, options.log_days, options.log
        # With neither token nor log, a made-up click reaches nothing but a counter.
        secret = options.token or (files.read_secret(folder) if folder else "")
        key = hashlib.sha256(f"impressions {secret}".encode()).digest()
        self._signer = hashlib.blake2s(key=key, digest_size=7)
        self._serials = count(secrets.randbits(63))
        self._clicked: dict[int, int] = {}
        """A bit for each serial number, in blocks, so that no click need ever be forgotten."""
        self._forgotten, self._forgot_at, self._expired_at = b"", -float("inf"), -float("inf")
        self.log = Log(folder) if folder else None
        self.problem: str | None = None
        """Why the log cannot be written at present."""

    def new_ids(self, number: int) -> list[str]:
        self._metrics.impressions.inc(number)
        return [self._sign(f"{next(self._serials):016x}") for _ in range(number)]

    def _sign(self, serial: str) -> str:
        signer = self._signer.copy()
        signer.update(serial.encode())
        return serial + signer.hexdigest()

    def served(
        self, shown: list[Impression], generation: str, options: Mapping[str, Any], *, uploads: bool
    ) -> None:
        if len((record := self._live.current.model.record).forgotten):
            users = pd.Index(list({impression.user for impression in shown}), dtype=object)
            forgotten = set(users[record.forgets(users)])
            shown = [impression for impression in shown if impression.user not in forgotten]
        if self.log:
            self.log.served(shown, generation, options, uploads=uploads)

    def is_ours(self, impression: str) -> bool:
        expected = self._sign(impression[:_SERIAL_DIGITS])
        return hmac.compare_digest(impression.encode(), expected.encode())

    def clicked(self, impressions: Iterable[str]) -> None:
        """Count each of our ids once. A repeat at another worker is dropped on reading."""
        new = []
        for impression in impressions:
            block, bit = divmod(int(impression[:_SERIAL_DIGITS], 16), _BITS_A_BLOCK)
            if not (bits := self._clicked.get(block, 0)) >> bit & 1:
                self._clicked[block] = bits | 1 << bit
                new.append(impression)
        self._metrics.clicks.inc(len(new))
        if self.log:
            self.log.clicked(new)

    @contextmanager
    def kept(self) -> Iterator[None]:
        """Write and tidy the log in the background, until the block ends."""
        if not (ours := self.log):
            yield
            return
        with suppress(OSError):  # The first flush will say what is wrong.
            files.prepare_log(ours.folder)
        # Apart, since going through a long log must not keep new rows off the disk.
        with (
            repeated(lambda: self._flush(ours), _FLUSH_SECONDS),
            repeated(lambda: self._tidy(ours), _FLUSH_SECONDS),
        ):
            try:
                yield
            finally:
                self._flush(ours)

    def _flush(self, ours: Log) -> None:
        try:
            ours.flush()
            if self.problem:
                log.info(f"Writing the log to {ours.folder} again.")
            self.problem = None
        except OSError as error:
            if not self.problem:
                log.warning(f"Cannot write the log, so its rows wait in memory: {brief(error)}")
            self.problem = brief(error)
        self._metrics.flushed(failed=self.problem is not None, dropped=ours.dropped)

    def _tidy(self, ours: Log) -> None:
        if self._days and time.monotonic() > self._expired_at + _EXPIRE_SECONDS:
            files.expire_log(ours.folder, self._days)
            self._expired_at = time.monotonic()
        record = self._live.current.model.record
        forgotten = record.forgotten.tobytes()
        is_due = time.monotonic() > self._forgot_at + _FORGET_SECONDS
        if forgotten and (forgotten != self._forgotten or is_due):  # Files may have been copied in.
            # The note spares each other worker, and each restart, the files that are clean.
            note, started = ours.folder / ".forgotten.json", time.time()
            users, done = hashlib.sha256(forgotten).hexdigest(), {}
            with suppress(OSError, InputError):
                done = read_json(note)
            ours.flush()
            try:
                files.forget_in_log(ours.folder, record.forgets, since=done.get(users, 0))
                write_json(note, {users: started - 60})
            except InputError as error:
                log.warning(str(error))
            self._forgotten, self._forgot_at = forgotten, time.monotonic()


class AppState:
    def __init__(self, options: ServerOptions, shared: Path | None) -> None:
        self.options, self.live, self.admission = options, LiveModel(options, shared), Admission()
        self.metrics = Metrics(self.live)
        self.impressions = Impressions(self.live, self.metrics, options)
        self.choices = Choices(options.choices or choices_path(options.model))
