"""Writes every item's covers as files, and keeps a folder of them in step with a model."""

import json
import re
import tempfile
import threading
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager, closing, suppress
from dataclasses import dataclass
from functools import cache
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from puelvis.core.arrays import spans
from puelvis.core.console import Progress
from puelvis.core.errors import InputError, as_input_error, log, some
from puelvis.core.hashing import digest
from puelvis.core.threads import cores, in_threads
from puelvis.data.credits import Credit, credits_in
from puelvis.encoders.download import Downloader
from puelvis.encoders.options import Downloading
from puelvis.io.files import check_format, exclusive, read_json, sweep, write_bytes, write_json
from puelvis.io.images import UnreadablePhoto, is_url, open_image, photo_file, render_photo
from puelvis.io.output import to_csv
from puelvis.site.explainer import Explainer, Pick
from puelvis.site.model.catalogue import addresses_of

FORMAT = 1
TABLE, MANIFEST = "covers.csv", "export.json"
_COLUMNS = ["item", "size", "rank", "file", "photo", "credit", "source", "licence", "generation"]
_COLUMNS += ["name", "caption", "why", "reasons", "enlarged"]
Ranked = list[tuple[int, "_Cover"]]
_MAX_SIDE = 4096
_SPARES = 30
"""Further picks of an item, which step in for photos that cannot be read."""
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

    @classmethod
    def all_of(cls, sizes: Sequence[str | tuple[int, int]]) -> list["Size"]:
        if not sizes:
            raise InputError("Give at least one of --sizes, such as 640x360.")
        return list(dict.fromkeys(map(cls.of, [sizes] if isinstance(sizes, str) else sizes)))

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

    @property
    def enlarged(self) -> dict[str, float]:
        """The files that have more pixels than their photos gave, each with the factor."""
        rows = self.table[self.table["enlarged"] > 1]
        return dict(zip(rows["file"], rows["enlarged"], strict=True))

    def as_dict(self) -> dict[str, Any]:
        names = "generation", "written", "unchanged", "removed", "unreadable", "without_cover"
        counts = {name: getattr(self, name) for name in (*names, "enlarged")}
        return {"path": str(self.folder), "covers": len(self.table), **counts}

    def __str__(self) -> str:
        text = (
            f"{self.folder / TABLE} lists {len(self.table):,} covers: {self.written:,} written, "
            f"{self.unchanged:,} unchanged. Removed {self.removed:,} old files."
        )
        if enlarged := self.enlarged:
            worst = max(enlarged, key=enlarged.__getitem__)
            text += (
                f"\n{len(enlarged):,} of the covers had to be enlarged, by up to "
                f"{enlarged[worst]:g} times ({worst}). The column `enlarged` has each one's factor."
            )
        return text


class _Cover(NamedTuple):
    item: str
    size: Size
    pick: Pick
    folder: Path
    address: str
    file: str


def remove_hidden(explainer: Explainer, out: Path) -> int:
    """Delete the files of photos that the model no longer shows, and return their number."""

    def is_hidden(_: str, photo: str) -> bool:
        entry = explainer.index.find(photo)
        return entry is None or not entry.shown

    with _lock(out):
        folder = ExportFolder(out)
        if removed := folder.remove(is_hidden):
            folder.save()
    return removed


def export_covers(
    explainer: Explainer,
    out: Path,
    sizes: Sequence[Size],
    k: int,
    moved_to: Path | None,
    query: str | None,
) -> Exported:
    """Add the new files, switch the table to them, and only then remove the old ones."""
    # A takedown must not wait for anything that may fail.
    removed = remove_hidden(explainer, out)
    if query and (problem := explainer.words.problem(query)):
        raise InputError(problem)
    generation, items = explainer.model.id, explainer.index.items
    with _lock(out):
        folder = ExportFolder(out)
        writer = _Writer(folder, k, _absent_folders(explainer, moved_to))
        covers = writer.write(_plan(explainer, items, sizes, k, moved_to, query))
        if writer.lacking:
            lacking = sorted(writer.lacking)
            covers |= writer.write(_plan(explainer, lacking, sizes, k + _SPARES, moved_to, query))
        table = _table(chain(*covers.values()), explainer)
        if writer.unreadable and table.empty:
            photo, why = min(writer.unreadable.items())
            raise InputError(
                f"No photo could be read ({photo!r}: {why}). If they have moved, give --photos "
                "DIR: the folder where their paths start."
            )
        write_bytes(out / TABLE, to_csv(table).encode())
        current = set(table["file"])
        removed += folder.remove(lambda file, _: file not in current)
        folder.save(generation)

    covered = table.groupby("item")["size"].nunique() == len(sizes)
    bare = sorted(set(items) - set(covered.index[covered]))
    if unreadable := dict(sorted(writer.unreadable.items())):
        reasons = some(f"{photo}: {why}" for photo, why in unreadable.items())
        log.warning(f"Passed over {len(unreadable):,} photos that cannot be read ({reasons}).")
    if bare:
        log.warning(f"{len(bare):,} items have no cover ({some(bare)}).")
    return Exported(out, generation, table, len(writer.written), removed, unreadable, bare)


