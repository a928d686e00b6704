"""Writes every item's covers as files, and keeps a folder of them in step with a model."""

import logging
import re
import tempfile
import threading
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd
from filelock import FileLock, Timeout

from puelvis.core.arrays import spans
from puelvis.core.console import Progress
from puelvis.core.errors import InputError, some
from puelvis.core.hashing import digest
from puelvis.data.credits import Credit, credits_in
from puelvis.encoders.download import Downloader
from puelvis.encoders.options import Downloading
from puelvis.encoders.threads import cores, in_threads
from puelvis.io.export import to_csv
from puelvis.io.files import check_format, read_json, sweep, write_bytes, write_json
from puelvis.io.images import UnreadablePhoto, is_url, photo_file, rendered
from puelvis.site.explainer import Explainer

log = logging.getLogger(__name__)

FORMAT = 1
TABLE, MANIFEST = "covers.csv", "export.json"
_COLUMNS = ["item", "size", "rank", "file", "photo", "credit", "source", "licence"]
_MAX_SIDE = 4096
_SPARES = 3
"""Further picks of each item, which step in for a photo that cannot be read."""
_DOWNLOADS = 8
_OUR_NAME = re.compile(r"\d+x\d+/[a-z0-9-]+-[0-9a-f]{12}\.jpg")


class Size(NamedTuple):
    width: int
    height: int

    @classmethod
    def of(cls, size: str | Sequence[int]) -> "Size":
        text = size if isinstance(size, str) else "x".join(map(str, size))
        sides = re.fullmatch(r"(\d{1,9}) ?[xX\u00d7] ?(\d{1,9})", text.strip())
        if not sides or not all(1 <= int(side) <= _MAX_SIDE for side in sides.groups()):
            raise InputError(
                f"--sizes {text}: write a width and a height of up to {_MAX_SIDE} pixels, such as "
                "640x360."
            )
        return cls(int(sides[1]), int(sides[2]))

    def __str__(self) -> str:
        return f"{self.width}x{self.height}"


@dataclass(frozen=True)
class Exported:
    """What `export` did."""

    folder: Path
    generation: str
    table: pd.DataFrame
    """The rows of covers.csv: one for each file."""
    written: int
    removed: int
    unreadable: dict[str, str]
    """The photos that were passed over, and why."""
    without_cover: list[str]
    """The items that lack a cover in some size."""

    @property
    def unchanged(self) -> int:
        return len(self.table) - self.written

    def as_dict(self) -> dict[str, Any]:
        names = "generation", "written", "unchanged", "removed", "unreadable", "without_cover"
        counts = {name: getattr(self, name) for name in names}
        return {"path": str(self.folder), "covers": len(self.table), **counts}

    def __str__(self) -> str:
        return (
            f"{self.folder / 'covers.csv'} lists {len(self.table):,} covers: {self.written:,} "
            f"written, {self.unchanged:,} unchanged. Removed {self.removed:,} old files."
        )


class _Cover(NamedTuple):
    item: str
    size: Size
    photo: str
    crop: Sequence[float] | None
    folder: Path
    address: str
    file: str


