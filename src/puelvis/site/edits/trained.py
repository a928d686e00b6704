"""Where the two halves meet: a run becomes a saved model, which keeps the site's decisions."""

import time
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from puelvis.core.arrays import BoolArray, as_numpy
from puelvis.core.errors import InputError, log, some
from puelvis.core.hashing import digest
from puelvis.data.dataset import Dataset
from puelvis.data.quality import GONE
from puelvis.data.split import Fold, Split
from puelvis.encoders.attributes import photo_attributes
from puelvis.geometry.projection import Projection
from puelvis.models import model_class
from puelvis.models.fitted import FittedScorer
from puelvis.site.edits.update import drop_taken_down, restore_all
from puelvis.site.model import storage
from puelvis.site.model.catalogue import BLANK, by_item, embeddings_of, listing_of
from puelvis.site.model.folder import as_rows, found_manifest
from puelvis.site.model.model import Policy, SavedModel, check_encoder
from puelvis.site.model.record import Kind, Record, among, keys_of
from puelvis.site.moderation.apply import check_rules, obey, obey_and_save
from puelvis.site.moderation.policy import apply_conditions, preferences, with_preferences
from puelvis.site.picks.pipeline import check_signals, default_stages, precompute
from puelvis.training.job import Fitted, Job, Result, WarmStart
from puelvis.training.resolve import class_values
from puelvis.training.resources import encode_as_saved, free_memory

if TYPE_CHECKING:
    from puelvis.tracking.run import Upload

_REFIT_AFTER_GROWTH = 1.5
_TRAINED_WITHOUT = "trained_without"
"""In a model's `about`: a digest of the forgotten users, whom its weights have never seen."""
_NAMED: dict[Kind, str] = {
    "condition": "the condition",
    "rule": "the rule",
    "topic": "the topic",
    "feedback": "the feedback",
}
_COUNTED: dict[Kind, str] = {"photo": "takedowns", "user": "forgotten users", "pin": "pins"}


class Moderation:
    """Call `admit` before the training; `apply` and `save` after it.

    The record is that of the registered `name`, which adopts those of the folder `out` and of the
    `source` that the training goes on from. The folders are read at each step, so a takedown made
    during the training is not lost.
    """

    def __init__(
        self,
        out: Path | None = None,
        source: Path | None = None,
        policy: Policy | None = None,
        restore: bool = False,
        name: Record | None = None,
    ) -> None:
        self._out, self._source, self._name = out, source, name or Record()
        self._policy, self._restore = policy or Policy(), restore
        self._found = self._decided = Record()
        self._dataset: Dataset | None = None
        self.starts_afresh = False
        """Whether the source's weights are not to be used, since they know a forgotten user."""
        self.projection: Projection | None = None
        """The source's projection, which keeps the picks steady, while it still suits."""

    def admit(self, dataset: Dataset) -> Dataset:
        """Refuse now what would fail later, and leave out what was taken down."""
        record = self._found = self._read()
        policy = self._policy = self._older_policy(record).overridden_by(self._policy)
        record = restore_all(record, dataset) if self._restore else record
        if (allowed := drop_taken_down(record, dataset)) is None:
            raise InputError(f"Every photo of {dataset.name} was taken down. Give --restore.")
        self._decided = apply_conditions(record, policy.show_if, allowed)
        preferences(policy, allowed)
        check_signals(policy.signal)
        len(allowed.attributes)  # They are read on first use, and their file may be damaged.
        _check_rules(record, allowed)
        if self._source:
            self._go_on_from(storage.load(self._source, check_arrays=False), allowed)
        self._announce(record.undo("condition", self._decided.undone("condition").index))
        return allowed

    def apply(self, model: SavedModel, dataset: Dataset) -> SavedModel:
        self._dataset, policy = dataset, self._policy
        if model.policy.model_dump() != policy.but(show_if=model.policy.show_if).model_dump():
            model = with_preferences(model, policy, dataset)
            model = precompute(model) if policy.signal or policy.people else model
        about = model.about | {_TRAINED_WITHOUT: digest(self._decided.forgotten)}
        model = obey(replace(model, about=about), self._current(model))
        check_rules(model)
        return model

    def save(self, model: SavedModel) -> SavedModel:
        """Write what `apply` gave to `out`, with whatever was decided since."""
        assert self._out
        return obey_and_save(model, self._out, lambda _: self._current(model))

    def _current(self, model: SavedModel) -> Record:
        """Return what `admit` decided, with what others have decided since."""
        assert self._dataset
        record = self._decided.overruled_by(self._read().since(self._found))
        if record.conditions != self._decided.conditions:
            record = apply_conditions(record, record.conditions, self._dataset)
        return model.record | record

    def _folders(self) -> list[Path]:
        return [folder for folder in (self._out, self._source) if folder]

    def _read(self) -> Record:
        record = self._name
        for folder in self._folders():
            record = record.adopt(storage.read_record(folder))
        return record

    def _older_policy(self, record: Record) -> Policy:
        """What either model has switched on goes on, and the source has the last word."""
        values: dict[str, object] = {}
        for manifest in filter(None, map(found_manifest, self._folders())):
            values |= {name: value for name, value in manifest.get("policy", {}).items() if value}
        return Policy.of(values | {"show_if": record.conditions})

    def _go_on_from(self, older: SavedModel, dataset: Dataset) -> None:
        known = older.about.get(_TRAINED_WITHOUT)
        if len(self._found.forgotten) and known != digest(self._found.forgotten):
            self.starts_afresh = True
            log.info("A user was forgotten since the last training, so this starts afresh.")
        elif (older.encoder, older.features) == (dataset.encoder, dataset.features.width):
            has_grown = len(dataset) > _REFIT_AFTER_GROWTH * older.projection.photos
            self.projection = None if has_grown else older.projection

    def _announce(self, record: Record) -> None:
        kept = [f"{_NAMED[kind]} {name!r}" for kind in _NAMED for name in record.names(kind)]
        counts = {words: len(record.held(kind)) for kind, words in _COUNTED.items()}
        counts["takedowns"] += len(record.held("mark"))
        kept += [f"{words} ({count:,})" for words, count in counts.items() if count]
        if kept:
            log.info(f"Kept from before: {', '.join(kept)}.")
        for folder in self._folders():
            theirs = storage.read_record(folder)
            for kind, words in (_NAMED | _COUNTED).items():
                undone = theirs.undone(kind)
                if len(back := undone["name"][record.holds(kind, undone.index)]):
                    log.warning(
                        f"Kept {words} {some(back) if kind in _NAMED else f'({len(back):,})'}: "
                        f"that was undone in {folder}, but another of this training's models "
                        "still holds it. Undo it on the new model too."
                    )


