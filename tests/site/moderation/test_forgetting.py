"""A forgotten user leaves the weights, the feedback, the logs and the editors' choices."""

import shutil
import uuid
from pathlib import Path

import pandas as pd
import pytest
from sites import model_of, saved_site, site

from puelvis import Dataset, InputError
from puelvis.api.edit import forget_user, remove_photo
from puelvis.site.edits import decisions, forgetting
from puelvis.site.edits.trained import Moderation
from puelvis.site.feedback.review import Choices
from puelvis.site.model import storage
from puelvis.site.model.record import Record, keys_of

TABLE, VECTORS = site(photos=120, users=30)
THEIRS = TABLE["photo"][TABLE["user"] == "u3"].tolist()
OTHERS = TABLE["photo"][TABLE["user"] != "u3"].tolist()
VISITOR = uuid.UUID("6f9619ff-8b86-d011-b42d-00c04fc964ff")


@pytest.fixture
def model():
    return saved_site(table_and_vectors=(TABLE, VECTORS))


@pytest.fixture
def logs(monkeypatch):
    """The names of the logs that were erased from. Each holds one click of `visitor`."""
    reached = []

    def forget(folder, is_forgotten):
        reached.append(folder.name)
        if folder.name == "locked":
            raise InputError("Cannot erase locked/file.")
        return int(is_forgotten(pd.Series(["visitor", "other", None])).sum())

    monkeypatch.setattr(forgetting, "forget_in_log", forget)
    monkeypatch.setenv("HOME", str(Path("home").resolve()))
    for name in ("clicks", "elsewhere", "locked"):
        Path(name).mkdir()
    return reached


def train(source, out):
    """Return whether the training was to start afresh."""
    moderation = Moderation(Path(out), Path(source))
    dataset = moderation.admit(Dataset.from_frame(TABLE, VECTORS))
    moderation.save(moderation.apply(model_of(dataset), dataset))
    return moderation.starts_afresh


def test_only_the_first_training_after_forgetting_starts_afresh(model):
    remove_photo(model, THEIRS)
    assert not train(model, model)
    forget_user(model, "u3")
    assert [train(model, model), train(model, model)] == [True, False]


def test_feedback_that_was_erased_does_not_return_from_another_model(model, monkeypatch):
    monkeypatch.setattr("puelvis.site.moderation.apply.refit", lambda model, tables: model)
    other, marks = shutil.copytree(model, "other"), pd.DataFrame({"user": ["u3", "u4"]})
    decisions.decide(model, lambda before: before.record.with_feedback("editors", marks))
    forget_user(other, "u3")
    for _ in range(2):
        train(model, other)
        assert storage.read_record(Path(other)).feedback["editors"]["user"].tolist() == ["u4"]
        decisions.decide(other, lambda before: before.record.without_takedowns(users=["u3"]))


@pytest.mark.parametrize(
    "spellings",
    [
        [str(VISITOR), str(VISITOR).upper(), VISITOR.hex, f"0x{VISITOR.hex.upper()}"],
        ["7", "7.0", " 7"],
    ],
)
def test_a_user_is_forgotten_under_every_spelling(spellings):
    for given in spellings:
        record = Record().with_forgotten([given])
        assert record.forgets(spellings).all()
        assert not record.forgets(["07", "7.01", str(uuid.UUID(int=1))]).any()
        assert not record.without_takedowns(users=spellings[:1]).forgets(spellings).any()


def test_the_fingerprints_of_their_earlier_takedowns_go(model):
    remove_photo(model, [THEIRS[0], OTHERS[0]])
    forget_user(model, "u3")
    stored = pd.concat(pd.read_parquet(path) for path in model.glob("record*"))
    kept = stored[(stored["kind"] == "fingerprint") & (stored["data"] != b"")]
    assert kept["key"].tolist() == keys_of(OTHERS[:1]).tolist()


def test_choices_that_name_their_photos_go(model):
    tables = Choices(model / "choices.parquet"), Choices(Path("own.parquet"))
    forgetting.note(model, "choices", Path("own.parquet"))
    for choices in tables:
        for n, pair in enumerate([(THEIRS[0], OTHERS[0]), (OTHERS[0], THEIRS[1]), OTHERS[:2]]):
            choices.add(str(n), *pair, agreed=True)
    remove_photo(model, THEIRS[1])
    assert forget_user(model, "u3")["choices"] == 4
    assert [[row["id"] for row in choices.read()] for choices in tables] == [["2"], ["2"]]


def test_a_visitor_is_erased_from_the_noted_logs_and_the_given_one(cli, model, logs):
    forgetting.note(model, "logs", Path("clicks"))
    train(model, model)
    assert cli("forget-user", model, "visitor", "--log", "typo").refused("no folder")
    ran = cli("forget-user", model, "visitor", "--log", "elsewhere", "--json")
    assert (ran.json["impressions"], logs) == (2, ["clicks", "elsewhere"])
    assert "spelling" not in ran.err


def test_the_log_of_a_read_only_model_is_found(model, logs, monkeypatch):
    def write_json(path, value, write=forgetting.write_json):
        if path.parent == model:
            raise PermissionError
        write(path, value)

    monkeypatch.setattr(forgetting, "write_json", write_json)
    forgetting.note(model, "logs", Path("clicks"))
    assert forget_user(model, "visitor")["impressions"] == 1


def test_a_log_that_fails_is_named_and_spares_no_other(cli, model, logs):
    forgetting.note(model, "logs", Path("locked"))
    assert cli("forget-user", model, "visitor", "--log", "clicks").refused("locked/file")
    assert logs == ["locked", "clicks"]
