"""What the first release's runs, checkpoints and studies are found by. Never change any of it."""

import inspect
import json
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from puelvis.compat.taste_0_1 import VALUES, values_before
from puelvis.core.hashing import digest, sha256
from puelvis.core.plugins import is_ours
from puelvis.core.settings import Protocol, Settings
from puelvis.models import model_class
from puelvis.training.job import Job
from puelvis.training.recipes import Recipes
from puelvis.training.resolve import class_values, plug_ins

DEFAULTS = {
    "taste": {"dim": 512, "dropout": 0.3, "max_epochs": 6, "block_size": 16, "redraw": True}
    | VALUES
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


def as_first_released(job: Job, *, with_faults: bool = False) -> Job:
    """Return what the same request meant to the first release.

    `with_faults` brings back the recipes that have been corrected, as well as the defaults.
    """
    faults = PUBLISHED if with_faults else {}
    return replace(job, recipes=Recipes(DEFAULTS, faults, "the first release"))


def on_defaults_begun(jobs: Sequence[Job], is_begun: Callable[[Job], bool]) -> list[Job]:
    """Keep a method's seeds on the first release's defaults, if that release began any of them."""
    earlier = [as_first_released(job) for job in jobs]
    if earlier[0].key == jobs[0].key or any(map(is_begun, jobs)):
        return list(jobs)
    return earlier if any(map(is_begun, earlier)) else list(jobs)


def all_keys(job: Job) -> list[str]:
    """Return every key under which a finished run of this job may stand, today's first."""
    averages = dict.fromkeys([job.protocol.average, "case", "user"])
    alike = (replace(job, protocol=job.protocol.but(average=name)) for name in averages)
    return [job.key, *filter(None, map(first_key, alike))]


def ranked_cells(tag: str) -> list[Any]:
    """Read a search's list of cells, which the first release let MLflow cut off."""
    if not tag.endswith("]]"):
        tag = tag[: tag.rfind("], [") + 1] + "]" if "], [" in tag else "[]"
    return json.loads(tag)


def first_key(job: Job) -> str | None:
    """Return the key that the first release gave this job. None if it uses anything newer."""
    if job.start:
        return None
    dataset, split, settings, protocol = job.dataset, job.split, job.settings, job.protocol
    classes = plug_ins(settings)
    before = Settings().model_dump() | Protocol().model_dump()
    before |= class_values(classes) | values_before(classes["model"])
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
        [job.goal, job.study, job.hardware.processes, *code],
    )
