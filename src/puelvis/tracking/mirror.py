"""Keeps a local copy of whichever version a registry's alias points at, less the takedowns.

The copy is an ordinary saved model. So workers watch and map it like any other, and it can be
served while the registry is down.
"""

import logging
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any
from urllib.parse import quote

from puelvis.core.errors import InputError, brief
from puelvis.core.repeat import repeated
from puelvis.io.files import home, write_text
from puelvis.moderation.takedowns import Takedowns
from puelvis.saved import edits, storage
from puelvis.saved.model import SavedModel
from puelvis.saved.sources import SOURCE_PROBLEM
from puelvis.tracking.registry import Registry, Version

log = logging.getLogger(__name__)

_ASK_EVERY = 2


class Mirror:
    def __init__(self, uri: str) -> None:
        self._uri = uri
        self._registry: Registry | None = None
        self._problem: str | None = None
        name = quote(uri.removeprefix("models:/"), safe="@")
        self.folder = home(create=False).relative_to(Path.cwd()) / "served" / name / "model"

    def sync(self) -> None:
        registry = self._registry = self._registry or Registry()
        if held := self._about():  # First, so that no fault of the next version holds them up.
            self._take_down(registry.removed(held["version"].rpartition("/")[0]))
        version = registry.resolve(self._uri)
        if (held.get("version"), held.get("registered_run")) != (_label(version), version.run_id):
            self.folder.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(
                dir=self.folder.parent, ignore_cleanup_errors=True
            ) as scratch:
                model = storage.load(registry.fetch(version, Path(scratch)))
                self._switch(model, version, registry.removed(version.name))

    def follow(self) -> bool:
        """Sync, and leave word for the workers' /health of whether that failed."""
        note = self.folder.with_name(SOURCE_PROBLEM)
        try:
            self.sync()
        except Exception as error:  # MLflow's many stores and a plug-in's code may raise anything.
            if not self._about():
                raise
            if brief(error) != self._problem:
                self._problem = brief(error)
                log.warning(f"Still serving {self._about()['version']}: {self._problem}")
                write_text(note, self._problem)
            return False
        self._problem = None
        note.unlink(missing_ok=True)
        return True

    def _about(self) -> dict[str, Any]:
        try:
            return storage.read_manifest(self.folder)["about"]
        except InputError:
            return {}

    def _take_down(self, marks: frozenset[str]) -> None:
        if not marks.issubset(applied := self._about()["registry_marks"]):
            with storage.locked(self.folder):
                self._write(storage.load(self.folder), Takedowns(marks), marks.union(applied))

    def _switch(self, model: SavedModel, version: Version, marks: frozenset[str]) -> None:
        with storage.locked(self.folder):
            kept = Takedowns(marks)
            if held := self._about():
                before = storage.read_takedowns(self.folder)
                # What was done to this copy itself lasts. On a rollback, so do all of its rules.
                is_rollback = version.number < int(held["version"].rpartition("/")[2])
                came_with_it = () if is_rollback else held["registry_rules"]
                kept |= Takedowns(
                    before.marks.difference(held["registry_marks"]),
                    tuple(rule for rule in before.rules if rule.name not in came_with_it),
                )
            about = {
                "version": _label(version),
                "registered_run": version.run_id,
                "registry_rules": [rule.name for rule in model.takedowns.rules],
            }
            self._write(replace(model, about=model.about | about), kept, marks)

    def _write(self, model: SavedModel, kept: Takedowns, marks: frozenset[str]) -> None:
        model = edits.restricted(model, kept)
        about = model.about | {"registry_marks": sorted(marks)}
        storage.save(replace(model, about=about), self.folder)


def _label(version: Version) -> str:
    return f"{version.name}/{version.number}"


@contextmanager
def followed(uri: str) -> Iterator[Path]:
    """Yield a folder that follows the URI until the block ends."""
    mirror = Mirror(uri)
    mirror.follow()
    with repeated(mirror.follow, _ASK_EVERY):
        yield mirror.folder
