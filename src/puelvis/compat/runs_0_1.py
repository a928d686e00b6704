"""How the first release's runs, studies and reports are recognised. Never change any of it."""

import inspect
import json
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from puelvis.core.hashing import digest, sha256
from puelvis.core.plugins import is_ours

if TYPE_CHECKING:
    from puelvis.training.job import Job

TASTE_VALUES = {"model.discriminant": False, "model.focus": 0.0, "model.enough_photos": 0}
"""That release's `taste` had none of these settings, and stored no values for them."""
DEFAULTS = {
    "taste": {"dim": 512, "dropout": 0.3, "max_epochs": 6, "block_size": 16, "redraw": True}
    | TASTE_VALUES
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


@dataclass(frozen=True)
class Release:
    """By model, what an earlier release's recipes held in place of today's."""

    name: str = ""
    defaults: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    published: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)


def as_first_released(job: "Job", *, with_faults: bool = False) -> "Job":
    """Return what the same request meant to the first release.

    `with_faults` brings back the recipes that have been corrected, as well as the defaults.
    """
    faults = PUBLISHED if with_faults else {}
    return replace(job, release=Release("the first release", DEFAULTS, faults))


def original_values(model: type) -> dict[str, Any]:
    """Return those of `TASTE_VALUES` that a model's class inherits from `Taste`."""
    overridden: set[str] = set()
    for each in model.__mro__:
        if is_ours(each) and each.__name__ == "Taste":
            return {name: value for name, value in TASTE_VALUES.items() if name not in overridden}
        overridden |= {f"model.{name}" for name in vars(each)}
    return {}


def all_keys(job: "Job") -> list[str]:
    """Return every key under which a finished run of this job may stand, today's first."""
    averages = dict.fromkeys([job.protocol.average, "case", "user"])
    alike = (replace(job, protocol=job.protocol.but(average=name)) for name in averages)
    return [job.key, *filter(None, map(first_key, alike))]


def first_key(job: "Job") -> str | None:
    """Return the key that the first release gave this job. None if it uses anything newer."""
    dataset, split, settings, protocol = job.dataset, job.split, job.settings, job.protocol
    classes = dict(job.plug_ins)
    before = job.values_before_settings | {"loss": classes["model"].loss}
    newer = settings.model_dump(exclude=_SETTINGS) | protocol.model_dump(exclude=_PROTOCOL)
    is_revised = any(is_ours(plug_in) and plug_in.revision > 1 for plug_in in classes.values())
    is_newer = any(value != before.get(name) for name, value in newer.items())
    if job.start or job.corrections or is_revised or is_newer:
        return None
    classes.pop("loss", None)
    try:
        code = ["" if is_ours(c) else sha256(Path(inspect.getfile(c))) for c in classes.values()]
    except (OSError, TypeError):  # A notebook's class.
        return None
    return digest(
        [dataset.label, dataset.fingerprint, split.fingerprint],
        [settings.model_dump(include=_SETTINGS), protocol.model_dump(include=_PROTOCOL)],
        [job.goal, job.study, job.hardware.processes, *code],
    )


UNSIGNED = {
    "table.md": r"\A\| city \| method \| cases \| seeds \|",
    "table.tex": r"\A.*\n\\hline\ncity & method & cases & seeds &",
}
"""How its tables begin. It did not sign them."""


def ranked_cells(tag: str) -> list[Any]:
    """Read a search's list of cells, which it let MLflow cut off."""
    if not tag.endswith("]]"):
        tag = tag[: tag.rfind("], [") + 1] + "]" if "], [" in tag else "[]"
    return json.loads(tag)
