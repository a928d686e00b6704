"""Computes a dataset's missing feature vectors from its photos."""

import logging
import time
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path

import numpy as np
import pandas as pd
from filelock import FileLock, Timeout

from puelvis.core.arrays import FloatArray, hash_order, spans
from puelvis.core.errors import InputError, redact, some
from puelvis.core.progress import Progress
from puelvis.data.cities import ENCODER
from puelvis.data.features import CHUNK, first_unusable, open_matrix, read_listing, write_features
from puelvis.data.triads import read_triads, require_table
from puelvis.embedding.encoder import Encoder, encoder_name
from puelvis.embedding.loading import WORK, load_pictures
from puelvis.embedding.options import Downloading
from puelvis.embedding.shards import Shards
from puelvis.io.export import write_table
from puelvis.io.options import TableOptions

log = logging.getLogger(__name__)

UNREADABLE = "unreadable.csv"
_SAVE_EVERY = 5.0


@dataclass(frozen=True)
class Embedding:
    folder: Path
    table_options: TableOptions
    downloading: Downloading
    encoder: str | None = None
    weights: Path | None = None
    sample_users: int | None = None
    batch_size: int = 32
    replace: bool = False


def embed(task: Embedding) -> dict[str, object]:
    """Embed every photo that has no vector yet, which retries those that were unreadable."""
    table, _ = read_triads(require_table(task.folder), task.table_options)
    photos = _sampled(table, task.sample_users)["photo"].drop_duplicates()
    try:
        with FileLock(task.folder / WORK / "lock", blocking=False):
            return _embed(task, photos)
    except Timeout as error:
        raise InputError(f"Another `embed` is working on {task.folder}. Wait for it.") from error


def _embed(task: Embedding, photos: pd.Series) -> dict[str, object]:
    folder = task.folder
    stored_name, _ = read_listing(folder)
    name = task.encoder or stored_name or ENCODER
    name = encoder_name(name, task.weights) if task.encoder or task.weights else name
    shards = Shards(folder / WORK, name)
    kept, matrix = ([], None) if task.replace else _stored(folder, name, shards)
    missing = photos[~photos.isin(kept) & ~photos.isin(shards.photos)].tolist()
    log.info(f"{name}: {len(photos) - len(missing):,} of {len(photos):,} photos have a vector.")

    failures = _compute(task, Encoder(name, task.weights), missing, shards) if missing else {}
    _list_failures(folder / UNREADABLE, failures)
    if not kept and not shards.photos:
        raise InputError(
            f"No photo could be read; {folder / UNREADABLE} says why. Paths start from {folder}."
        )
    new = ~pd.Index([*kept, *shards.photos]).duplicated()[len(kept) :]
    if new.any():
        _merge(folder, name, kept, matrix, shards, new)
    shards.discard()
    return {
        "encoder": name,
        "photos": len(kept) + int(new.sum()),
        "embedded": len(missing) - len(failures),
        "unreadable": len(failures),
    }


def _sampled(table: pd.DataFrame, users: int | None) -> pd.DataFrame:
    """Keep whole users, in the order of a hash of their ids, so a larger sample holds a smaller."""
    if users is None:
        return table
    ids = table["user"].drop_duplicates().to_numpy(object)
    return table[table["user"].isin(ids[hash_order(ids)[:users]])]


def _stored(folder: Path, name: str, shards: Shards) -> tuple[list[str], FloatArray | None]:
    """Return the photos and vectors that features.npy already holds."""
    path = folder / "features.npy"
    if not path.exists():
        return [], None
    stored_name, listed = read_listing(folder)
    if stored_name != name or listed is None:
        raise InputError(
            f"{path} holds vectors from {stored_name or 'an unknown encoder'}, to which those of "
            f"{name} cannot be added. Use that --encoder, or --replace them all."
        )
    matrix = open_matrix(path)
    # A merge that was cut off between its two files has listed photos whose shards are still here.
    if len(listed) < len(matrix) or not listed[len(matrix) :].isin(shards.photos).all():
        raise InputError(f"{path} does not match features.json. Compute it again with --replace.")
    return listed[: len(matrix)].tolist(), matrix


def _merge(
    folder: Path,
    name: str,
    kept: list[str],
    matrix: FloatArray | None,
    shards: Shards,
    new: np.ndarray,
) -> None:
    def added() -> Iterator[FloatArray]:
        start = 0
        for vectors in shards.vectors():
            yield vectors[new[start : start + len(vectors)]]
            start += len(vectors)

    if matrix is None:  # Replaced vectors must never meet the new list, even for a moment.
        (folder / "features.npy").unlink(missing_ok=True)
    elif matrix.shape[1] != shards.width:
        raise InputError(
            f"{folder / 'features.npy'} is not from {name}: its width differs. Use --replace."
        )
    old = () if matrix is None else (matrix[span] for span in spans(len(matrix), CHUNK))
    photos = [*kept, *np.array(shards.photos, dtype=object)[new]]
    write_features(folder, chain(old, added()), photos, shards.width, name)


def _compute(
    task: Embedding, encoder: Encoder, photos: list[str], shards: Shards
) -> dict[str, str]:
    """Add the photos' vectors to `shards` every few seconds. Return why the others failed."""
    failures: dict[str, str] = {}
    progress, saved_at = Progress("Embedding", len(photos)), time.monotonic()
    unsaved: dict[str, FloatArray] = {}

    def save() -> None:
        if unsaved:
            shards.add(list(unsaved), np.stack(list(unsaved.values())))
            unsaved.clear()

    with closing(
        load_pictures(photos, task.folder, encoder, task.downloading, 2 * task.batch_size)
    ) as pictures:
        try:
            while batch := dict(islice(pictures, task.batch_size)):
                failures |= {photo: why for photo, why in batch.items() if isinstance(why, str)}
                ready = {
                    photo: picture
                    for photo, picture in batch.items()
                    if not isinstance(picture, str)
                }
                for photo, vector in zip(
                    ready, encoder.encode(list(ready.values())) if ready else (), strict=True
                ):
                    if problem := first_unusable(vector[None]):
                        failures[photo] = f"its vector {problem[1]}"
                    else:
                        unsaved[photo] = vector
                if time.monotonic() - saved_at > _SAVE_EVERY:
                    save()
                    saved_at = time.monotonic()
                progress.advance(len(batch), f"{len(failures):,} unreadable" if failures else "")
        finally:
            save()
    return failures


def _list_failures(path: Path, failures: dict[str, str]) -> None:
    if not failures:
        path.unlink(missing_ok=True)
        return
    listed = pd.DataFrame({"photo": list(map(redact, failures)), "reason": list(failures.values())})
    write_table(listed.sort_values("photo"), path)
    log.warning(
        f"Left out {len(failures):,} unreadable photos ({some(map(': '.join, failures.items()))}). "
        f"{path} lists them. Run embed again to retry them."
    )