def _check_rules(record: Record, dataset: Dataset) -> None:
    for name, rule in record.rules.items():
        if rule.soft or rule.fits(dataset.encoder, dataset.features.width):
            continue
        if not among(keys_of(dataset.photo_ids), rule.examples + rule.matches).any():
            raise InputError(
                f"The older model's rule {name!r} is of another encoder, and none of its photos "
                f"is in {dataset.name}. Lift it with `puelvis avoid MODEL --name {name} --undo`, "
                "and make it again after the training."
            )


class ModelMaker:
    """Makes a run's saved model on first use, and then saves it, if the user asked for that."""

    def __init__(self, moderation: Moderation, *, saves: bool) -> None:
        self._moderation, self._saves = moderation, saves
        self._model: SavedModel | None = None

    def model(self, result: Result) -> SavedModel:
        if self._model is None:
            self._model = self._make(result)
            if self._saves:
                self._moderation.save(self._model)
        return self._model

    def log(self, result: Result, folder: Path) -> "Upload":
        """Write the model into a scratch folder, and return what uploads it to the run."""
        from puelvis.site.registry.logged_model import upload_model

        storage.save(self.model(result), folder)
        return partial(upload_model, saved=folder)

    def _make(self, result: Result) -> SavedModel:
        """Give the scorer the dataset's photos as its catalogue, and the site's decisions."""
        assert result.fitted
        dataset, device = result.job.dataset, result.job.hardware.device
        free_memory(dataset)
        model = assemble(result.fitted, dataset, self._moderation.projection, device)
        about = model.about | {"run_id": result.run_id or "", "epochs": result.epochs}
        about["trained_photos"] = len(result.fitted.train)
        if not result.epochs and result.job.has_few_repeat_users:
            about["had_few_users"] = True
        return self._moderation.apply(replace(model, about=about), dataset)


