"""Carries a site's record and policy over to a newly trained model."""

from dataclasses import replace
from pathlib import Path

from puelvis.core.errors import InputError, log, some
from puelvis.core.hashing import digest
from puelvis.data.dataset import Dataset
from puelvis.geometry.projection import Projection
from puelvis.site.edits.update import drop_taken_down, restore_all
from puelvis.site.model import storage
from puelvis.site.model.folder import found_manifest
from puelvis.site.model.model import Policy, SavedModel
from puelvis.site.model.record import Kind, Record, among, keys_of
from puelvis.site.moderation.apply import check_rules, obey, obey_and_save
from puelvis.site.moderation.policy import apply_conditions, preferences, with_preferences
from puelvis.site.picks.stages import check_signals, precompute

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


def replace_model(model: SavedModel, folder: Path) -> None:
    """Save a finished model. What either it or the one that it replaces has hidden stays so."""

    def merge(older: Record) -> Record:
        if older.conditions and {*older.conditions} != {*model.record.conditions}:
            raise InputError(
                f"The model in {folder} hides photos by --show-if, and this one would show "
                "them. Train with that folder as `out`, to keep its policy, or name another."
            )
        return (model.record.in_force() | older.in_force()).adopt(model.record | older)

    obey_and_save(model, folder, merge)
