"""MLflow's model registry: names, their numbered versions, and aliases that point at those."""

import json
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from filelock import FileLock
from mlflow.entities.model_registry import ModelVersion
from mlflow.exceptions import MlflowException
from mlflow.models import Model
from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository

from puelvis.core.errors import InputError, brief
from puelvis.core.hashing import digest
from puelvis.io.files import home
from puelvis.tracking.artifacts import get_run
from puelvis.tracking.model import NAME, logged_model
from puelvis.tracking.store import STORE_ERRORS, Store, all_pages

_NAME = r"(?P<name>\w(?:[\w .-]{0,200}[\w-])?)"
_ALIAS = r"@(?P<alias>[A-Za-z0-9_-]{1,200})"
_NOTE = "puelvis.note."


@dataclass(frozen=True)
class Version:
    name: str
    number: int
    run_id: str

    @property
    def uri(self) -> str:
        return f"models:/{self.name}/{self.number}"


def is_registered(model: object) -> bool:
    """Whether an argument names a model of the registry, and not a folder."""
    return str(model).startswith("models:/")


class Registry:
    """Each failure, an outage too, is an InputError."""

    def __init__(self, store: Store | None = None) -> None:
        self._store = store or Store.existing()
        self._client = self._store.client

    def check(self, target: str) -> None:
        """Refuse now a NAME or NAME@ALIAS that `register` would refuse after the training."""
        name, _ = _name_and_alias(target)
        self.versions(name)

    def register(self, run_id: str, target: str) -> Version:
        """Make a run's model the next version of NAME. NAME@ALIAS moves that alias to it."""
        name, alias = _name_and_alias(target)
        run = get_run(self._store, run_id)
        with _asking(f"register the run {run_id} as {name!r}"):
            logged = logged_model(self._store, run.info.experiment_id, run_id)
            # The first release kept the model among the run's own artifacts.
            has_model = logged or self._client.list_artifacts(run_id, NAME)
            if run.info.status != "FINISHED" or not has_model:
                raise InputError(f"The run {run_id} has no model. Only a finished training has.")
            with suppress(MlflowException):  # Mostly it exists. Any other cause shows below.
                self._client.create_registered_model(name)
            created = self._client.create_model_version(
                name,
                logged.artifact_location if logged else f"{run.info.artifact_uri}/{NAME}",
                run_id,
                model_id=logged.model_id if logged else None,
            )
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

    def fetch(self, version: Version) -> Path:
        """Return the version as a saved model. The folder is a local copy, downloaded once."""
        folder = home() / "registered" / f"{version.name}-{version.number}-{version.run_id[:8]}"
        with FileLock(folder.parent / ".lock"), _asking(f"download {version.uri}"):
            if not folder.exists():
                with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
                    self._download(version, scratch).rename(folder)
        return folder

    def note(self, name: str, key: str, text: str | None) -> None:
        """Keep a text with a name, for all of its versions and readers. None removes it."""
        tag = _NOTE + digest(key)  # MLflow allows few characters in the name of a tag.
        with _asking(f"change the notes of {name!r}"):
            if text is None:
                self._client.delete_registered_model_tag(name, tag)
            else:
                self._client.set_registered_model_tag(name, tag, json.dumps([key, text]))

    def notes(self, name: str) -> dict[str, str]:
        with _asking(f"read the notes of {name!r}"):
            tags = self._client.get_registered_model(name).tags
        return dict(json.loads(text) for tag, text in tags.items() if tag.startswith(_NOTE))

    def _download(self, version: Version, scratch: str) -> Path:
        location = self._client.get_model_version_download_uri(version.name, str(version.number))
        files = get_artifact_repository(location, tracking_uri=self._store.uri)
        flavors = Model.load(files.download_artifacts("MLmodel", scratch)).flavors
        if not (saved := flavors.get("python_function", {}).get("artifacts", {}).get("explainer")):
            raise InputError(f"{version.uri} is not a model that puelvis trained.")
        return Path(files.download_artifacts(saved["path"], scratch))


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
