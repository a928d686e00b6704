"""Local copies of registered versions, which obey the record of their name.

A copy is an ordinary saved model, so it can be served while the registry is down. Commands have
copies of their own. Only `forget-user` writes a server's.
"""

import os
import shutil
import tempfile
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial, reduce
from pathlib import Path
from typing import Any, Self
from urllib.parse import quote

from puelvis.core.errors import InputError, brief, log
from puelvis.io.files import as_file_name, home
from puelvis.site.model import storage, upgrade
from puelvis.site.model.folder import found_manifest, locked, read_manifest
from puelvis.site.model.model import SavedModel
from puelvis.site.model.record import TAKEDOWNS, Record
from puelvis.site.moderation.apply import obey, obey_and_save
from puelvis.site.registry.logged_model import upload_model
from puelvis.site.registry.versions import Overtaken, Registry, Version, cache_of, parse_address
from puelvis.tracking.run import tracked

_POLL_SECONDS = 2
_CACHED_VERSIONS = 3
_UPDATE_ATTEMPTS = 5
_OF_THE_COPY = ("version", "registered_run", "lifted", "origin", "synced")
"""What a copy notes in its `about`. `synced` is the time of its last entry from MLflow."""


class Mirror:
    """Keeps a folder at the version that an address means. By default that is a server's copy."""

    def __init__(self, address: str, folder: Path | None = None) -> None:
        self._address, self._name = address, parse_address(address)[0]
        self._home, self._is_served = home(create=False), folder is None
        served = self._home / "served" / as_file_name(address.removeprefix("models:/")) / "model"
        self.folder = folder or served
        self.problem: str | None = None
        """Why the copy may be out of date."""
        self._registry: Registry | None = None
        self._obeyed: object = None
        self._lifted = 0
        self._thread, self._polled_at = threading.Thread(), time.monotonic()

    @classmethod
    def start(cls, address: str, *, served: bool) -> Self:
        """Make a copy to follow. A server starts with its last one, whatever else fails."""
        name, which = parse_address(address)
        mirror = cls(address, None if served else _cache_folder(name, which))
        if served and mirror._about():
            mirror.follow()
        else:
            mirror.sync()
        return mirror

    def poll(self) -> None:
        """Follow in the background when that is due. Wait only after a pause, and only briefly."""
        waited = time.monotonic() - self._polled_at
        if waited > _POLL_SECONDS and not self._thread.is_alive():
            self._polled_at = time.monotonic()
            (thread := threading.Thread(target=self.follow, daemon=True)).start()
            self._thread = thread
            thread.join(2 * _POLL_SECONDS if waited > 2 * _POLL_SECONDS else 0)

    def follow(self) -> bool:
        """Sync, and tell whether that went well. It never raises, even on a full disk."""
        try:
            self.sync()
            self.problem = None
        except Exception as error:  # MLflow's many stores and a plug-in's code may raise anything.
            if brief(error) != self.problem:
                log.warning(f"Going on with {self._about().get('version')}: {brief(error)}")
            self.problem = brief(error)
        return self.problem is None

    def sync(self) -> None:
        registry = self._registry = self._registry or Registry()
        if held := self._about():  # First, so that no fault of the next version holds these up.
            self._obey(self._records(registry, held.get("origin")))
        if not self._holds(self._about(), registry.resolve(self._address)):
            with locked(self.folder):  # Another worker may have been quicker, so ask again.
                if not self._holds(self._about(), version := registry.resolve(self._address)):
                    self._switch(registry, version)

    def _about(self) -> dict[str, Any]:
        try:
            return read_manifest(self.folder)["about"]
        except (InputError, OSError):
            return {}

    def _holds(self, about: dict[str, Any], version: Version) -> bool:
        """A photo that was let in again is missing from the copy, so then it starts afresh too."""
        held = about.get("version"), about.get("registered_run"), about.get("lifted", 0)
        return held == (f"{version.name}/{version.number}", version.run_id, self._lifted)

    def _records(self, registry: Registry, origin: str | None) -> list[Record]:
        """Return the name's record, and then those that it adopts.

        A version that was copied from another name obeys that one's too. A command obeys what was
        decided on this machine's served copies, as during an outage.
        """
        names = filter(None, dict.fromkeys([self._name, origin]))
        served = [] if self._is_served else served_folders(self._name, self._home)
        return [*map(registry.record, names), *map(storage.read_record, served)]

    def _merge(self, records: list[Record]) -> tuple[Record, bool]:
        """Return the copy's next record, and whether there is anything to save."""
        held, synced = storage.read_record(self.folder), self._about().get("synced")
        own = held.after(synced) if self._is_served and synced is not None else Record()
        record = reduce(Record.adopt, records[1:], held | records[0]).overruled_by(own)
        # It changes whenever a takedown is undone.
        self._lifted = sum(sum(record.undone(kind)["time"].tolist()) for kind in TAKEDOWNS) % 2**53
        return record, bool(own or record.since(held))

    def _obey(self, records: list[Record]) -> None:
        state = records, read_manifest(self.folder)["generation"]
        if self._obeyed != state and self._merge(records)[1]:
            with locked(self.folder):
                saved = self._save(storage.load(self.folder), self._merge(records)[0])
            state = records, saved.id
        self._obeyed = state

    def _switch(self, registry: Registry, version: Version) -> None:
        record = self._merge(self._records(registry, version.origin))[0]
        scratch = self.folder.with_name(".download")
        shutil.rmtree(scratch, ignore_errors=True)  # It can only be a killed download's.
        try:
            model = storage.load(self._old_copy(version) or registry.fetch(version, scratch))
            about = {
                "version": f"{version.name}/{version.number}",
                "registered_run": version.run_id,
                "origin": version.origin,
                "lifted": self._lifted,
            }
            model = replace(model, about=model.about | about)
            self._save(model, record.adopt(model.record), goes_live=self._is_served)
        finally:
            shutil.rmtree(scratch, ignore_errors=True)

    def _old_copy(self, version: Version) -> Path | None:
        """Before there were records, a name was edited and asked through its served copy."""
        for folder in served_folders(self._name, self._home):
            old = found_manifest(folder)
            if old and upgrade.lacks_record(old) and self._holds(old["about"], version):
                return folder
        return None

    def _save(self, model: SavedModel, record: Record, *, goes_live: bool = False) -> SavedModel:
        model = replace(model, about=model.about | {"synced": record.latest})
        return obey_and_save(model, self.folder, lambda _: record, goes_live=goes_live)