def _plan(
    explainer: Explainer,
    items: Sequence[str],
    sizes: Sequence[Size],
    k: int,
    moved_to: Path | None,
    query: str | None,
) -> dict[str, list[list[_Cover]]]:
    """Return, for each item and each size, a visitor's picks in their order."""
    index = explainer.index
    folders = {folder: moved_to or Path(folder) for folder in index.folders}
    checksums, addresses, homes = map(index.column, ("checksum", "address", "folder"))

    def cover(item: str, size: Size, pick: Pick) -> _Cover:
        n, box = index.photo_number(pick.photo), [round(edge, 3) for edge in pick.crop or ()]
        # Another picture gets another name, so that no cache shows it under the wrong credit.
        file = f"{size}/{_slug(item)}-{digest(item, pick.photo, box, int(checksums[n]))[:12]}.jpg"
        return _Cover(item, size, pick, folders[homes[n]], addresses[n] or pick.photo, file)

    plan: dict[str, list[list[_Cover]]] = {item: [] for item in items}
    for size in sizes:
        aspect = f"{size.width}:{size.height}"
        for span in spans(len(items), 1000):
            pairs = [("", item) for item in items[span]]
            answers = explainer.answer(pairs, k, aspect=aspect, query=query, fallback=True)
            for item, answer in zip(items[span], answers, strict=True):
                plan[item].append([cover(item, size, pick) for pick in answer.picks])
    return plan


def _absent_folders(explainer: Explainer, moved_to: Path | None) -> set[Path]:
    """Return the folders that lack all their photos, as on a disk that is not mounted.

    Their covers stay. In any other folder, a photo whose file has gone was deleted.
    """
    absent = set()
    for home, rows in explainer.model.catalogue[["folder", "photo", "address"]].groupby("folder"):
        addresses = addresses_of(rows)
        folder, paths = moved_to or Path(str(home)), addresses[~addresses.str.match("(?i)https?:")]
        if len(paths) and not any(photo_file(folder, path) for path in paths):
            log.warning(f"{folder} holds none of the model's photos. Their covers stay.")
            absent.add(folder)
    return absent


def _slug(item: str) -> str:
    """Return as much of an id as is safe in any file system and URL."""
    letters = unicodedata.normalize("NFKD", item.casefold()).encode("ascii", "ignore").decode()
    return re.sub("[^a-z0-9]+", "-", letters)[:60].strip("-") or "item"


def _lock(out: Path) -> AbstractContextManager[None]:
    """It does not lie in the folder itself, all of which gets published."""
    lock = Path(tempfile.gettempdir(), f"puelvis-export-{digest(str(out.resolve()))}.lock")
    return exclusive(lock, f"Another `export` is writing to {out}.")


class ExportFolder:
    """The files that exports wrote, as export.json lists them. No other is ever touched."""

    def __init__(self, path: Path) -> None:
        self.path, manifest = path, path / MANIFEST
        self._stored = read_json(manifest) if manifest.exists() else {}
        check_format(self._stored, FORMAT, manifest)
        if self._stored.get("written_by") != "pu-elvis":
            for file in filter(Path.exists, (manifest, path / TABLE)):
                raise InputError(f"{file} is not from this command. Name another folder.")
        errors = AttributeError, TypeError, ValueError
        with as_input_error(errors, f"{manifest} is damaged", "Export to a new folder."):
            self.files: dict[str, tuple[str, str]] = {
                file: (photo, stamp)
                for file, (photo, stamp) in self._stored.get("files", {}).items()
                if _OUR_NAME.fullmatch(file)
            }
            """Each file's photo, and the state of the photo's own file when it was read."""

    def expect(self, covers: Iterable[_Cover]) -> None:
        """List the files before they are written, so that a killed run leaves none unknown."""
        for name in {"", *(file.partition("/")[0] for file in self.files)}:
            sweep(self.path / name)
        self.files = {cover.file: (cover.pick.photo, "") for cover in covers} | self.files
        self.save()

    def remove(self, is_stale: Callable[[str, str], bool]) -> int:
        stale = [file for file, (photo, _) in self.files.items() if is_stale(file, photo)]
        found = [path for file in stale if (path := self.path / file).is_file()]
        for path in found:
            path.unlink()
        for file in stale:
            del self.files[file]
        return len(found)

    def save(self, generation: str | None = None) -> None:
        generation = generation or self._stored.get("generation")
        files = {file: list(entry) for file, entry in sorted(self.files.items())}
        about = {"format": FORMAT, "written_by": "pu-elvis", "generation": generation}
        if self._stored != (manifest := about | {"files": files}):
            write_json(self.path / MANIFEST, manifest)
            self._stored = manifest