def export_covers(
    explainer: Explainer,
    out: Path,
    sizes: Sequence[Size],
    k: int,
    moved_to: Path | None,
    **picking: Any,
) -> Exported:
    """Add the new files, switch the table to them, and only then remove the old ones."""
    picks = _picks(explainer, sizes, k + _SPARES, moved_to, picking)
    generation = explainer.model.id
    with _lock(out), tempfile.TemporaryDirectory() as scratch:
        folder = _Folder(out, (cover for lists in picks for covers in lists for cover in covers))
        # A takedown must not wait for the other files, which may fail to be written.
        removed = folder.remove(lambda _, photo: not _is_shown(explainer, photo))

        download = Downloader(Downloading(cache_mb=0), Path(scratch)).get
        writer = _Writer(folder, k, download)
        covers = writer.write_all(picks)
        if writer.unreadable and not covers:
            photo, why = min(writer.unreadable.items())
            raise InputError(
                f"No photo could be read ({photo!r}: {why}). If they have moved, give --photos "
                "DIR: the folder where their paths start."
            )
        table = _table(covers, generation)
        if not folder.files:  # Even so, the table must be known for ours.
            folder.save(generation)
        write_bytes(out / TABLE, to_csv(table).encode())
        current = set(table["file"])
        removed += folder.remove(lambda file, _: file not in current)
        folder.save(generation)

    covered = table.groupby("item")["size"].nunique() == len(sizes)
    bare = sorted(set(explainer.index.items) - set(covered.index[covered]))
    if unreadable := dict(sorted(writer.unreadable.items())):
        reasons = some(f"{photo}: {why}" for photo, why in unreadable.items())
        log.warning(f"Passed over {len(unreadable):,} photos that cannot be read ({reasons}).")
    if bare:
        log.warning(f"{len(bare):,} items have no cover ({some(bare)}).")
    return Exported(out, generation, table, len(writer.written), removed, unreadable, bare)


def _picks(
    explainer: Explainer, sizes: Sequence[Size], k: int, moved_to: Path | None, picking: Any
) -> list[list[list[_Cover]]]:
    """Return, for each item and each size, a visitor's picks in their order."""
    index = explainer.index
    folders = {folder: moved_to or Path(folder) for folder in index.folders}
    checksums, addresses = index.column("checksum"), index.column("address")

    def cover(item: str, size: Size, photo: str, crop: Sequence[float] | None) -> _Cover:
        number, listing = index.photo_number(photo), index.find(photo)
        assert listing
        # Another picture gets another name, so that no cache shows it under the wrong credit.
        box = [round(edge, 3) for edge in crop or ()]
        file = f"{size}/{_slug(item)}-{digest(item, photo, box, int(checksums[number]))[:12]}.jpg"
        address = addresses[number] or photo
        return _Cover(item, size, photo, crop, folders[listing.folder], address, file)

    found: dict[str, list[list[_Cover]]] = {item: [] for item in index.items}
    for size in sizes:
        aspect = f"{size.width}:{size.height}"
        for span in spans(len(index.items), 1000):
            items = index.items[span]
            pairs = [("", item) for item in items]
            answers = explainer.answer(pairs, k, aspect=aspect, fallback=True, **picking)
            for item, answer in zip(items, answers, strict=True):
                found[item].append([cover(item, size, p.photo, p.crop) for p in answer.picks])
    return list(found.values())


def _slug(item: str) -> str:
    """Return as much of an id as is safe in any file system and URL."""
    letters = unicodedata.normalize("NFKD", item.casefold()).encode("ascii", "ignore").decode()
    return re.sub("[^a-z0-9]+", "-", letters)[:60].strip("-") or "item"


def _is_shown(explainer: Explainer, photo: str) -> bool:
    listing = explainer.index.find(photo)
    return listing is not None and listing.shown


@contextmanager
def _lock(out: Path) -> Iterator[None]:
    # Not in the folder itself, all of which gets published.
    lock = Path(tempfile.gettempdir(), f"puelvis-export-{digest(str(out.resolve()))}.lock")
    try:
        with FileLock(lock, blocking=False):
            yield
    except Timeout as error:
        raise InputError(f"Another `export` is writing to {out}. Wait for it.") from error


