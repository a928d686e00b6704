"""Downloads photos politely, a few at a time per host, into a cache of bounded size."""

import hashlib
import json
import os
import threading
import time
from collections import OrderedDict
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit
from urllib.request import proxy_bypass

import requests
import urllib3
from requests.adapters import HTTPAdapter

from puelvis import __version__
from puelvis.core.errors import redact
from puelvis.core.threads import in_background
from puelvis.encoders.options import Downloading
from puelvis.io.images import UnreadablePhoto

MEGABYTE = 2**20
_BUSY = (408, 429, 500, 502, 503, 504)
_LONGEST_PAUSE = 300
_FAILURES_OF_A_DEAD_HOST = 25


class Cache:
    """Downloaded files. Beyond `limit` bytes, those used longest ago go."""

    def __init__(self, folder: Path, limit: float) -> None:
        self.folder, self.limit, self._lock = folder, limit, threading.Lock()
        self._sizes: OrderedDict[Path, int] = OrderedDict()
        for path in sorted(self.folder.glob("[0-9a-f]" * 64 + "*"), key=os.path.getmtime):
            self._sizes[path] = path.stat().st_size
        self._total = sum(self._sizes.values())
        self._evict()

    def _path(self, url: str) -> Path:
        return self.folder / hashlib.sha256(url.encode()).hexdigest()

    def get(self, url: str) -> bytes | None:
        with self._lock, suppress(OSError, KeyError):
            self._sizes.move_to_end(self._path(url))
            return self._path(url).read_bytes()
        return None

    def put(self, url: str, data: bytes) -> None:
        path = self._path(url)
        with self._lock, suppress(OSError):  # A cache that cannot be written costs only time.
            if path not in self._sizes and len(data) <= self.limit:
                self._total += len(data)
                self._evict()
                self._sizes[path] = len(data)
                self.folder.mkdir(parents=True, exist_ok=True)
                path.with_suffix(".partial").write_bytes(data)
                path.with_suffix(".partial").replace(path)

    def drop(self, url: str) -> None:
        with self._lock, suppress(OSError):
            self._total -= self._sizes.pop(self._path(url), 0)
            self._path(url).unlink(missing_ok=True)

    def _evict(self) -> None:
        while self._total > self.limit and self._sizes:
            path, size = self._sizes.popitem(last=False)
            self._total -= size
            path.unlink(missing_ok=True)


class Download(NamedTuple):
    data: bytes
    redirect: str = ""
    """Where it came from, if not from the URL that was asked."""
    etag: str = ""


class _TryAgain(Exception):
    def __init__(self, reason: str, host_pause: float = 0) -> None:
        super().__init__(reason)
        self.host_pause = host_pause
        """Seconds for which the host wants no request from us, for any photo."""


@dataclass
class _Host:
    slots: threading.Semaphore
    quiet_until: float = 0.0
    failures_in_a_row: int = 0