class _Writer:
    def __init__(self, folder: ExportFolder, k: int, absent: set[Path]) -> None:
        self._folder, self._k, self._absent = folder, k, absent
        self._download, self._decoding = Downloader(Downloading()).get, threading.Semaphore(cores())
        self.written: list[str] = []
        self.unreadable: dict[str, str] = {}
        self.lacking: set[str] = set()
        """The items of the photos that could not be read."""

    def write(self, plan: dict[str, list[list[_Cover]]]) -> dict[str, Ranked]:
        """Return each item's covers that now have a file, with their ranks."""
        self._folder.expect(cover for lists in plan.values() for cover in chain(*lists))
        progress, covers = Progress("Covers", len(plan), every=2), {}
        with closing(in_threads(self._write_item, plan.items(), max(cores(), _DOWNLOADS))) as items:
            for item, ranked in items:
                covers[item] = ranked
                progress.advance()
        return covers

    def _write_item(self, task: tuple[str, list[list[_Cover]]]) -> tuple[str, Ranked]:
        download = cache(self._download)  # Its sizes often share a photo.
        (item, lists), ranked = task, Ranked()
        for covers in lists:
            written = (cover for cover in covers if self._write_cover(cover, download))
            ranked += enumerate(islice(written, self._k), 1)
        return item, ranked

    def _write_cover(self, cover: _Cover, download: Callable[[str], bytes]) -> bool:
        photo, is_remote = cover.pick.photo, is_url(cover.address)
        path = None if is_remote else photo_file(cover.folder, cover.address)
        stamp = f"{(state := path.stat()).st_size} {state.st_mtime_ns}" if path else ""
        if cover.file in self._folder.files and (self._folder.path / cover.file).exists():
            is_unchanged = path and stamp == self._folder.files[cover.file][1]
            if is_unchanged or is_remote or cover.folder in self._absent:
                return True
        try:
            if photo in self.unreadable or not (path or is_remote):
                raise UnreadablePhoto(self.unreadable.get(photo, "no such file"))
            source = path or download(cover.address)
            with self._decoding:
                jpeg, _ = render_photo(source, *cover.size, cover.pick.crop)
        except UnreadablePhoto as error:
            self.unreadable[photo] = str(error)
            self.lacking.add(cover.item)
            return False
        if write_bytes(self._folder.path / cover.file, jpeg):
            self.written.append(cover.file)
        self._folder.files[cover.file] = photo, stamp
        return True


def _table(covers: Iterable[tuple[int, _Cover]], explainer: Explainer) -> pd.DataFrame:
    credits, nobody = cache(credits_in), Credit("", "", "")
    rows = [
        (
            *(cover.item, str(cover.size), rank, cover.file, cover.pick.photo),
            *credits(cover.folder).get(cover.pick.photo, nobody),
            explainer.model.id,
            explainer.item_name(cover.item),
            cover.pick.caption or "",
            cover.pick.why,
            json.dumps(cover.pick.reasons, ensure_ascii=False),
            _enlargement(cover),
        )
        for rank, cover in covers
    ]
    return pd.DataFrame(sorted(rows), columns=_COLUMNS)


def _enlargement(cover: _Cover) -> float:
    """Return by how much the photo was scaled up: 1 if not at all, and NaN if that is unknown."""
    width, height = cover.pick.width, cover.pick.height
    if not width and (path := photo_file(cover.folder, cover.address)):  # `embed` never saw it.
        with suppress(UnreadablePhoto):
            width, height = open_image(path, at_least=1).info["full_size"]
    if not (width and height):
        return float("nan")
    left, top, right, bottom = cover.pick.crop or (0, 0, 1, 1)
    across, down = (right - left) * width, (bottom - top) * height
    return round(max(1.0, cover.size.width / across, cover.size.height / down), 2)
