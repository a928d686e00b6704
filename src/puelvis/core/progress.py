"""Progress and time left, on standard error."""

import logging
import time

log = logging.getLogger(__name__)

LONG_WAIT = 30 * 60


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"


class Progress:
    """Logs a line every few seconds, which reads as well in a job's log as in a terminal."""

    def __init__(
        self, label: str, total: int, done: int = 0, *, every: float = 5, if_long: str = ""
    ) -> None:
        self.label, self.total, self.done = label, total, done
        self._every, self.if_long = every, if_long
        self._done_before = done
        self._started = self._shown = time.monotonic()

    def skip(self, steps: int = 1) -> None:
        """Count work that was already done, without letting it flatter the estimate."""
        self.done += steps
        self._done_before += steps

    def advance(self, steps: int = 1, note: str = "") -> None:
        self.done += steps
        now = time.monotonic()
        if now - self._shown < self._every or self.done <= self._done_before:
            return
        self._shown = now
        left = (now - self._started) / (self.done - self._done_before) * (self.total - self.done)
        note = f" ({note})" if note else ""
        log.info(f"{self.label}: {self.done:,}/{self.total:,}, about {duration(left)} left{note}")
        if left > LONG_WAIT and self.if_long:
            log.info(self.if_long)
            self.if_long = ""
