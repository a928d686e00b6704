"""Logs what `evaluate` found on feedback, as a run of its own."""

import logging
import re
import shutil
from collections.abc import Mapping
from math import isnan
from pathlib import Path
from tempfile import TemporaryDirectory

from puelvis.core.errors import InputError
from puelvis.io.files import write_json
from puelvis.site.evaluation.assessment import Assessment
from puelvis.tracking.run import tracked
from puelvis.tracking.store import Store

log = logging.getLogger(__name__)


def log_assessment(found: Assessment, about: Mapping[str, str], page: Path | None) -> None:
    """The answer matters more than its record, so a store that cannot be opened only warns."""
    measure = found.measure.replace(" ", "_")
    groups = {measure: found.policies, "lead_over": found.differences, "personal": found.personal}
    metrics = {
        re.sub(r"\W", "_", f"{group}_{name}{end}"): number
        for group, intervals in groups.items()
        for name, interval in intervals.items()
        for end, number in zip(("", "_low", "_high"), interval, strict=True)
        if not isnan(number)
    }
    tags = {"kind": "evaluation", "verdict": found.verdict, "mlflow.note.content": found.answer}
    try:
        with (
            TemporaryDirectory() as folder,
            tracked(Store(), f"evaluate {Path(about['model']).name}", tags) as run,
        ):
            run.log(params=about, metrics=metrics | found.counted)
            write_json(Path(folder, "figures.json"), found.as_dict())
            if page:
                shutil.copyfile(page, Path(folder, "answer.html"))
            run.log_folder(Path(folder))
    except (InputError, OSError) as error:
        log.warning(f"The figures are not in MLflow. {error}")
