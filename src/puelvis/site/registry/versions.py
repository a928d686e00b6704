"""MLflow's model registry: names, their numbered versions, and aliases that point at those."""

import json
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import yaml
from mlflow.entities.model_registry import ModelVersion
from mlflow.exceptions import MlflowException
from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository
from mlflow.utils.mlflow_tags import MLFLOW_MODEL_VERSIONS

from puelvis.core.errors import InputError, brief
from puelvis.io.files import as_file_name, home
from puelvis.site.model.folder import MANIFEST, files_of, read_manifest
from puelvis.site.model.record import Record
from puelvis.site.model.storage import read_record
from puelvis.site.registry.logged_model import NAME, logged_model
from puelvis.site.registry.record import NamedRecord
from puelvis.tracking.artifacts import get_run
from puelvis.tracking.store import STORE_ERRORS, Store, all_pages

_LETTER = r"\w\u0300-\u036f"  # macOS spells an accent as a character of its own.
_NAME = rf"(?P<name>\w(?:[{_LETTER} .-]{{0,200}}[{_LETTER}-])?)"
_ALIAS = r"@(?P<alias>[A-Za-z0-9_-]{1,200})"
_REGISTERED_AS = "puelvis.registered_as"
"""A version's tag, which MLflow keeps when it copies the version or renames its model."""


@dataclass(frozen=True)
class Version:
    name: str
    number: int
    run_id: str
    origin: str | None = field(default=None, compare=False)
    """The name that it was first registered under, if that is known."""

    @property
    def uri(self) -> str:
        return f"models:/{self.name}/{self.number}"


class Registry:
    """Each failure, an outage too, is an InputError."""

    def __init__(self, store: Store | None = None) -> None:
        self._store = store or Store.existing()
        self._client = self._store.client
        self._records: dict[str, tuple[str, Record]] = {}

    def check(self, target: str) -> str:
        """Refuse now a NAME or NAME@ALIAS that `register` would refuse later. Return the name."""
        name, _ = _name_and_alias(target)
        self.versions(name)
        return name

    def register(self, run_id: str, target: str, record: Record | None = None) -> Version:
        """Make a run's model the next version of NAME. NAME@ALIAS moves that alias to it.

        The name adopts the model's decisions. A training that began with the name's record gives
        its own `record` instead, whose undoings count too.
        """
        name, alias = _name_and_alias(target)
        run = get_run(self._store, run_id)
        with _asking(f"register the run {run_id} as {name!r}"):
            logged = logged_model(self._store, run.info.experiment_id, run_id)
            # The first release kept the model among the run's own artifacts.
            has_model = logged or self._client.list_artifacts(run_id, NAME)
            if run.info.status != "FINISHED" or not has_model:
                raise InputError(f"The run {run_id} has no model. Only a finished training has.")
            source = logged.artifact_location if logged else f"{run.info.artifact_uri}/{NAME}"
            if record is None:
                record = self.record(name).adopt(self._own_record(source))
            self.decide(name, record)
            with suppress(MlflowException):  # Mostly it exists. Any other cause shows below.
                self._client.create_registered_model(name)
            model_id = logged.model_id if logged else None
            created = self._client.create_model_version(
                name, source, run_id, {_REGISTERED_AS: name}, model_id=model_id
            )
            if logged:  # This shows the version beside the logged model.
                listed = json.loads(logged.tags.get(MLFLOW_MODEL_VERSIONS, "[]"))
                listed.append({"name": name, "version": created.version})
                tags = {MLFLOW_MODEL_VERSIONS: json.dumps(listed)}
                self._client.set_logged_model_tags(logged.model_id, tags)
        if alias:
            self.set_alias(_version(created), alias)
        return _version(created)

    def set_alias(self, version: Version, alias: str) -> None:
        with _asking(f"point {alias!r} at {version.uri}"):
            self._client.set_registered_model_alias(version.name, alias, str(version.number))

    def resolve(self, uri: str) -> Version:
        """Return the version that a URI means now. It is one query, so it can be polled."""
        name, which = parse_address(uri)
        with _asking(f"find {uri}"):
            if "@" not in uri and which.isdigit():
                return _version(self._client.get_model_version(name, which))
            return _version(self._client.get_model_version_by_alias(name, which))

    def versions(self, name: str) -> list[Version]:
        """Return a name's versions, oldest first."""
        with _asking(f"list the versions of {name!r}"):
            query = f'name = "{name}"' if "'" in name else f"name = '{name}'"
            found = all_pages(partial(self._client.search_model_versions, query))
        return sorted(map(_version, found), key=lambda version: version.number)

    def fetch(self, version: Version, into: Path) -> Path:
        """Download a version's saved model, as it was registered, to somewhere in a folder."""
        with _asking(f"download {version.uri}"):
            return self._download(self._source(version), str(into))

    def record(self, name: str) -> Record:
        """Return the decisions of a name. While they stay the same, so does the object."""
        stored = self._stored(name)
        with _asking(f"read the record of {name!r}"):
            token = stored.poll()
            # An earlier release kept the rules and conditions in each version.
            newest = [] if stored.exists else self.versions(name)[-1:]
            token += "".join(version.run_id for version in newest)
            if self._records.get(name, ("",))[0] != token:
                own = self._own_record(self._source(newest[0])) if newest else Record()
                self._records[name] = token, stored.read() | own
        return self._records[name][1]

    def is_lost(self, name: str) -> bool:
        """Whether MLflow has neither the record of a name, nor a version to take it from."""
        with _asking(f"read the record of {name!r}"):
            (stored := self._stored(name)).poll()
        if stored.exists:
            return False
        versions = self.versions(name)
        return not versions or any(version.origin == name for version in versions)

    def decide(self, name: str, decisions: Record) -> None:
        """Add decisions to a name's record, which holds for all its versions, on every machine."""
        record = self.record(name) | decisions
        with _asking(f"write the record of {name!r}"):
            self._stored(name).add(record)

    def _stored(self, name: str) -> NamedRecord:
        return NamedRecord(self._store, name, cache_of(name) / "record")

    def _source(self, version: Version) -> str:
        return str(self._client.get_model_version_download_uri(version.name, str(version.number)))

    def _own_record(self, source: str) -> Record:
        """Read the decisions that a model was saved with, without downloading its arrays."""
        with tempfile.TemporaryDirectory() as scratch:
            folder = self._download(source, scratch, MANIFEST).parent
            for part, file in files_of(read_manifest(folder)).items():
                if part == "catalogue" or part.startswith("record"):
                    self._download(source, scratch, file)
            return read_record(folder)

    def _download(self, source: str, scratch: str, file: str = "") -> Path:
        """Copy the saved model that an MLflow model holds, or one of its files."""
        files = get_artifact_repository(source, tracking_uri=self._store.uri)
        # Not by `Model.load`, which takes the path for a URI and decodes any % in it.
        flavors = yaml.safe_load(Path(files.download_artifacts("MLmodel", scratch)).read_bytes())[
            "flavors"
        ]
        if not (saved := flavors.get("python_function", {}).get("artifacts", {}).get("explainer")):
            raise InputError(f"{source} is not a model that puelvis trained.")
        return Path(files.download_artifacts(Path(saved["path"], file).as_posix(), scratch))


