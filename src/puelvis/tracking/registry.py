"""MLflow's model registry: names, their numbered versions, and aliases that point at those."""

import json
import re
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from filelock import FileLock
from mlflow.entities.model_registry import ModelVersion
from mlflow.exceptions import MlflowException
from mlflow.models import Model
from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository
from mlflow.utils.mlflow_tags import MLFLOW_MODEL_VERSIONS

from puelvis.core.errors import InputError, brief
from puelvis.io.files import home
from puelvis.saved.storage import MANIFEST, read_manifest
from puelvis.tracking.artifacts import get_run
from puelvis.tracking.model import NAME, logged_model
from puelvis.tracking.store import STORE_ERRORS, Store, all_pages

_NAME = r"(?P<name>\w(?:[\w .-]{0,200}[\w-])?)"
_ALIAS = r"@(?P<alias>[A-Za-z0-9_-]{1,200})"
_REMOVED = "puelvis.removed."


@dataclass(frozen=True)
class Version:
    name: str
    number: int
    run_id: str

    @property
    def uri(self) -> str:
        return f"models:/{self.name}/{self.number}"


class Registry:
    """Each failure, an outage too, is an InputError."""

    def __init__(self, store: Store | None = None) -> None:
        self._store = store or Store.existing()
        self._client = self._store.client

    def check(self, target: str) -> None:
        """Refuse now a NAME or NAME@ALIAS that `register` would refuse after the training."""
        name, _ = _name_and_alias(target)
        self.versions(name)

    def register(self, run_id: str, target: str, *, restore: bool = False) -> Version:
        """Make a run's model the next version of NAME. NAME@ALIAS moves that alias to it.

        Its takedowns join those of the name, or with `restore` replace them.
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
            with tempfile.TemporaryDirectory() as scratch:
                manifest = read_manifest(self._download(source, scratch, MANIFEST).parent)
            marks = set(manifest["about"].get("removed", ()))
            with suppress(MlflowException):  # Mostly it exists. Any other cause shows below.
                self._client.create_registered_model(name)
            self.take_down(name, marks)
            model_id = logged.model_id if logged else None
            created = self._client.create_model_version(name, source, run_id, model_id=model_id)
            if logged:  # This shows the version beside the logged model.
                listed = json.loads(logged.tags.get(MLFLOW_MODEL_VERSIONS, "[]"))
                listed.append({"name": name, "version": created.version})
                tags = {MLFLOW_MODEL_VERSIONS: json.dumps(listed)}
                self._client.set_logged_model_tags(logged.model_id, tags)
            for mark in self.removed(name) - marks if restore else ():
                self._client.delete_registered_model_tag(name, _REMOVED + mark)
        if alias:
            self.set_alias(_version(created), alias)
        return _version(created)

    def set_alias(self, version: Version, alias: str) -> None:
        with _asking(f"point {alias!r} at {version.uri}"):
            self._client.set_registered_model_alias(version.name, alias, str(version.number))

    def resolve(self, uri: str) -> Version:
        """Return the version that a URI means now. It is one query, so it can be polled."""
        if not (parts := re.fullmatch(rf"models:/{_NAME}({_ALIAS}|/(?P<at>\d+|latest))", uri)):
            raise InputError(f"{uri!r} must be models:/NAME@ALIAS or models:/NAME/VERSION.")
        name, which = parts["name"], parts["alias"] or parts["at"]
        with _asking(f"find {uri}"):
            if parts["at"] and which.isdigit():
                return _version(self._client.get_model_version(name, which))
            return _version(self._client.get_model_version_by_alias(name, which))

    def versions(self, name: str) -> list[Version]:
        """Return a name's versions, oldest first."""
        with _asking(f"list the versions of {name!r}"):
            found = all_pages(partial(self._client.search_model_versions, f"name = '{name}'"))
        return sorted(map(_version, found), key=lambda version: version.number)

    def fetch(self, version: Version, into: Path | None = None) -> Path:
        """Return the version as a saved model: a copy in mlruns/registered/, downloaded once."""
        into = into or home() / "registered"
        folder = into / f"{version.name}-{version.number}-{version.run_id[:8]}"
        with _asking(f"download {version.uri}"), FileLock(into / ".lock"):
            if not folder.exists():
                number = str(version.number)
                source = self._client.get_model_version_download_uri(version.name, number)
                with tempfile.TemporaryDirectory(dir=into) as scratch:
                    self._download(source, scratch).rename(folder)
        return folder

    def take_down(self, name: str, marks: Iterable[str]) -> None:
        """Keep takedowns with the name, so that a rollback cannot undo them on any machine."""
        with _asking(f"record takedowns of {name!r}"):
            for mark in set(marks) - self.removed(name):
                self._client.set_registered_model_tag(name, _REMOVED + mark, "true")

    def removed(self, name: str) -> frozenset[str]:
        """Return the marks of all that was taken down from a name. It is one query too."""
        with _asking(f"read the takedowns of {name!r}"):
            tags = self._client.get_registered_model(name).tags
        return frozenset(tag.removeprefix(_REMOVED) for tag in tags if tag.startswith(_REMOVED))

    def _download(self, source: str, scratch: str, file: str = "") -> Path:
        """Copy the saved model that an MLflow model holds, or one of its files."""
        files = get_artifact_repository(source, tracking_uri=self._store.uri)
        flavors = Model.load(files.download_artifacts("MLmodel", scratch)).flavors
        if not (saved := flavors.get("python_function", {}).get("artifacts", {}).get("explainer")):
            raise InputError(f"{source} is not a model that puelvis trained.")
        return Path(files.download_artifacts(Path(saved["path"], file).as_posix(), scratch))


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
    return Version(found.name, int(found.version), found.run_id or "")
