"""Finds the photos whose vectors show something else than the photo does: replaced, or removed."""

import zlib
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd

from puelvis.core.hashing import sha256
from puelvis.encoders.threads import cores, in_threads
from puelvis.io.images import photo_file

PLACEHOLDER = "placeholder"
_URLS_OF_A_PLACEHOLDER = 3


def checksum(path: Path) -> int:
    return int(sha256(path)[:16], 16)


def stamp(path: Path) -> int:
    """Copying can keep a file's size and modification time, but not its change time. Never 0."""
    status = path.stat()
    times = f"{status.st_mtime_ns} {status.st_ctime_ns}".encode()
    return (status.st_size % 2**30 + 1) << 32 | zlib.crc32(times)


def replaced_files(
    folder: Path, quality: pd.DataFrame, addresses: pd.Series
) -> tuple[list[str], pd.Series]:
    """Return the photos whose bytes have changed, and new stamps for those only touched."""
    touched = []
    files = quality.loc[quality["stamp"] > 0, ["checksum", "stamp"]]
    for photo, old_checksum, old_stamp, address in files.assign(
        at=addresses[files.index]
    ).itertuples():
        with suppress(OSError):  # A file that has gone keeps its vector.
            if (path := photo_file(folder, address)) and stamp(path) != old_stamp:
                touched.append((photo, path, old_checksum))

    def new_stamp(task: tuple[str, Path, int]) -> tuple[str, int]:
        photo, path, old_checksum = task
        with suppress(OSError):
            if (found := stamp(path)) and checksum(path) == old_checksum:
                return photo, found
        return photo, 0

    stamps = pd.Series(dict(in_threads(new_stamp, touched, cores(), 64)), dtype=np.uint64)
    return stamps.index[stamps == 0].tolist(), stamps[stamps != 0]


def newer_files(files: dict[str, Path], than: Path) -> list[str]:
    """Guess which files were replaced, where no checksum was noted.

    If most are newer than their vectors, the folder was copied, and times say nothing.
    """
    written = than.stat().st_mtime
    newer = [photo for photo, path in files.items() if path.stat().st_mtime > written]
    return newer if 2 * len(newer) <= len(files) else []


def with_placeholders(quality: pd.DataFrame) -> pd.DataFrame:
    """Mark the URLs that were redirected to a flat card, or to a picture that others were too."""
    sharing = quality.groupby("redirect")["flaw"].transform("size")
    is_card = (sharing >= _URLS_OF_A_PLACEHOLDER) | (quality["flaw"] == "flat")
    return quality.assign(
        flaw=quality["flaw"].mask(is_card & (quality["redirect"] > 0), PLACEHOLDER)
    )