def parse_address(uri: str) -> tuple[str, str]:
    """Return the name, and the alias or version."""
    if not (parts := re.fullmatch(rf"models:/(?P<name>[^@/]+)({_ALIAS}|/(?P<at>\d+|latest))", uri)):
        raise InputError(f"{uri!r} must be models:/NAME@ALIAS or models:/NAME/VERSION.")
    return parts["name"], parts["alias"] or parts["at"]


def cache_of(name: str) -> Path:
    """Return where this machine keeps what it has downloaded of a name. It may be deleted."""
    return home(create=False) / "registered" / as_file_name(name)


@contextmanager
def _asking(what: str) -> Iterator[None]:
    try:
        yield
    except (*STORE_ERRORS, ImportError) as error:
        raise InputError(f"MLflow cannot {what}: {brief(error)}") from error


def _name_and_alias(target: str) -> tuple[str, str | None]:
    parts = re.fullmatch(rf"{_NAME}({_ALIAS})?", target)
    if not parts or re.fullmatch(r"latest|v\d+", parts["alias"] or "", re.IGNORECASE):
        raise InputError(
            f"Cannot register a model as {target!r}. Give NAME or NAME@ALIAS, of letters, digits, "
            "- and _. MLflow keeps the aliases latest and v1, v2, ... for itself."
        )
    return parts["name"], parts["alias"]


def _version(found: ModelVersion) -> Version:
    copied = re.fullmatch(r"models:/(.+)/\d+", found.source or "")
    origin = found.tags.get(_REGISTERED_AS) or (copied[1] if copied else None)
    return Version(found.name, int(found.version), found.run_id or "", origin)
