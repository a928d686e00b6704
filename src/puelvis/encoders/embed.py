"""Brings a dataset's vectors and quality up to date with its photos, and says what it did."""

import shutil
import time
from collections import Counter
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from puelvis.core.arrays import hash_order
from puelvis.core.console import Progress
from puelvis.core.errors import InputError, log, redact, some
from puelvis.data.features import read_listing
from puelvis.data.folder import wanted_encoder
from puelvis.data.quality import FILE as QUALITY
from puelvis.data.quality import GONE, read_quality, write_quality
from puelvis.data.triads import dataset_folder, keep_photo_path, read_triads, require_table
from puelvis.encoders import names, pipeline
from puelvis.encoders.download import Downloader
from puelvis.encoders.encoder import Encoder, load_encoder
from puelvis.encoders.options import Downloading, Embedding
from puelvis.encoders.pipeline import PLACEHOLDER, Reading, Workers
from puelvis.encoders.stored import WORK, Shards, Stored, finish_merge
from puelvis.io.files import exclusive
from puelvis.io.images import is_url, photo_file
from puelvis.io.output import write_table
from puelvis.io.tables import TableOptions

UNREADABLE, FLAWED = "unreadable.csv", "flawed.csv"
_SAVE_EVERY = 5.0


@dataclass(frozen=True, repr=False)
class Embedded:
    """The outcome of `puelvis.embed`."""

    folder: Path
    encoder: str | None
    photos: int
    """How many have a vector."""
    embedded: int
    """How many of them got it in this call."""
    unreadable: dict[str, str]
    """The photos that were left out, each with the reason."""
    flawed: dict[str, str]
    """The photos that picks put last, each with the reason."""

    def as_dict(self) -> dict[str, object]:
        listed = {"unreadable": len(self.unreadable), "flawed": len(self.flawed)}
        return {"encoder": self.encoder, "photos": self.photos, "embedded": self.embedded, **listed}

    def __repr__(self) -> str:
        return (
            f"{self.folder}: {self.photos:,} photos with vectors from "
            f"{self.encoder or 'an unknown encoder'}, {self.embedded:,} of them new. "
            f"Unreadable: {len(self.unreadable):,}. Flawed: {self._flaws() or 0}."
        )

    def _flaws(self) -> str:
        return ", ".join(f"{n:,} {flaw}" for flaw, n in Counter(self.flawed.values()).most_common())

    def write_lists(self) -> None:
        if path := self._write(UNREADABLE, self.unreadable):
            examples = some(f"{redact(photo)}: {why}" for photo, why in self.unreadable.items())
            log.warning(
                f"Left out {len(self.unreadable):,} unreadable photos ({examples}). {path} lists "
                "them. Run embed again to retry them."
            )
        if path := self._write(FLAWED, self.flawed):
            log.info(f"Picks put flawed photos last: {self._flaws()}. {path} lists them.")

    def _write(self, name: str, reasons: dict[str, str]) -> Path | None:
        path = self.folder / name
        if path.exists() and not path.read_bytes().startswith(b"photo,reason\n"):
            path = self.folder / WORK / name  # That file is someone else's.
        if not reasons:
            path.unlink(missing_ok=True)
            return None
        listed = pd.DataFrame({"photo": map(redact, reasons), "reason": reasons.values()})
        write_table(listed.sort_values("photo"), path)
        return path


def embed_dataset(
    path: Path,
    options: Embedding,
    table_options: TableOptions,
    downloading: Downloading,
    store: Path | None = None,
) -> Embedded:
    """Encode the photos that are new or replaced, and measure those not yet measured.

    What this writes goes into `store`, or else beside the table.
    """
    source = require_table(path)
    root, (table, rows) = dataset_folder(source), read_triads(source, table_options)
    folder = store or root
    wanted = _sample_users(table, options.sample_users).drop_duplicates("photo")
    addresses = pd.Series(wanted["address"].array, wanted["photo"].array)
    with exclusive(folder / WORK / "lock", f"Another `embed` is working on {folder}."):
        finish_merge(folder)
        _sweep(folder)
        name = _encoder_for(folder, options)
        shards = Shards(folder / WORK, name)
        stored = Stored(folder) if options.replace else Stored.find(folder, table, rows, shards)
        result = _Update(root, folder, name, stored, shards, options, downloading).run(addresses)
    if not store:
        keep_photo_path(folder, table_options)
    return result


