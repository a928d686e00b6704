"""MLflow's model registry: names, their numbered versions, and aliases that point at those."""

import re
import tempfile
from collections.abc import Mapping
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

import yaml
from filelock import FileLock
from mlflow.entities.model_registry import ModelVersion
from mlflow.exceptions import MlflowException

from puelvis.core.errors import InputError, as_input_error
from puelvis.io.files import as_file_name, home
from puelvis.site.model import storage
from puelvis.site.model.folder import MANIFEST, files_of, read_manifest
from puelvis.site.model.record import Record
from puelvis.site.moderation.apply import obey
from puelvis.site.registry.logged_model import logged_model, write_code
from puelvis.site.registry.record import EXPERIMENT, NamedRecord, erase_artifact
from puelvis.tracking.store import STORE_ERRORS, Store, all_pages, get_run

_LETTER = r"\w\u0300-\u036f"  # macOS spells an accent as a character of its own.
_NAME = rf"(?P<name>\w(?:[{_LETTER} .-]{{0,200}}[{_LETTER}-])?)"
_ALIAS = r"@(?P<alias>[A-Za-z0-9_-]{1,200})"
_REGISTERED_AS = "puelvis.registered_as"
"""A version's tag, which MLflow keeps when it copies the version or renames its model."""
_UPDATE = "puelvis.update"
"""The tag of a version that `update` made. Each is a whole copy, so only the last few are kept."""
_KEPT_UPDATES = 3


class Overtaken(InputError):
    """Someone else moved the alias, or registered a version, while this one was being made."""


@dataclass(frozen=True)
class Version:
    name: str
    number: int
    run_id: str
    origin: str | None = field(default=None, compare=False)
    """The name that it was first registered under, if that is known."""
    tags: Mapping[str, str] = field(default_factory=dict, compare=False, repr=False)

    @property
    def uri(self) -> str:
        return f"models:/{self.name}/{self.number}"


