"""`puelvis.learn` and `puelvis.evaluate`: teach a saved model from feedback, and measure it."""

import re
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import date
from math import isnan
from os import PathLike
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

import pandas as pd

from puelvis.api.command import with_options
from puelvis.core.arrays import FloatArray
from puelvis.core.console import Failure
from puelvis.core.errors import InputError, log, some, unknown_name
from puelvis.core.settings import as_list, sort_keywords
from puelvis.data.dataset import Dataset
from puelvis.data.folder import load_dataset
from puelvis.io.files import StrPath, as_path, check_output, optional_path, write_json, write_text
from puelvis.io.tables import TableOptions
from puelvis.io.values import numbers
from puelvis.site.edits.decisions import decide
from puelvis.site.edits.sources import Model, is_registered, load_model, with_version
from puelvis.site.evaluation.assessment import RESERVED, Assessment, count_of, label
from puelvis.site.evaluation.comparison import compare
from puelvis.site.evaluation.gain import Learnt, held_out_gain
from puelvis.site.feedback.summary import summarise
from puelvis.site.feedback.tables import read_feedback
from puelvis.site.model.model import SavedModel

if TYPE_CHECKING:
    from puelvis.site.evaluation.unseen import Evaluation


@with_options(TableOptions)
def learn(
    model: Model,
    feedback: Any = None,
    *,
    name: str = "feedback",
    undo: bool = False,
    max_loss: float | None = None,
    **table_options: Any,
) -> Learnt:
    """Teach a saved model the site's taste. It holds for later photos, and after retraining.

    >>> print(puelvis.learn("model", "choices.csv", name="editors"))

    Args:
        model: A folder, or an address. There it holds for every version of the name.
        feedback: A table of marks, choices, impressions or totals, or the folder of `serve --log`.
        name: Feedback of the same name is replaced. That of other names stays.
        undo: Forget the feedback of this name.
        max_loss: Learn only if held-out feedback shows that the model loses at most this share by
            it, such as 0.05. Otherwise change nothing, and fail with status 3.
        **table_options: The flags for reading a table.
    """
    if undo == (feedback is not None):
        raise InputError("Give either the feedback to learn from, or --undo.")
    _check_max_loss(max_loss, feedback)
    if undo:
        return Learnt.of(name, *decide(model, lambda m: m.record.with_feedback(name, None)))
    (options,) = sort_keywords(table_options, TableOptions)
    # Takedowns wait for an edit, so all that is slow comes before it.
    current = load_model(with_version(model))
    table = read_feedback(feedback, options).for_model(current)
    if missing := table.count(~table.is_known):
        rows = table.where(~table.is_known).rows
        ids = rows["photo"][rows["photo_number"] < 0].tolist() or rows["loser"].tolist()
        log.warning(
            f"The model lacks the photos of {count_of(missing, table.unit)}, such as "
            f"{some(dict.fromkeys(ids))}. They count from the next training that has those."
        )
    gain = held_out_gain(current, name, table, all_folds=max_loss is not None)
    counted = {table.unit: table.count(table.is_known)}
    if max_loss is not None and not (gain and gain.is_not_worse(max_loss)):
        why = f"Nothing was learnt: the feedback does not rule out a loss of {100 * max_loss:g}%."
        return Learnt.of(
            name, current, current, counted=counted, gain=gain, failure=Failure(why, 3)
        )
    summary = summarise(table)
    del table, current
    before, after = decide(model, lambda m: m.record.with_feedback(name, summary))
    return Learnt.of(name, before, after, counted=counted, gain=gain)


