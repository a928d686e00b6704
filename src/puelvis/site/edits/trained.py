"""Where the two halves meet: from a run to a saved model, and from an older model to a run."""

import time
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from puelvis.core.arrays import BoolArray, as_numpy
from puelvis.core.errors import InputError
from puelvis.data.dataset import Dataset
from puelvis.data.quality import GONE
from puelvis.data.split import Fold, Split
from puelvis.encoders.attributes import photo_attributes
from puelvis.geometry.projection import Projection
from puelvis.models import model_class
from puelvis.models.fitted import FittedScorer
from puelvis.site.edits.retraining import Moderation
from puelvis.site.model import storage
from puelvis.site.model.catalogue import BLANK, by_item, embeddings_of, listing_of
from puelvis.site.model.folder import as_rows
from puelvis.site.model.model import SavedModel, check_encoder
from puelvis.site.picks.stages import default_stages, precompute
from puelvis.training.job import Fitted, Job, Result, WarmStart
from puelvis.training.resolve import class_values
from puelvis.training.resources import encode_as_saved, free_memory

if TYPE_CHECKING:
    from puelvis.tracking.run import Upload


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