def _sweep(folder: Path) -> None:
    """Remove the scratch files of a run that was killed. Others may be writing beside ours."""
    ours = "features.npy", "features.json", QUALITY, UNREADABLE, FLAWED
    leftovers = [path for name in ours for path in folder.glob(f".*.partial.{name}")]
    for pattern in (".*.partial.*", "*/.*.partial.*", "cache/*.partial"):
        leftovers += (folder / WORK).glob(pattern)
    for path in leftovers:
        shutil.rmtree(path) if path.is_dir() else path.unlink(missing_ok=True)


def _sample_users(table: pd.DataFrame, users: int | None) -> pd.DataFrame:
    """Keep whole users, in the order of a hash of their ids, so a larger sample holds a smaller."""
    if users is None:
        return table
    ids = table["user"].drop_duplicates().to_numpy(object)
    return table[table["user"].isin(ids[hash_order(ids)[:users]])]


def _encoder_for(folder: Path, options: Embedding) -> str | None:
    """A dataset keeps its encoder, even an unknown one, until its vectors are replaced."""
    own, path = read_listing(folder)[0], folder / "features.npy"
    is_kept = path.exists() and not options.replace
    if not (options.encoder or options.weights) and (is_kept or own not in names.UNNAMED):
        return own
    asked = options.encoder or (None if own in names.UNNAMED else own) or wanted_encoder(folder)
    name = names.encoder_name(asked or names.default_encoder(options.weights), options.weights)
    if is_kept and name != own:
        if own == names.PLAIN_RESNET and names.is_plain_resnet(name, options.weights):
            return own  # A local copy of the same weights.
        raise InputError(
            f"{path} holds vectors from {own or 'an unknown encoder'}, to which those of {name} "
            "cannot be added. Leave out --encoder and --weights, or --replace them all."
        )
    return name


