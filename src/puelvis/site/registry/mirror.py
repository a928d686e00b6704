"""Keeps a local copy of a registered version that obeys the record of its name.

The copy is an ordinary saved model. So workers watch and map it like any other, and it can be
served while the registry is down. Commands have copies of their own, and never write a server's.
"""

import logging
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import reduce
from pathlib import Path
from typing import Any

from puelvis.core.errors import InputError, brief
from puelvis.core.repeat import repeated
from puelvis.io.files import as_file_name, home
from puelvis.site.model import storage
from puelvis.site.model.folder import MANIFEST, locked, read_manifest
from puelvis.site.model.model import SavedModel
from puelvis.site.model.record import TAKEDOWNS, Record
from puelvis.site.moderation.apply import obey
from puelvis.site.registry.versions import Registry, Version, cache_of, parse_address
from puelvis.tracking.run import tracked
from puelvis.tracking.store import Store

log = logging.getLogger(__name__)

_ASK_EVERY = 2
_CACHED_VERSIONS = 3
_OF_THE_COPY = ("version", "registered_run", "origin", "lifted")


def served_folder(address: str) -> Path:
    name = as_file_name(address.removeprefix("models:/"))
    return home(create=False).relative_to(Path.cwd()) / "served" / name / "model"


def served_folders(name: str) -> list[Path]:
    """Return the copies of a registered name that servers keep on this machine."""
    starts = tuple(as_file_name(name + mark) for mark in "@/")
    copies = served_folder(name).parents[1].glob("*/model")
    return sorted(copy for copy in copies if copy.parent.name.startswith(starts))


class Mirror:
    def __init__(self, address: str, folder: Path | None = None) -> None:
        self._address, self.folder = address, folder or served_folder(address)
        self._registry: Registry | None = None
        self._obeyed: list[Record] = []
        self._lifted = 0
        self.problem: str | None = None
        """Why the copy may be out of date."""

    def sync(self, local: Record | None = None) -> None:
        """Bring the copy up to date. It also adopts some `local` decisions."""
        registry = self._registry = self._registry or Registry()
        local, name = local or Record(), parse_address(self._address)[0]
        if held := self._about():  # First, so that no fault of the next version holds these up.
            self._obey(registry, held.get("origin"), local)
        version, held = registry.resolve(self._address), self._about()
        wanted = f"{name}/{version.number}", version.run_id, self._lifted
        # A photo that was let in again is no longer in the copy, so then it starts afresh too.
        if (held.get("version"), held.get("registered_run"), held.get("lifted", 0)) != wanted:
            self._switch(registry, version, local)
        self.problem = None
        if version.origin and registry.is_lost(version.origin):
            self.problem = (
                f"The record of {version.origin!r}, under which {version.uri} was registered, is "
                "missing from MLflow. Photos that were taken down there may show."
            )

    def follow(self) -> bool:
        """Sync, and tell whether that went well. It never raises, even on a full disk."""
        before = self.problem
        try:
            self.sync()
        except Exception as error:  # MLflow's many stores and a plug-in's code may raise anything.
            self.problem = brief(error)
        if self.problem and self.problem != before:
            log.warning(f"Still serving {self._about().get('version')}: {self.problem}")
        return self.problem is None

    def _about(self) -> dict[str, Any]:
        try:
            return read_manifest(self.folder)["about"]
        except (InputError, OSError):
            return {}

    def _records(self, registry: Registry, origin: str | None) -> list[Record]:
        """A version that was copied from another name obeys that one's record as well."""
        names = dict.fromkeys([parse_address(self._address)[0], origin])
        return [registry.record(name) for name in names if name]

    def _obey(self, registry: Registry, origin: str | None, local: Record) -> None:
        records = self._records(registry, origin)
        if self._obeyed == records and not local:
            return
        held = storage.read_record(self.folder)
        if (record := _merged(held, records, local)).since(held):
            with locked(self.folder):
                model = storage.load(self.folder)
                storage.save(obey(model, _merged(model.record, records, local)), self.folder)
        self._obeyed, self._lifted = records, _lifted(record)

    def _switch(self, registry: Registry, version: Version, local: Record) -> None:
        with locked(self.folder), _scratch_beside(self.folder) as scratch:
            model = storage.load(registry.fetch(version, scratch))
            records = self._records(registry, version.origin)
            record = _merged(storage.read_record(self.folder), records, local).adopt(model.record)
            about = {
                "version": f"{version.name}/{version.number}",
                "registered_run": version.run_id,
                "origin": version.origin,
                "lifted": _lifted(record),
            }
            storage.save(obey(replace(model, about=model.about | about), record), self.folder)
        self._lifted = _lifted(record)


def _merged(held: Record, records: list[Record], local: Record) -> Record:
    """What was decided on the copy itself, as during an outage, lasts until it is undone."""
    name, *others = records
    return reduce(Record.adopt, [*others, local], held | name)


def _lifted(record: Record) -> int:
    """Return a number that changes when a takedown is undone."""
    return sum(sum(record.undone(kind)["time"].tolist()) for kind in TAKEDOWNS) % 2**53


@contextmanager
def _scratch_beside(folder: Path) -> Iterator[Path]:
    """The caller holds the folder's lock, so whatever lies here is a killed download's."""
    scratch = folder.with_name(".download")
    shutil.rmtree(scratch, ignore_errors=True)
    scratch.mkdir()
    try:
        yield scratch
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


@contextmanager
def followed(address: str, report: Callable[[str | None], object]) -> Iterator[Path]:
    """Yield a folder that follows the address until the block ends."""
    mirror = Mirror(address)

    def follow() -> bool:
        went_well = mirror.follow()
        report(mirror.problem)
        return went_well

    if not (mirror.folder / MANIFEST).exists():
        mirror.sync()
    follow()
    with repeated(follow, _ASK_EVERY):
        yield mirror.folder


def cached(address: str) -> Path:
    """Return a current copy for a command. Only the versions that were used last are kept."""
    version = Registry().resolve(address)
    place = cache_of(version.name) / f"version-{version.number}-{version.run_id[:8]}"
    local = reduce(Record.adopt, map(storage.read_record, served_folders(version.name)), Record())
    (mirror := Mirror(version.uri, place / "model")).sync(local)
    if mirror.problem:
        log.warning(mirror.problem)
    with suppress(OSError):  # The cache may be read-only, or another command may be tidying it.
        os.utime(place)
        for old in sorted(place.parent.glob("version-*"), key=os.path.getmtime)[:-_CACHED_VERSIONS]:
            shutil.rmtree(old)
    return mirror.folder


def publish(address: str, decisions: Record, model: SavedModel | None) -> str | None:
    """Add decisions to the name. A `model` becomes its next version, and takes over the alias."""
    store, name = Store.existing(), parse_address(address)[0]
    registry = Registry(store)
    if decisions:
        registry.decide(name, decisions)
    if model is None:
        return None
    about = {key: value for key, value in model.about.items() if key not in _OF_THE_COPY}
    tags = {"kind": "update", "model": model.name, "updates": model.about["version"]}
    with tempfile.TemporaryDirectory(dir=cache_of(name)) as scratch:
        storage.save(replace(model, about=about), folder := Path(scratch, "model"))
        with tracked(store, f"update of {model.about['version']}", tags) as run:
            run.log_model(folder, {})
    target = address.removeprefix("models:/") if "@" in address else name
    return registry.register(run.id, target, Record()).uri
