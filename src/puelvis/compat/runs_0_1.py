"""What the first release's runs, checkpoints and studies are found by. Never change any of it."""

import inspect
from pathlib import Path

from puelvis.core.code import is_ours
from puelvis.core.hashing import digest, sha256
from puelvis.core.settings import Protocol, Settings
from puelvis.data.dataset import Dataset
from puelvis.data.split import Split
from puelvis.models import model_class
from puelvis.training.resolve import class_values, plug_ins

DEFAULTS = {
    "taste": {"dim": 512, "dropout": 0.3, "max_epochs": 6, "block_size": 16, "redraw": True}
}
PUBLISHED = {"brie": {"negatives": 20, "batch_size": 820}}

_SETTINGS = {
    *("model", "sampler", "preset", "seed", "lr", "dim", "dropout", "epochs", "max_epochs"),
    *("batch_size", "batching", "block_size", "redraw", "percentile", "schedule", "standardise"),
    *("user_pace", "user_start", "sparse_updates"),
}
_PROTOCOL = {
    *("split_seed", "holdout", "unit", "scenario", "given_photos", "cold_share"),
    *("min_user_photos", "min_candidates", "average"),
}


def key(
    dataset: Dataset, split: Split, settings: Settings, protocol: Protocol, rest: list[object]
) -> str | None:
    """Return None for a run that uses anything newer."""
    classes = plug_ins(settings)
    before = Settings().model_dump() | Protocol().model_dump()
    before |= class_values(classes)
    before["loss"] = model_class(settings.model).loss
    newer = settings.model_dump(exclude=_SETTINGS) | protocol.model_dump(exclude=_PROTOCOL)
    if any(value != before.get(name) for name, value in newer.items()):
        return None
    if any(
        is_ours(plug_in) and getattr(plug_in, "revision", 1) > 1 for plug_in in classes.values()
    ):
        return None
    classes.pop("loss", None)
    try:
        code = ["" if is_ours(c) else sha256(Path(inspect.getfile(c))) for c in classes.values()]
    except (OSError, TypeError):  # A notebook's class.
        return None
    return digest(
        [dataset.label, dataset.fingerprint, split.fingerprint],
        [settings.model_dump(include=_SETTINGS), protocol.model_dump(include=_PROTOCOL)],
        [*rest, *code],
    )