class Downloader:
    """Safe to call from many threads."""

    def __init__(self, limits: Downloading, cache_folder: Path | None = None) -> None:
        size = limits.cache_mb * MEGABYTE if cache_folder else 0
        self.limits, self.cache = limits, Cache(cache_folder or Path(os.devnull), size)
        self.stopped = threading.Event()
        self._hosts: dict[str, _Host] = {}
        self._session = requests.Session()
        self._session.headers["User-Agent"] = f"pu-elvis/{__version__}"
        self._session.max_redirects = 5
        # requests would read a redirect's body, however long it is.
        self._session.hooks["response"].append(lambda r, **_: r.close() if r.is_redirect else None)
        for scheme in ("http://", "https://"):
            self._session.mount(scheme, HTTPAdapter(50, limits.connections))

    def get(self, url: str) -> bytes:
        return self.fetch(url).data

    def fetch(self, url: str, *, fresh: bool = False) -> Download:
        """With `fresh`, a cached copy serves only if its host says that it has not changed."""
        data, about = self.cache.get(url), self.cache.get(f"about {url}")
        cached = None if data is None else Download(data, *json.loads(about or "[]"))
        if cached and not fresh:
            return cached
        download = self._with_retries(url, cached if cached and cached.etag else None)
        if download is not cached:
            self.forget(url)
            self.cache.put(url, download.data)
            self.cache.put(f"about {url}", json.dumps(download[1:]).encode())
        return download

    def forget(self, url: str) -> None:
        self.cache.drop(f"about {url}")
        self.cache.drop(url)

    def _with_retries(self, url: str, cached: Download | None) -> Download:
        """urllib3 counts and paces the tries. On an adapter it would miss a body that is cut."""
        try:
            name = urlsplit(url).netloc.rpartition("@")[2].lower()
        except ValueError as error:
            raise UnreadablePhoto("not a valid http(s) URL") from error
        host = self._hosts.setdefault(name, _Host(threading.Semaphore(self.limits.per_host)))
        retry = urllib3.Retry(self.limits.retries, backoff_factor=0.5)
        while True:
            with host.slots:
                self._wait_for(host)
                try:
                    download = self._with_deadline(url, cached)
                    host.failures_in_a_row = 0
                    return download
                except _TryAgain as error:
                    reason = str(error)
                    host.quiet_until = max(host.quiet_until, time.monotonic() + error.host_pause)
            try:
                retry = retry.increment()
            except urllib3.exceptions.MaxRetryError:
                host.failures_in_a_row += not reason.startswith("HTTP")
                raise UnreadablePhoto(f"{reason}, in {self.limits.retries + 1} tries") from None
            self.stopped.wait(max(retry.get_backoff_time(), retry.backoff_factor))

    def _wait_for(self, host: _Host) -> None:
        if host.failures_in_a_row >= _FAILURES_OF_A_DEAD_HOST:
            raise UnreadablePhoto("not tried, since its host has stopped answering")
        while (pause := host.quiet_until - time.monotonic()) > 0 and not self.stopped.is_set():
            if pause > _LONGEST_PAUSE:
                raise UnreadablePhoto(f"its host asks for a pause of {pause:.0f} s")
            self.stopped.wait(pause)
        if self.stopped.is_set():
            raise UnreadablePhoto("interrupted")

    def _with_deadline(self, url: str, cached: Download | None) -> Download:
        """requests limits each read but not their sum, so it runs in a thread that can be left."""
        try:
            return in_background(partial(self._request, url, cached)).result(self.limits.timeout)
        except (TimeoutError, requests.Timeout, urllib3.exceptions.TimeoutError) as error:
            raise _TryAgain(f"timed out after {self.limits.timeout:g} s") from error
        except requests.TooManyRedirects as error:
            raise UnreadablePhoto("too many redirects") from error
        except ValueError as error:
            raise UnreadablePhoto("not a valid http(s) URL") from error
        except (OSError, urllib3.exceptions.HTTPError) as error:
            cause = getattr(error.args[0], "reason", error) if error.args else error
            raise _TryAgain(redact(f"{type(cause).__name__}: {cause}")[:200]) from error

    def _request(self, url: str, cached: Download | None) -> Download:
        deadline = time.monotonic() + self.limits.timeout
        headers = {"If-None-Match": cached.etag} if cached else {}
        # In no_proxy, requests matches a port after a name, but not after an IP address.
        parts = urlsplit(url)
        direct = {"no_proxy": parts.hostname or ""} if proxy_bypass(parts.netloc) else None
        with self._session.get(
            url, headers=headers, proxies=direct, stream=True, timeout=self.limits.timeout
        ) as response:
            redirect = response.url if response.history else ""
            if cached and response.status_code == 304:
                if redirect != cached.redirect:  # A tag means nothing for another address.
                    return self._request(url, None)
                response.raw.drain_conn()
                return cached
            _check_status(response)
            data = self._body(response.raw, deadline)
            return Download(data, redirect, response.headers.get("ETag", ""))

    def _body(self, stream: urllib3.HTTPResponse, deadline: float) -> bytes:
        data = bytearray()
        while len(data) + (stream.length_remaining or 0) <= self.limits.max_mb * MEGABYTE:
            if not (piece := stream.read1(2**18, decode_content=True)):
                return bytes(data)
            if time.monotonic() > deadline or self.stopped.is_set():
                raise TimeoutError
            data += piece
        raise UnreadablePhoto(f"larger than --max-mb {self.limits.max_mb:g}")


def _check_status(response: requests.Response) -> None:
    if response.status_code in _BUSY:
        pause = 1.0 if response.status_code == 429 else 0.0
        with suppress(KeyError, urllib3.exceptions.InvalidHeader):
            pause = urllib3.Retry().parse_retry_after(response.headers["Retry-After"])
        raise _TryAgain(f"HTTP {response.status_code}", pause)
    if response.status_code != 200:
        raise UnreadablePhoto(f"HTTP {response.status_code}")