def assemble(
    fitted: Fitted, dataset: Dataset, projection: Projection | None = None, device: str = "cpu"
) -> SavedModel:
    """Make a model with every photo in its catalogue, and `projection` if one is given.

    A test photo is a candidate, but no part of its author's history: whoever scores the test cases
    again with the saved model would otherwise be comparing each photo with itself.
    """
    scorer, weights, train, fold, encoded = fitted
    if encoded is None:
        encoded = encode_as_saved(scorer, dataset.features, device)
    listing, rows = listing_of(dataset), np.arange(len(dataset))
    is_read = np.isin(rows, fold.history)
    columns = {**BLANK, **photo_attributes(dataset), **listing}
    columns["allowed"] = columns["flaw"] != GONE
    catalogue = by_item(listing.assign(**columns, row=rows, in_history=is_read, trained=is_read))
    users = dataset.user_ids[train.dataset_users] if scorer.reads_id else []
    keys = listing["key"].to_numpy()
    projection = projection or Projection.fit(dataset.features, dataset.item, dataset.user, keys)
    about = {"dataset": dataset.name, "synthetic": dataset.synthetic, "run_id": ""}
    model = SavedModel(
        FittedScorer.of(scorer, weights),
        as_numpy(encoded),
        catalogue,
        pd.Series(users, dtype="str"),
        dataset.features.width,
        dataset.encoder,
        about | {"trained_at": time.time()},
        projection,
        as_rows(embeddings_of(dataset.features, projection, as_numpy(encoded).dtype)),
        stages=default_stages(),
    )
    return precompute(model)


def go_on_from(folder: Path, job: Job, *, afresh: bool) -> Job:
    """Take the settings of the model in this folder, and its weights too unless `afresh`."""
    older = storage.load(folder)
    job = _with_settings_of(older, job)
    # Going on from a model that had too few users would never run an epoch.
    has_outgrown = older.about.get("had_few_users") and not job.has_few_repeat_users
    return job if afresh or has_outgrown else _warm_start(older, job)


def _with_settings_of(older: SavedModel, job: Job) -> Job:
    """Keep the older model's settings, also those that a later default would switch on."""
    settings, dataset, given = older.scorer.settings, job.dataset, job.asked.given()
    check_encoder(older.encoder, dataset.encoder)
    if (older.features, settings.stages) != (dataset.features.width, dataset.features.stages):
        raise InputError(f"--from: that model has other features than {dataset.name}.")
    if given.get("model", older.name) != older.name:
        raise InputError(f"--from: that model is {older.name}. Leave out --model.")
    values = class_values({"model": model_class(older.name)}) | settings.model_dump()
    if "sampler" in given:
        del values["percentile"]
    values.pop("precision", None)  # It belongs to the machine.
    asked = job.asked.but(model=older.name)
    return replace(job, asked=asked, overrides=(values, "the older model"))


def _warm_start(older: SavedModel, job: Job) -> Job:
    """Start from the older model's weights, and test only what it never read."""
    if job.protocol.scenario != "in-matrix":
        raise InputError("--from goes with the scenario in-matrix only.")
    places = pd.Index(older.catalogue["photo"]).get_indexer(job.dataset.photo_ids)
    was_read, was_trained = (
        older.catalogue[column].to_numpy()[places] & (places >= 0)
        for column in ("in_history", "trained")
    )
    start = WarmStart(
        id=older.id,
        weights=older.scorer.weights,
        users=older.users,
        # The first release did not note the number that validation chose.
        epochs=older.about.get("epochs", -(-job.settings.max_epochs // 2)),
        was_trained=was_trained,
        trained_photos=older.about.get("trained_photos"),
    )
    return replace(job, start=start, split=_split_unread(job, was_read, places >= 0))


def _split_unread(job: Job, was_read: BoolArray, was_listed: BoolArray) -> Split:
    """Hold out nothing that the older model read, and go on holding out what it held out."""
    dataset, protocol = job.dataset, job.protocol
    unit = dataset.review if protocol.unit == "review" else np.arange(len(dataset))
    was_held_out = was_listed & ~was_read & (dataset.part is None)
    wanted = np.union1d(unit[job.split.refit.held_out], unit[was_held_out])
    held = np.isin(unit, np.setdiff1d(wanted, unit[was_read]))
    if dataset.part is not None and protocol.is_papers:
        held &= dataset.part == 2
    fold = Fold.in_matrix(np.flatnonzero(~held), np.flatnonzero(held))
    return Split(Fold.in_matrix(fold.train, np.arange(0)), fold)
