"""Erases users from a model, and from all that lies around it: versions, logs and choices."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

from puelvis.core.errors import InputError, brief, log, some
from puelvis.core.hashing import digest
from puelvis.io.files import as_file_name, as_path, check_format, home, read_json, write_json
from puelvis.site.edits import decisions
from puelvis.site.edits.sources import Model, is_registered, name_of
from puelvis.site.feedback.log import forget_in_log
from puelvis.site.feedback.review import Choices
from puelvis.site.model.record import Record

_NOTES, _FORMAT = "logs.json", 1


def forget(model: Model, users: Sequence[str], logs: Sequence[Path] = ()) -> dict[str, int]:
    """Return how much was erased of each kind. A place that fails does not spare the others."""
    logs, tables = [*noted(model, "logs"), *logs], [choices_path(str(model))]
    tables += noted(model, "choices")
    before, after = decisions.forget_users(model, users)
    record, done, problems = after.record, decisions.counts(before, after), list[str]()

    def erase(kind: str, step: Callable[[], int]) -> None:
        try:
            done[kind] = done.get(kind, 0) + step()
        except (InputError, OSError) as error:
            problems.append(str(error) if isinstance(error, InputError) else brief(error))

    if rows := _feedback_rows(before.record) - _feedback_rows(record):
        done["feedback"] = rows
    if is_registered(model):
        from puelvis.site.registry.mirror import erase_forgotten

        erase("versions", partial(erase_forgotten, name_of(model), record))
    for folder in filter(Path.is_dir, dict.fromkeys(path.resolve() for path in logs)):
        erase("impressions", partial(forget_in_log, folder, record.forgets))
    for path in filter(Path.is_file, tables):
        erase("choices", partial(Choices(path).forget, record))
    if problems:
        raise InputError(
            f"The model has forgotten {some(users)}, but not everything could be erased. "
            f"{' '.join(problems)} Mend that, and run this command again."
        )
    was_known = before.record.forgets(users).all() or after.users is not before.users
    if not (was_known or any(map(done.get, ["removed", "feedback", "impressions"]))):
        log.warning(
            f"Found no photo, feedback or click of {some(users)}; check the spelling. Any later "
            "photos of theirs are kept out."
        )
    log.info(
        "Erase them from the dataset yourself. The shared weights keep what they learnt until the "
        "next training, which starts afresh."
    )
    return done


def _feedback_rows(record: Record) -> int:
    return sum(map(len, record.feedback.values()))


def choices_path(model: str) -> Path:
    """All versions of a registered name share their choices."""
    if not is_registered(model):
        return as_path(model) / "choices.parquet"
    return home(create=False) / "choices" / f"{as_file_name(name_of(model))}.parquet"


def note(folder: Path, kind: str, path: Path) -> None:
    """Note where a served model has its "logs" or "choices", so that `forget-user` finds them."""
    for file in _note_files(folder):
        with suppress(OSError):
            notes = _read_notes(file)
            paths = sorted({*notes.get(kind, []), str(path.resolve())})
            write_json(file, notes | {"format": _FORMAT, kind: paths})
            return
    log.warning(f"Cannot note {path} beside the model, so `forget-user` will not find it itself.")


def noted(model: Model, kind: str) -> list[Path]:
    """Return the "logs" or "choices" that a model was served with on this machine."""
    folders = [as_path(model)]
    if is_registered(model):
        from puelvis.site.registry.mirror import served_folders

        folders = served_folders(name_of(model))
    files = (file for folder in folders for file in _note_files(folder))
    return [Path(path) for file in files for path in _read_notes(file).get(kind, [])]


def _note_files(folder: Path) -> tuple[Path, Path]:
    """Notes lie beside the model, or in the user's cache where the model is read-only."""
    cache = as_path("~/.cache/puelvis/served")
    return folder / _NOTES, cache / f"{digest(str(folder.resolve()))}.json"


def _read_notes(file: Path) -> dict[str, list[str]]:
    check_format(notes := read_json(file) if file.exists() else {}, _FORMAT, file)
    return notes