class _Folder:
    """The files that exports wrote, as export.json lists them. No other is ever touched."""

    def __init__(self, path: Path, planned: Iterable[_Cover]) -> None:
        self.path, manifest = path, path / MANIFEST
        self._stored = read_json(manifest) if manifest.exists() else {}
        check_format(self._stored, FORMAT, manifest)
        if self._stored.get("written_by") != "pu-elvis":
            for file in filter(Path.exists, (manifest, path / TABLE)):
                raise InputError(
                    f"{file} exists, and is not from this command. Name another folder, or move it."
                )
        try:
            self.files: dict[str, tuple[str, str]] = {
                file: (photo, stamp)
                for file, (photo, stamp) in self._stored.get("files", {}).items()
                if _OUR_NAME.fullmatch(file)
            }
            """Each file's photo, and the state of the photo's own file when it was read."""
        except (AttributeError, TypeError, ValueError) as error:
            raise InputError(f"{manifest} is damaged. Export to a new folder.") from error
        self._unlisted = {c.file: (c.photo, "") for c in planned if c.file not in self.files}
        self._lock = threading.Lock()
        for folder in {path, *((path / file).parent for file in self.files)}:
            sweep(folder)

    def write(self, file: str, data: bytes) -> bool:
        """Return whether the file changed."""
        with self._lock:
            if self._unlisted:  # So a run that is killed leaves no file that the next cannot find.
                self.files |= self._unlisted
                self.save(self._stored.get("generation"))
                self._unlisted = {}
        return write_bytes(self.path / file, data)

    def remove(self, is_stale: Callable[[str, str], bool]) -> int:
        stale = [file for file, (photo, _) in self.files.items() if is_stale(file, photo)]
        found = [path for file in stale if (path := self.path / file).is_file()]
        for path in found:
            path.unlink()
        for file in stale:
            del self.files[file]
        return len(found)

    def save(self, generation: str | None) -> None:
        files = {file: list(entry) for file, entry in sorted(self.files.items())}
        about = {"format": FORMAT, "written_by": "pu-elvis", "generation": generation}
        if self._stored != (manifest := about | {"files": files}):
            write_json(self.path / MANIFEST, manifest)
            self._stored = manifest


class _Writer:
    def __init__(self, folder: _Folder, k: int, download: Callable[[str], bytes]) -> None:
        self._folder, self._k, self._download = folder, k, download
        self._decoding = threading.Semaphore(cores())
        self.written: list[str] = []
        self.unreadable: dict[str, str] = {}

    def write_all(self, picks: list[list[list[_Cover]]]) -> list[tuple[int, _Cover]]:
        """Return the covers that now have a file, with their ranks."""
        progress, covers = Progress("Covers", len(picks), every=2), []
        with closing(in_threads(self._write_item, picks, max(cores(), _DOWNLOADS))) as items:
            for ranked in items:
                covers += ranked
                progress.advance()
        return covers

    def _write_item(self, lists: list[list[_Cover]]) -> list[tuple[int, _Cover]]:
        download = cache(self._download)  # Its sizes often share a photo.
        has_file = partial(self._write, download=download)
        return [
            ranked
            for covers in lists
            for ranked in zip(range(1, self._k + 1), filter(has_file, covers), strict=False)
        ]

    def _write(self, cover: _Cover, download: Callable[[str], bytes]) -> bool:
        path = None if is_url(cover.address) else photo_file(cover.folder, cover.address)
        stamp = f"{(state := path.stat()).st_size} {state.st_mtime_ns}" if path else ""
        _, known = self._folder.files.get(cover.file, ("", None))
        # A cover stays while its photo is out of reach, as on a disk that is not mounted.
        if known is not None and stamp in (known, "") and (self._folder.path / cover.file).exists():
            return True
        if cover.photo in self.unreadable:
            return False
        try:
            if not (source := download(cover.address) if is_url(cover.address) else path):
                raise UnreadablePhoto("no such file")
            with self._decoding:
                jpeg, _ = rendered(source, *cover.size, cover.crop)
        except UnreadablePhoto as error:
            self.unreadable[cover.photo] = str(error)
            return False
        if self._folder.write(cover.file, jpeg):
            self.written.append(cover.file)
        self._folder.files[cover.file] = cover.photo, stamp
        return True


def _table(covers: list[tuple[int, _Cover]], generation: str) -> pd.DataFrame:
    credits, nobody = cache(credits_in), Credit("", "", "")
    rows = [
        (c.item, str(c.size), rank, c.file, c.photo, *credits(c.folder).get(c.photo, nobody))
        for rank, c in covers
    ]
    return pd.DataFrame(sorted(rows), columns=_COLUMNS).assign(generation=generation)
