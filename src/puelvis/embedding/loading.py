"""Fetches and decodes pictures in threads, ahead of the encoder."""

from collections.abc import Generator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import islice
from pathlib import Path
from queue import SimpleQueue

from torch import Tensor

from puelvis.embedding.download import Downloader
from puelvis.embedding.encoder import Encoder
from puelvis.embedding.options import Downloading
from puelvis.io.images import UnreadablePhoto, is_url, photo_file

WORK = ".embed"
"""The folder in a dataset that holds downloads and unfinished work."""
_DECODERS = 4


def load_pictures(
    photos: Sequence[str], folder: Path, encoder: Encoder, limits: Downloading, ahead: int
) -> Generator[tuple[str, Tensor | str], None, None]:
    """Yield each photo's picture, or why there is none, as threads get them ready."""
    downloader = Downloader(limits, folder / WORK / "cache")

    def prepare(photo: str) -> tuple[str, Tensor | str]:
        try:
            source = downloader.get(photo) if is_url(photo) else photo_file(folder, photo)
            return photo, "no such file" if source is None else encoder.prepare(source)
        except UnreadablePhoto as error:
            downloader.cache.drop(photo)
            return photo, str(error)

    threads = limits.connections if any(map(is_url, photos)) else _DECODERS
    pool, waiting = ThreadPoolExecutor(threads), iter(photos)
    # Only so many are under way, whatever the number of photos. A slow one holds up no other.
    finished: SimpleQueue[Future[tuple[str, Tensor | str]]] = SimpleQueue()
    try:
        room = threads + ahead
        for _ in photos:
            for photo in islice(waiting, room):
                pool.submit(prepare, photo).add_done_callback(finished.put)
            yield finished.get().result()
            room = 1
    finally:
        downloader.stopped.set()
        pool.shutdown(wait=False, cancel_futures=True)
