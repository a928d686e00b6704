"""What a new model takes over from an older one: its takedowns, its rules and its policy."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from puelvis.core.errors import InputError
from puelvis.data.dataset import Dataset
from puelvis.data.quality import read_quality
from puelvis.geometry.projection import Projection
from puelvis.moderation.options import Policy
from puelvis.moderation.policy import merged, verdicts, with_policy
from puelvis.moderation.takedowns import Takedowns, keys_of
from puelvis.saved import storage
from puelvis.saved.avoiding import relearnt
from puelvis.saved.edits import restricted, with_rules
from puelvis.saved.folder import check_target, locked, read_manifest
from puelvis.saved.model import SavedModel

_REFIT_AFTER_GROWTH = 1.5


class Heritage:
    """Call `admit` before the training; `apply` and `save` after it.

    The older models are the one in `out`, which the new one replaces, and the `source` that it goes
    on from. They are read at each step, so a takedown made during the training is not lost.
    """

    def __init__(
        self,
        out: Path | None = None,
        source: Path | None = None,
        policy: Policy | None = None,
        restore: bool = False,
    ) -> None:
        self._out, self._source, self._restore = out, source, restore
        self._flags = policy or Policy()
        self._restored: frozenset[str] = frozenset()
        self._dataset: Dataset | None = None
        self.projection: Projection | None = None
        """The source's projection, which keeps the picks steady, while it still suits."""

    def admit(self, dataset: Dataset) -> Dataset:
        """Refuse now what would fail later, and leave out what was taken down."""
        takedowns, policy = self._read()
        if self._restore:
            self._restored = takedowns.marks - takedowns.less(dataset).marks
            takedowns = takedowns.less(dataset)
        if (admitted := takedowns.admitted(dataset)) is None:
            raise InputError(f"Every photo of {dataset.name} was taken down. Give --restore.")
        verdicts(policy, admitted)
        read_quality(admitted.folder)
        width = admitted.features.width
        for rule in takedowns.rules:
            fits = rule.fits(admitted.encoder, width)
            if not fits and set(rule.examples).isdisjoint(keys_of(admitted.photo_ids).tolist()):
                raise InputError(
                    f"The older model's rule {rule.name!r} is of another encoder, and none of its "
                    f"examples is in {dataset.name}. Lift it with `puelvis avoid MODEL --name "
                    f"{rule.name} --undo`, and make it again after the training."
                )
        if self._source:
            older = storage.load(self._source, check_arrays=False)
            is_alike = (older.encoder, older.features) == (admitted.encoder, width)
            fitted_on = older.projection.photos if older.projection else 0
            if is_alike and len(admitted) <= _REFIT_AFTER_GROWTH * fitted_on:
                self.projection = older.projection
        return admitted

    def apply(self, model: SavedModel, dataset: Dataset) -> SavedModel:
        self._dataset = dataset
        takedowns, policy = self._read()
        rules = tuple(relearnt(rule, model) for rule in takedowns.rules)
        if {rule.name for rule in model.takedowns.rules} - {rule.name for rule in rules}:
            model = with_rules(replace(model, takedowns=Takedowns(model.takedowns.marks)))
        model = restricted(model, Takedowns(takedowns.marks - self._restored, rules))
        return model if policy == model.policy else with_policy(model, policy, dataset)

    def save(self, model: SavedModel) -> SavedModel:
        """Write what `apply` gave to `out`, with whatever was taken down since."""
        assert self._out and self._dataset
        check_target(self._out)
        with locked(self._out):
            model = self.apply(model, self._dataset)
            return replace(model, id=storage.save(model, self._out))

    def _read(self) -> tuple[Takedowns, Policy]:
        manifests = [
            check_target(self._out) if self._out else None,
            read_manifest(self._source) if self._source else None,
        ]
        takedowns, policy = Takedowns(), Policy()
        for manifest in filter(None, manifests):
            takedowns |= Takedowns.of(manifest)
            policy = merged(policy, _policy_in(manifest))
        return takedowns, merged(policy, self._flags)


def replace_model(model: SavedModel, folder: Path) -> None:
    """Save a finished model. What was taken down from the one that it replaces stays down."""
    check_target(folder)
    with locked(folder):
        if older := check_target(folder):
            if _policy_in(older).show_if not in ([], model.policy.show_if):
                raise InputError(
                    f"The model in {folder} hides photos by --show-if, and this one would show "
                    "them. Train with that folder as `out`, to keep its policy, or name another."
                )
            model = restricted(model, Takedowns.of(older) | model.takedowns)
        storage.save(model, folder)


def _policy_in(manifest: dict[str, Any]) -> Policy:
    """Only what is switched on counts as given."""
    return Policy.of({name: value for name, value in manifest.get("policy", {}).items() if value})
