"""A registered name's record of moderation, kept in MLflow so that every machine sees it.

It is a run. Each change uploads a segment, and then a tag that names it, so one query tells a
server whether anything is new. Segments merge in any order, so writers on several machines need
no lock.
"""

import hashlib
import re
import tempfile
import uuid
from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from pathlib import Path

from mlflow.entities import Experiment, Run, ViewType
from mlflow.exceptions import MlflowException
from mlflow.store.artifact.artifact_repo import ArtifactRepository

from puelvis.compat.saved_models import MARK_TAG, as_keys
from puelvis.core.errors import InputError
from puelvis.core.hashing import digest, sha256
from puelvis.site.model.record import Record, merged, next_segment
from puelvis.tracking.store import Store, all_pages

EXPERIMENT = "pu-elvis moderation"
_OF, _SEGMENT = "puelvis.record_of", "puelvis.segment."
_REPLACED = "puelvis.replaced."
"""The start of a tag that names a segment which is yet to be deleted."""
_EXPERIMENTS = "puelvis.record_experiments"
"""A registered model's tag: the ids of the experiments that hold its record."""
_NOTE = "The takedowns, rules, pins and feedback of the model {}. Do not delete this run."


class NamedRecord:
    """`cache` is a folder for the segments that were downloaded."""

    def __init__(self, store: Store, name: str, cache: Path) -> None:
        self._store, self._client, self._name, self._cache = store, store.client, name, cache
        self._runs: list[Run] = []
        self._marks: list[str] = []
        self._experiments: set[str] | None = None

    def poll(self) -> str:
        """Ask MLflow how things stand. Return a token that changes when the record does."""
        try:
            tags = self._client.get_registered_model(self._name).tags
        except MlflowException as error:
            if error.error_code != "RESOURCE_DOES_NOT_EXIST":
                raise
            tags = {}
        self._runs = self._find_runs(tags.get(_EXPERIMENTS, "").split())
        self._marks = [tag.removeprefix(MARK_TAG) for tag in tags if tag.startswith(MARK_TAG)]
        return digest(self.exists, list(self._segments()), len(self._marks))

    @property
    def exists(self) -> bool:
        """Whether it had a run at the last poll. A name of an earlier release has none at first."""
        return bool(self._runs)

    def read(self) -> Record:
        """Return the record as it stood at the last poll, or later."""
        marks = Record().decide("mark", as_keys(self._marks), at=1)
        return merged(self._read_segments().values()) | marks

    def add(self, decisions: Record) -> None:
        self.poll()
        run, stored = self._writable_run(), self._read_segments()
        runs, before = self._segments(), merged(stored.values())
        experiments = " ".join({each.info.experiment_id for each in (run, *self._runs)})
        with suppress(MlflowException):  # Without the right to set it, all are searched.
            self._client.set_registered_model_tag(self._name, _EXPERIMENTS, experiments)
        names = sorted(stored, key=lambda name: -stored[name].size)
        record = (before | decisions).erase_forgotten()
        kept, segment = next_segment([stored[name] for name in names], record)
        if not segment:
            return
        with tempfile.TemporaryDirectory() as scratch:
            path = Path(scratch, name := f"{uuid.uuid4().hex}.parquet")
            segment.write(path)
            self._store.files(run.info.artifact_uri).log_artifact(str(path))
            self._client.set_tag(run.info.run_id, _SEGMENT + name, sha256(path))
        for name in names[kept:]:
            self._client.set_tag(runs[name][0].info.run_id, _REPLACED + name, "")
            with suppress(MlflowException):  # Another writer has merged it too.
                self._client.delete_tag(runs[name][0].info.run_id, _SEGMENT + name)
            (self._cache / name).unlink(missing_ok=True)
        self.sweep()

    def sweep(self) -> list[str]:
        """Delete the replaced segments, now or at a later call. Name those that still hold data."""
        self.poll()
        left, used = [], self._segments()
        for run in self._runs:
            tags = (tag for tag in run.data.tags if tag.startswith(_REPLACED))
            for name in {tag.removeprefix(_REPLACED) for tag in tags} - used.keys():
                try:
                    if erase_artifact(self._store.files(run.info.artifact_uri), name):
                        with suppress(MlflowException):  # Another writer has swept too.
                            self._client.delete_tag(run.info.run_id, _REPLACED + name)
                except Exception:  # Each cloud's library has errors of its own.
                    left.append(f"{run.info.artifact_uri}/{name}")
        return left

    def _segments(self) -> dict[str, tuple[Run, str]]:
        """The run and the checksum of each. Two first writers may each have made a run."""
        return {
            tag.removeprefix(_SEGMENT): (run, checksum)
            for run in self._runs
            for tag, checksum in sorted(run.data.tags.items())
            if re.fullmatch(rf"{_SEGMENT}\w+\.parquet", tag)
        }

    def _read_segments(self) -> dict[str, Record]:
        while True:
            segments = self._segments()
            try:
                found = {name: self._fetch(name, *segments[name]) for name in segments}
            except (MlflowException, OSError):
                self.poll()  # A writer may have merged that segment into a new one.
                if self._segments().keys() == segments.keys():
                    raise
                continue
            for path in self._cache.glob("*.parquet"):
                if path.name not in found:
                    path.unlink(missing_ok=True)
            return found

    def _fetch(self, name: str, run: Run, checksum: str) -> Record:
        path = self._cache / name
        with suppress(FileNotFoundError):
            if hashlib.sha256(data := path.read_bytes()).hexdigest() == checksum:
                return Record.read(path, data)
        self._cache.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=self._cache) as scratch:
            fetched = Path(
                self._store.files(run.info.artifact_uri).download_artifacts(name, scratch)
            )
            if hashlib.sha256(data := fetched.read_bytes()).hexdigest() != checksum:
                where = f"restore {name} in the run {run.info.run_id}"
                raise InputError(f"The record of {self._name!r} is damaged: {where}.")
            fetched.replace(path)
        return Record.read(path, data)

    def _find_runs(self, noted: list[str]) -> list[Run]:
        """What someone has renamed or deleted in MLflow's UI still counts."""
        query = f"tags.`{_OF}` = '{digest(self._name)}'"
        find = partial(self._client.search_runs, filter_string=query, run_view_type=ViewType.ALL)

        def search(ids: Iterable[str]) -> list[Run]:
            return [run for number in ids for run in all_pages(partial(find, [number]))]

        if self._experiments is None and not noted:  # An earlier release noted none.
            experiments = all_pages(partial(self._client.search_experiments, ViewType.ALL))
            runs = search(experiment.experiment_id for experiment in experiments)
            self._experiments = {run.info.experiment_id for run in runs}
        usual = self._client.get_experiment_by_name(EXPERIMENT)
        ids = {*noted, *(self._experiments or ()), *([usual.experiment_id] if usual else ())}
        return sorted(search(ids), key=lambda run: run.info.run_id)

    def _writable_run(self) -> Run:
        experiments = [self._client.get_experiment(run.info.experiment_id) for run in self._runs]
        experiments = experiments or [
            self._client.get_experiment_by_name(EXPERIMENT) or self._new_experiment()
        ]
        deleted = {each.experiment_id for each in experiments if each.lifecycle_stage != "active"}
        for number in deleted:
            self._client.restore_experiment(number)
            self.poll()
        for run in self._runs:
            if run.info.lifecycle_stage != "active":
                self._client.restore_run(run.info.run_id)
        if self._runs:
            return self._runs[0]
        tags = {_OF: digest(self._name), "mlflow.note.content": _NOTE.format(self._name)}
        run = self._client.create_run(experiments[0].experiment_id, tags=tags, run_name=self._name)
        self._client.set_terminated(run.info.run_id)
        return run

    def _new_experiment(self) -> Experiment:
        # Beside the runs' own artifacts, so that it moves with them.
        beside = self._client.get_experiment(self._store.experiment_id).artifact_location
        location = None if self._store.is_remote else beside
        tags = {"mlflow.experimentKind": "custom_model_development"}
        with suppress(MlflowException):  # Another writer may be quicker. Other causes show below.
            self._client.create_experiment(EXPERIMENT, location, tags)
        if not (experiment := self._client.get_experiment_by_name(EXPERIMENT)):
            raise InputError(f"MLflow refuses to create the experiment {EXPERIMENT!r}.")
        return experiment


def erase_artifact(files: ArtifactRepository, path: str) -> bool:
    """Delete a file, and return True. Where the store cannot delete, empty it instead."""
    with suppress(Exception):  # Each cloud's library has errors of its own.
        files.delete_artifacts(path)
        return True
    folder, _, name = path.rpartition("/")
    with tempfile.TemporaryDirectory() as scratch:
        (empty := Path(scratch, name)).touch()
        files.log_artifact(str(empty), folder or None)
    return False
