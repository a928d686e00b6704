"""Downloads photos politely: few at a time per host, and pausing when the host asks."""

import threading
import time
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from urllib.request import getproxies, proxy_bypass

import urllib3
from urllib3.exceptions import (
    HTTPError,
    InvalidHeader,
    LocationValueError,
    MaxRetryError,
    ResponseError,
)
from urllib3.util import Retry, parse_url

from puelvis import __version__
from puelvis.core.errors import redact
from puelvis.embedding.cache import Cache
from puelvis.embedding.options import Downloading
from puelvis.io.images import UnreadablePhoto

MEGABYTE = 2**20
_BUSY = (408, 429, 500, 502, 503, 504)
_LONGEST_PAUSE = 300
_FIRST_BACKOFF = 0.5
_FAILURES_OF_A_DEAD_HOST = 25
_REDIRECTS_ONLY = Retry(
    total=None, connect=0, read=0, other=0, redirect=5, respect_retry_after_header=False
)


class _TryAgain(Exception):
    def __init__(self, reason: str, *, host_pause: float | None = None) -> None:
        super().__init__(reason)
        self.host_pause = host_pause


@dataclass
class _Host:
    slots: threading.Semaphore
    quiet_until: float = 0.0
    failures_in_a_row: int = 0


class Downloader:
    """Safe to call from many threads."""

    def __init__(self, limits: Downloading, cache_folder: Path) -> None:
        self.limits, self.cache = limits, Cache(cache_folder, limits.cache_mb * MEGABYTE)
        self.stopped = threading.Event()
        self._hosts: defaultdict[str, _Host] = defaultdict(
            lambda: _Host(threading.Semaphore(limits.per_host))
        )
        self._lock = threading.Lock()
        options = {
            "num_pools": 50,
            "maxsize": limits.per_host,
            "headers": {"User-Agent": f"pu-elvis/{__version__}"},
        }
        self._direct = urllib3.PoolManager(**options)  # type: ignore[arg-type]
        self._proxied = {
            scheme: urllib3.ProxyManager(proxy, **options)  # type: ignore[arg-type]
            for scheme, proxy in getproxies().items()
            if scheme in ("http", "https") and proxy.startswith("http")
        }

    def get(self, url: str) -> bytes:
        if (data := self.cache.get(url)) is None:
            data = self._with_retries(url)
            self.cache.put(url, data)
        return data

    def _with_retries(self, url: str) -> bytes:
        try:
            with self._lock:
                host = self._hosts[parse_url(url).netloc or ""]
        except LocationValueError as error:
            raise UnreadablePhoto("not a valid URL") from error
        for attempt in range(self.limits.retries + 1):
            backoff = _FIRST_BACKOFF * 2**attempt
            with host.slots:
                self._wait_for(host)
                try:
                    data = self._fetch(url)
                except _TryAgain as setback:
                    reason = str(setback)
                    if setback.host_pause is not None:  # The host asks this of all our requests.
                        host.quiet_until = max(
                            host.quiet_until, time.monotonic() + (setback.host_pause or backoff)
                        )
                else:
                    host.failures_in_a_row = 0
                    return data
            if attempt < self.limits.retries:
                self.stopped.wait(backoff)
        host.failures_in_a_row += not reason.startswith("HTTP")
        raise UnreadablePhoto(f"{reason}, in {self.limits.retries + 1} tries")

    def _wait_for(self, host: _Host) -> None:
        if host.failures_in_a_row >= _FAILURES_OF_A_DEAD_HOST:
            raise UnreadablePhoto("not tried, since its host has stopped answering")
        while (pause := host.quiet_until - time.monotonic()) > 0 and not self.stopped.is_set():
            if pause > _LONGEST_PAUSE:
                raise UnreadablePhoto(f"its host asks for a pause of {pause:.0f} s")
            self.stopped.wait(pause)
        if self.stopped.is_set():
            raise UnreadablePhoto("interrupted")

    def _fetch(self, url: str) -> bytes:
        parts = parse_url(url)
        bypass = not self._proxied or proxy_bypass(parts.host or "")
        manager = self._direct if bypass else self._proxied.get(parts.scheme or "", self._direct)
        try:
            response = manager.request(
                "GET",
                url,
                preload_content=False,
                timeout=self.limits.timeout,
                retries=_REDIRECTS_ONLY,
            )
            try:
                return self._body(response)
            except BaseException:
                response.close()  # Part of the body is unread, so the connection is of no more use.
                raise
            finally:
                response.release_conn()
        except LocationValueError as error:
            raise UnreadablePhoto("not a valid http(s) URL") from error
        except HTTPError as error:
            cause = error.reason if isinstance(error, MaxRetryError) else error
            if isinstance(cause, ResponseError):
                raise UnreadablePhoto(str(cause)) from error
            raise _TryAgain(redact(f"{type(cause).__name__}: {cause}")[:200]) from error

    def _body(self, response: urllib3.BaseHTTPResponse) -> bytes:
        if response.status in _BUSY:
            pause = 0.0 if response.status == 429 else None
            with suppress(KeyError, InvalidHeader):
                pause = _REDIRECTS_ONLY.parse_retry_after(response.headers["Retry-After"])
            raise _TryAgain(f"HTTP {response.status}", host_pause=pause)
        if response.status != 200:
            raise UnreadablePhoto(f"HTTP {response.status}")
        most, deadline = self.limits.max_mb * MEGABYTE, time.monotonic() + self.limits.timeout
        data = bytearray()
        while len(data) + (response.length_remaining or 0) <= most:
            if not (piece := response.read1(2**16, decode_content=True)):
                return bytes(data)
            if time.monotonic() > deadline or self.stopped.is_set():
                raise _TryAgain(f"not downloaded within {self.limits.timeout:g} s")
            data += piece
        raise UnreadablePhoto(f"larger than --max-mb {self.limits.max_mb:g}")