@dataclass(frozen=True)
class _Update:
    root: Path
    """Where the photos' paths start."""
    folder: Path
    name: str | None
    stored: Stored
    shards: Shards
    options: Embedding
    downloading: Downloading

    @property
    def can_encode(self) -> bool:
        """Whether the vectors can be made again. A user's own may name an encoder that we lack."""
        is_known = self.stored.is_ours or self.name in (*names.OURS, names.PLAIN_RESNET)
        return self.name not in names.UNNAMED and (is_known or self.stored.rows.empty)

    def run(self, addresses: pd.Series) -> Embedded:
        """`addresses` holds each photo's URL or path, by its id."""
        photos = addresses.index
        quality = _latest(read_quality(self.folder), *self.shards.quality)
        has_vector = photos.isin(self.stored.rows.index) | photos.isin(self.shards.photos)
        missing = photos[~has_vector].tolist()
        source = self.name or "an unknown encoder"
        log.info(f"{has_vector.sum():,} of {len(photos):,} photos have a vector from {source}.")
        replaced, unmeasured = self._find_outdated(addresses[has_vector], quality)
        outdated = replaced if self.can_encode else []
        to_encode = {*outdated, *(() if self.name in names.UNNAMED else missing)}

        shards_before = len(self.shards.quality)
        to_read = addresses[photos.isin([*to_encode, *replaced, *unmeasured])]
        failures = self._read(to_read, to_encode)
        quality = _latest(quality, *self.shards.quality[shards_before:])
        # A photo that was only to be measured more fully keeps what was known of it.
        invalid = list(failures.keys() & {*to_encode, *replaced})
        quality = pipeline.mark_placeholders(quality.drop(invalid, errors="ignore"))
        if unread := failures.keys() - to_encode:
            log.warning(f"Could not measure {len(unread):,} photos. They keep their vectors.")
        failures = {photo: why for photo, why in failures.items() if photo in to_encode}
        if self.can_encode:
            cards = photos[photos.isin(quality.index[quality["flaw"] == PLACEHOLDER])]
            failures |= dict.fromkeys(cards, f"{PLACEHOLDER}: redirected to a stand-in picture")

        result = self._save(quality, failures, len(to_encode - failures.keys()))
        if missing and self.name in names.UNNAMED:
            raise InputError(
                f"{len(missing):,} photos have no vector ({some(missing)}), and features.json "
                "names no encoder that could add them. Add them yourself, or --replace them all."
            )
        return result

    def _save(self, quality: pd.DataFrame, failures: dict[str, str], embedded: int) -> Embedded:
        left_out = pd.Index(list(failures), dtype="str")
        total = self.stored.merge(self.shards, left_out, self.name, quality)
        if total and not quality.equals(read_quality(self.folder)):
            write_quality(self.folder, quality)
        self.shards.discard()
        flaws = quality["flaw"][(quality["flaw"] != "") & ~quality.index.isin(left_out)]
        result = Embedded(self.folder, self.name, total, embedded, failures, dict(flaws))
        result.write_lists()
        if not total:
            raise InputError(
                f"No photo could be read; {self.folder / UNREADABLE} says why. Paths start from "
                f"{self.root}."
            )
        return result

    def _find_outdated(
        self, addresses: pd.Series, quality: pd.DataFrame
    ) -> tuple[list[str], list[str]]:
        """Return which photos were replaced, and which have pixels that are not fully measured.

        In `quality`, files that were only touched get new stamps, and those that have gone a flaw.
        """
        known = quality[quality.index.isin(addresses.index)]
        replaced, stamps, gone = pipeline.find_replaced(self.root, known, addresses)
        quality.loc[stamps.index, "stamp"] = stamps
        # Where every file is missing, the vectors were moved without their photos.
        if 0 < len(gone) < (known["stamp"] > 0).sum():
            quality.loc[gone, "flaw"] = GONE
            log.warning(f"The files of {len(gone):,} photos have gone ({some(gone)}).")
        is_measured = (known["width"] > 0) & (known["flaw"] != GONE)
        unmeasured = addresses[~addresses.index.isin(known.index[is_measured])]
        urls = [photo for photo, address in unmeasured.items() if is_url(address)]
        paths = unmeasured.drop(urls).items()
        files = {photo: file for photo, path in paths if (file := photo_file(self.root, path))}
        if self.stored.is_ours and self.can_encode:
            unknown = {photo: file for photo, file in files.items() if photo not in known.index}
            replaced += pipeline.find_newer(unknown, self.folder / "features.npy")
        if replaced:
            remedy = "" if self.can_encode else " Their vectors are not ours: compute them again."
            log.warning(f"{len(replaced):,} photos' files have changed ({some(replaced)}).{remedy}")
        return replaced, [*files, *urls]

    def _load_encoder(self, name: str) -> Encoder:
        try:
            return load_encoder(name, self.options.weights, self.options.accelerator)
        except names.WeightsUnavailable as error:
            if name != names.DEFAULT or not self.stored.rows.empty:
                raise
            smaller = "Or use --encoder fast, whose weights are 47 MB in place of 1.5 GB."
            raise names.WeightsUnavailable(f"{error} {smaller}") from error

    def _read(self, addresses: pd.Series, to_encode: set[str]) -> dict[str, str]:
        """Add to the shards every few seconds. Return why some photos failed."""
        encoder = self._load_encoder(self.name) if to_encode and self.name else None
        downloader = Downloader(self.downloading, self.folder / WORK / "cache")
        workers = Workers(self.root, addresses.to_dict(), downloader, encoder, to_encode)
        progress = Progress("Embedding" if encoder else "Measuring", len(addresses))
        failures: dict[str, str] = {}
        unsaved: list[Reading] = []
        saved_at = time.monotonic()

        def save() -> None:
            if quality := [reading.quality for reading in unsaved if reading.quality]:
                vectors = {r.photo: r.values for r in unsaved if r.values is not None}
                self.shards.add(quality, vectors)
            unsaved.clear()

        with closing(workers.run(self.options.batch_size)) as batches:
            try:
                for batch in batches:
                    unsaved += batch
                    failures |= {r.photo: r.failure for r in batch if r.failure}
                    if time.monotonic() - saved_at > _SAVE_EVERY:
                        save()
                        saved_at = time.monotonic()
                    note = f"{len(failures):,} unreadable" if failures else ""
                    progress.advance(len(batch), note)
            finally:
                save()
        return failures


def _latest(*tables: pd.DataFrame) -> pd.DataFrame:
    joined = pd.concat(tables)
    return joined[~joined.index.duplicated(keep="last")].sort_index()