@with_options(TableOptions)
def evaluate(
    model: Model,
    dataset: Dataset | StrPath | None = None,
    *,
    feedback: Any = None,
    against: str | Sequence[str] = (),
    baseline: Model | None = None,
    max_loss: float | None = None,
    out: StrPath | None = None,
    track: bool = True,
    min_user_photos: int = 1,
    min_candidates: int = 2,
    **table_options: Any,
) -> "Assessment | Evaluation":
    """Hold a saved model against feedback. Without any, score it on a dataset's unseen photos.

    >>> found = puelvis.evaluate("model", "site", feedback="log", against="likes")
    >>> found.answer, found.policies["model"], found.is_not_worse(0.05)

    Args:
        model: A folder, or an address.
        dataset: A dataset's folder or table. With feedback, only `against` needs it.
        feedback: As for `learn`. What the model has learnt from is never held against it.
        against: Columns of the dataset to compare with. The largest value is the cover.
        baseline: Another model to compare with, such as the one that is live.
        max_loss: Fail, with status 3, unless the model is shown to lose at most this share, such as
            0.05, to the baseline, or else to the first column or a random choice.
        out: Write the answer to this HTML file.
        track: Log the figures to MLflow.
        min_user_photos: Without feedback, count only users of whom the model has so many photos.
        min_candidates: Without feedback, count only cases with so many candidates.
        **table_options: The flags for reading a table.
    """
    (options,) = sort_keywords(table_options, TableOptions)
    names = as_list(against)
    _check_max_loss(max_loss, feedback)
    if feedback is None:
        from puelvis.site.evaluation import unseen

        if dataset is None or names or baseline or out:
            raise InputError("Give --feedback, or else only a dataset with unseen photos.")
        loaded = load_model(model), load_dataset(dataset, options)
        return unseen.evaluate(*loaded, min_user_photos, min_candidates)
    if out:
        read = [p for p in (model, baseline, feedback) if isinstance(p, str | PathLike)]
        check_output(out := as_path(out), *(as_path(p) for p in read if not is_registered(p)))
        if out.suffix.lower() not in (".html", ".htm"):
            raise InputError(f"--out {out}: the answer is a page, so name an .html file.")
    if names and dataset is None:
        raise InputError(f"--against {names[0]} needs the dataset that has this column. Name it.")
    table = read_feedback(feedback, options)
    models = {"model": load_model(model)} | ({"baseline": load_model(baseline)} if baseline else {})
    data = load_dataset(dataset, options) if names and dataset is not None else None
    columns = {name: _column(data, name, models["model"]) for name in names if data is not None}
    found = replace(compare(models, table, columns), max_loss=max_loss)
    about = {"model": str(model), "generation": models["model"].id, "feedback": table.source}
    about |= {"baseline": str(baseline)} if baseline else {}
    if out:
        from puelvis.site.pages.html import render

        details = {"about": about, "synthetic": models["model"].about["synthetic"]}
        page = render("feedback.html", found=found, label=label, today=date.today(), **details)
        write_text(as_path(out), page)
    if track:
        _log_to_mlflow(found, about, optional_path(out))
    return found


def _check_max_loss(max_loss: float | None, feedback: Any) -> None:
    if max_loss is not None and (feedback is None or not 0 <= max_loss <= 1):
        raise InputError("--max-loss needs feedback, and is a share from 0 to 1.")


def _column(dataset: Dataset, name: str, model: SavedModel) -> FloatArray:
    """Return a column's number for each of the model's photos."""
    if name in RESERVED:
        raise InputError(f"--against {name}: the answer uses that name itself. Rename the column.")
    table = dataset.columns
    if not (headers := [header for header in table if header.casefold() == name.casefold()]):
        raise unknown_name(f"column of {dataset.name}:", name, table)
    values = numbers(table[name if name in headers else headers[0]], f"--against {name}")
    found = pd.Series(values, dataset.photo_ids).reindex(model.catalogue["photo"])
    if found.isna().all():
        raise InputError(f"--against {name}: {dataset.name} has no value for the model's photos.")
    return found.to_numpy()


def _log_to_mlflow(found: Assessment, about: Mapping[str, str], page: Path | None) -> None:
    """The answer matters more than its record, so a store that cannot be opened only warns."""
    from puelvis.tracking.run import tracked
    from puelvis.tracking.store import Store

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