def served_folders(name: str, within: Path | None = None) -> list[Path]:
    """Return the copies of a registered name that servers keep on this machine."""
    spellings = as_file_name, lambda text: quote(text, safe="@")  # The second release quoted.
    starts = tuple(spell(name + mark) for spell in spellings for mark in "@/")
    copies = (within or home(create=False)).glob("served/*/model")
    return sorted(copy for copy in copies if copy.parent.name.startswith(starts))


def cached_copy(address: str) -> Path:
    """Return a current copy for a command. It stays that version, wherever the alias moves."""
    version = Registry().resolve(address)
    folder = _cache_folder(version.name, f"{version.number}-{version.run_id[:8]}")
    Mirror(version.uri, folder).sync()
    return folder


def _cache_folder(name: str, label: str) -> Path:
    """Only the copies that were used last are kept."""
    place = cache_of(name) / f"version-{label}"
    with suppress(OSError):  # The cache may be read-only, or another command may be tidying it.
        place.mkdir(parents=True, exist_ok=True)
        os.utime(place)
        for old in sorted(place.parent.glob("version-*"), key=os.path.getmtime)[:-_CACHED_VERSIONS]:
            shutil.rmtree(old)
    return place / "model"


def update_version(
    address: str, change: Callable[[SavedModel], SavedModel]
) -> tuple[SavedModel, SavedModel, str | None]:
    """Return a version's model before and after a change, and the address of any new version.

    Decisions go to the name. Any other change makes the next version, which takes over the alias.
    If the name has moved on meanwhile, this starts again from there.
    """
    registry, name = Registry(), parse_address(address)[0]
    target = address.removeprefix("models:/") if "@" in address else name
    for _ in range(_UPDATE_ATTEMPTS):
        registry.watch(target)
        after = change(before := storage.load(cached_copy(address)))
        if decisions := after.record.since(before.record):
            registry.decide(name, decisions)
        if after.equals(obey(before, after.record)):
            return before, after, None
        about = {key: value for key, value in after.about.items() if key not in _OF_THE_COPY}
        tags = {"kind": "update", "model": after.name, "updates": before.about["version"]}
        with tempfile.TemporaryDirectory(dir=cache_of(name)) as scratch:
            storage.save(replace(after, about=about), folder := Path(scratch, "model"))
            with tracked(registry.store, f"update of {tags['updates']}", tags) as run:
                run.log_outcome({}, partial(upload_model, saved=folder))
        with suppress(Overtaken):
            return before, after, registry.register(run.id, target, Record(), is_update=True).uri
    raise InputError(f"{address} keeps changing, so this update was not registered. Run it again.")


def erase_forgotten(name: str, record: Record) -> int:
    """Erase the forgotten users from a name's local copies and versions, which are counted."""
    registry, users, problems = Registry(), record.only("user").in_force(), []
    for version in (versions := registry.versions(name)):
        try:
            registry.erase_users(version, users)
        except InputError as error:
            problems.append(str(error))
    for place in cache_of(name).glob("version-*"):
        shutil.rmtree(place)
    for folder in filter(found_manifest, served_folders(name)):
        with locked(folder):
            obey_and_save(storage.load(folder), folder, lambda held: held | users, goes_live=False)
    if left := registry.sweep_record(name):
        problems.append(f"MLflow can neither delete nor empty {', '.join(left)}.")
    if problems:
        raise InputError(" ".join(problems))
    return len(versions)
