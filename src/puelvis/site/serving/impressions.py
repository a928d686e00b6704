"""Gives each first pick an id, counts it and its click, and keeps the log, if there is one."""

import hashlib
import hmac
import secrets
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import Any

import pandas as pd

from puelvis.core.errors import InputError, brief, log
from puelvis.core.repeat import repeated
from puelvis.io.files import read_json, write_json
from puelvis.site.feedback import log as files
from puelvis.site.feedback.log import Impression, Log
from puelvis.site.serving.live import LiveModel
from puelvis.site.serving.metrics import Metrics

_FLUSH_SECONDS = 0.5
_EXPIRE_SECONDS, _FORGET_SECONDS = 60, 3600
_SERIAL_DIGITS = 16
_BITS_A_BLOCK = 4096


class Impressions:
    """An id is a serial number and its signature, so that nobody can make one up."""

    def __init__(
        self,
        live: LiveModel,
        metrics: Metrics,
        token: str | None,
        folder: Path | None,
        days: float | None,
    ) -> None:
        self._live, self._metrics, self._days = live, metrics, days
        # With neither token nor log, a made-up click reaches nothing but a counter.
        secret = token or (files.read_secret(folder) if folder else "")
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
            repeated(lambda: self._tidy(ours)),
        ):
            try:
                yield
            finally:
                self._flush(ours)

    def _flush(self, ours: Log) -> bool:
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
        return self.problem is None

    def _tidy(self, ours: Log) -> bool:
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
        return True
