"""A bounded folder of downloaded photos."""

import hashlib
import os
import threading
from collections import OrderedDict
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path


@dataclass
class Cache:
    """Downloaded files. Beyond `limit` bytes, those used longest ago go."""

    folder: Path
    limit: float
    _sizes: OrderedDict[Path, int] = field(default_factory=OrderedDict)
    _lock: threading.Lock = field(default_factory=threading.Lock)

    def __post_init__(self) -> None:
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