class Registry:
    """Each failure, an outage too, is an InputError."""

    def __init__(self, store: Store | None = None) -> None:
        self.store = store or Store.existing()
        self._client, self._home = self.store.client, home(create=False)
        self._named: dict[str, NamedRecord] = {}
        self._records: dict[str, tuple[str, Record]] = {}
        self._watched: dict[str, tuple[int | None, int]] = {}

    def check(self, target: str) -> str:
        """Refuse now a NAME or NAME@ALIAS that `register` would refuse later. Return the name."""
        self.watch(target)
        return _name_and_alias(target)[0]

    def watch(self, target: str) -> None:
        """Note how NAME or NAME@ALIAS stands, so that `register` undoes nothing done meanwhile."""
        name, _, alias = target.partition("@")
        newest = max((version.number for version in self.versions(name)), default=0)
        self._watched[target] = self._aliases(name).get(alias) if newest else None, newest

    def register(
        self, run_id: str, target: str, record: Record | None = None, *, is_update: bool = False
    ) -> Version:
        """Make a run's model the next version of NAME. NAME@ALIAS moves that alias to it.

        The name adopts the model's decisions. A training that began with the name's record gives
        its own `record` instead, whose undoings count too.
        """
        name, alias = _name_and_alias(target)
        run = get_run(self.store, run_id)
        with _asking(f"register the run {run_id} as {name!r}"):
            logged = logged_model(self.store, run.info.experiment_id, run_id)
            if run.info.status != "FINISHED" or not logged:
                raise InputError(f"The run {run_id} has no model. Only a finished training has.")
            own = self._own_record(source := logged.artifact_location)
            with suppress(MlflowException):  # Mostly it exists. Any other cause shows below.
                self._client.create_registered_model(name)
            self.decide(name, self.record(name).adopt(own) if record is None else record)
            tags = {_REGISTERED_AS: name} | ({_UPDATE: "true"} if is_update else {})
            create = partial(self._client.create_model_version, model_id=logged.model_id)
            version = _version(create(name, source, run_id, tags))
        if users := self.record(name).only("user").in_force().since(own):
            self.erase_users(version, users)  # They were forgotten while the model was being made.
        with self._alias_lock(name):
            self._check_not_overtaken(version, target)
            if alias:
                self.set_alias(version, alias)
        if is_update:
            self._prune(name)
        return version

    def _check_not_overtaken(self, version: Version, target: str) -> None:
        """MLflow cannot swap an alias atomically, but its numbering decides between two updates."""
        if target not in self._watched:
            return
        (pointed_at, newest), alias = self._watched.pop(target), target.partition("@")[2]
        has_moved = self._aliases(version.name).get(alias) != pointed_at
        if _UPDATE in version.tags:
            numbers = (other.number for other in self.versions(version.name))
            if has_moved or any(newest < number < version.number for number in numbers):
                self._delete(version)
                raise Overtaken(f"{target} has changed during the update.")
        elif has_moved:
            raise Overtaken(
                f"The model is registered as {version.uri}, but {alias!r} was moved during the "
                f"training, and stays where it is. To move it, run `puelvis promote {version.uri} "
                f"--alias {alias}`."
            )

    def _prune(self, name: str) -> None:
        """Delete the older updates, apart from those that have an alias or were copied."""
        updates = [version for version in self.versions(name) if _UPDATE in version.tags]
        aliased = self._aliases(name).values()
        for version in updates[:-_KEPT_UPDATES]:
            if version.number not in aliased and len(self.versions_of_run(version.run_id)) == 1:
                self._delete(version)

    def _delete(self, version: Version) -> None:
        with suppress(Exception):  # A store that cannot delete keeps it, as a whole version.
            self.store.files(self._source(version)).delete_artifacts()
            self._client.delete_model_version(version.name, str(version.number))
            experiment = self._client.get_run(version.run_id).info.experiment_id
            if logged := logged_model(self.store, experiment, version.run_id):
                self._client.delete_logged_model(logged.model_id)
            self._client.delete_run(version.run_id)

    def _aliases(self, name: str) -> dict[str, int]:
        with _asking(f"list the aliases of {name!r}"):
            aliases = self._client.get_registered_model(name).aliases
        return {alias: int(number) for alias, number in aliases.items()}

    def _alias_lock(self, name: str) -> FileLock:
        return FileLock(cache_of(name, self._home) / ".alias.lock", is_singleton=True)

    def set_alias(self, version: Version, alias: str) -> None:
        with _asking(f"point {alias!r} at {version.uri}"), self._alias_lock(version.name):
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
        return self._search(f'name = "{name}"' if "'" in name else f"name = '{name}'")

    def versions_of_run(self, run_id: str) -> list[Version]:
        return self._search(f"run_id = '{run_id}'")

    def _search(self, query: str) -> list[Version]:
        with _asking(f"list the versions with {query}"):
            found = all_pages(partial(self._client.search_model_versions, query))
        return sorted(map(_version, found), key=lambda version: version.number)

    def fetch(self, version: Version, into: Path) -> Path:
        """Download a version's saved model, as it was registered, to somewhere in a folder."""
        with _asking(f"download {version.uri}"):
            into.mkdir(exist_ok=True)
            return self._download(self._source(version), str(into))

    def erase_users(self, version: Version, users: Record) -> None:
        """Rewrite a version's own files without some users."""
        with _asking(f"erase them from {version.uri}"), tempfile.TemporaryDirectory() as scratch:
            source = self._source(version)
            files, folder = self.store.files(source), self._download(source, scratch)
            inside, old = folder.relative_to(scratch).as_posix(), set(folder.glob("*-*"))
            before = storage.load(folder)
            if (after := obey(before, before.record | users)) is not before:
                storage.save(replace(after, stored={}), folder)
                # The version's own code may not read today's format.
                files.log_artifact(str(write_code(Path(scratch))), "code")
                for name in (*files_of(read_manifest(folder)).values(), MANIFEST):
                    files.log_artifact(str(folder / name), inside)
            used = files_of(read_manifest(folder)).values()
            for name in {path.name for path in old}.difference(used):
                erase_artifact(files, f"{inside}/{name}")

    def record(self, name: str) -> Record:
        """Return the decisions of a name. While they stay the same, so does the object."""
        stored = self._stored(name)
        with _asking(f"read the record of {name!r}"):
            token = stored.poll()
            versions = [] if stored.exists else self.versions(name)
            if any(version.tags.get(_REGISTERED_AS) == name for version in versions):
                raise InputError(
                    f"The record of {name!r} is missing from MLflow, so photos that were taken "
                    f"down might show. Restore the run {name!r} of the experiment {EXPERIMENT!r}, "
                    "or train --from a copy in mlruns/served/ and register another name."
                )
            newest = versions[-1:]  # An earlier release kept rules and conditions in each version.
            token += "".join(version.run_id for version in newest)
            if self._records.get(name, ("",))[0] != token:
                own = self._own_record(self._source(newest[0])) if newest else Record()
                self._records[name] = token, stored.read() | own
        return self._records[name][1]

    def decide(self, name: str, decisions: Record) -> None:
        """Add decisions to a name's record, which holds for all its versions, on every machine."""
        record = self.record(name) | decisions
        with _asking(f"write the record of {name!r}"):
            self._stored(name).add(record)

    def sweep_record(self, name: str) -> list[str]:
        """Delete what a name's record no longer uses. Return the files that still hold data."""
        with _asking(f"tidy the record of {name!r}"):
            return self._stored(name).sweep()

    def _stored(self, name: str) -> NamedRecord:
        cache = cache_of(name, self._home) / "record"
        return self._named.setdefault(name, NamedRecord(self.store, name, cache))

    def _source(self, version: Version) -> str:
        return str(self._client.get_model_version_download_uri(version.name, str(version.number)))

    def _own_record(self, source: str) -> Record:
        """Read the decisions that a model was saved with, without downloading its arrays."""
        with tempfile.TemporaryDirectory() as scratch:
            folder = self._download(source, scratch, MANIFEST).parent
            for part, file in files_of(read_manifest(folder)).items():
                if part == "catalogue" or part.startswith("record"):
                    self._download(source, scratch, file)
            return storage.read_record(folder)

    def _download(self, source: str, scratch: str, file: str = "") -> Path:
        """Copy the saved model that an MLflow model holds, or one of its files."""
        files = self.store.files(source)
        # Not by `Model.load`, which takes the path for a URI and decodes any % in it.
        described = Path(files.download_artifacts("MLmodel", scratch)).read_bytes()
        flavors = yaml.safe_load(described)["flavors"]
        if not (saved := flavors.get("python_function", {}).get("artifacts", {}).get("explainer")):
            raise InputError(f"{source} is not a model that puelvis trained.")
        return Path(files.download_artifacts(Path(saved["path"], file).as_posix(), scratch))


def parse_address(uri: str) -> tuple[str, str]:
    """Return the name, and the alias or version."""
    if not (parts := re.fullmatch(rf"models:/(?P<name>[^@/]+)({_ALIAS}|/(?P<at>\d+|latest))", uri)):
        raise InputError(f"{uri!r} must be models:/NAME@ALIAS or models:/NAME/VERSION.")
    return parts["name"], parts["alias"] or parts["at"]


def cache_of(name: str, within: Path | None = None) -> Path:
    """Return where this machine keeps what it has downloaded of a name. It may be deleted."""
    return (within or home(create=False)) / "registered" / as_file_name(name)


def _asking(what: str) -> AbstractContextManager[None]:
    return as_input_error((*STORE_ERRORS, ImportError), f"MLflow cannot {what}")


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
    return Version(found.name, int(found.version), found.run_id or "", origin, found.tags)
