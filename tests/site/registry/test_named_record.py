"""A decision holds for a registered name: in every version, on every machine, until undone."""

import errno
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from mlflow import MlflowClient
from sites import site

import puelvis
from puelvis import Dataset, Explainer, InputError
from puelvis.api.edit import avoid, forget_user, pin, promote, remove_photo, topic, update
from puelvis.site.edits import decisions as edits
from puelvis.site.edits.sources import followed_model, load_model
from puelvis.site.model import storage
from puelvis.site.model.record import Record, keys_of
from puelvis.site.registry.mirror import Mirror
from puelvis.site.registry.record import EXPERIMENT
from puelvis.site.registry.versions import Registry
from puelvis.tracking.store import Store

LIVE, CANDIDATE = "models:/site@live", "models:/site@candidate"
TABLE, VECTORS = site(photos=180, users=40)
PEOPLE = TABLE["photo"][TABLE["kind"] == "person"].tolist()
REJECTED, GONE, OTHER, ODD = TABLE["photo"][TABLE["kind"] == "dish"][:4]
FIRST = TABLE.assign(status="approved")
SECOND = FIRST.assign(status=np.where(TABLE["photo"] == REJECTED, "rejected", "approved"))


def dataset(table):
    return Dataset.from_frame(table, VECTORS[: len(table)], folder="/photos")


def train(table, register, **options):
    data = dataset(table)
    return puelvis.train(data, model="centroid", all_data=True, register=register, **options)


@pytest.fixture(scope="module")
def _two_versions(tmp_path_factory, _empty_database):
    """A photo was rejected between them. The second was told nothing of the condition."""
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder := tmp_path_factory.mktemp("registry"))
        patch.delenv("MLFLOW_TRACKING_URI", raising=False)
        Path("mlruns").mkdir()
        shutil.copy(_empty_database, "mlruns")
        train(FIRST[:-1], "site@live", show_if="status=approved")
        train(SECOND[:-1], "site@candidate")
    return folder / "mlruns"


@pytest.fixture(autouse=True)
def _registry(_own_folder, _two_versions):
    shutil.copytree(_two_versions, "mlruns")


def elsewhere():
    """Leave only what MLflow holds, as another machine would find it."""
    for folder in ("served", "registered"):
        shutil.rmtree(Path("mlruns", folder), ignore_errors=True)


def hidden(model):
    catalogue = load_model(model).catalogue
    shown = catalogue["photo"][catalogue["allowed"] & ~catalogue["avoided"]]
    return set(TABLE["photo"][:-1]) - set(shown)


def served(mirror):
    assert mirror.follow(), mirror.problem
    return hidden(mirror.folder)


def test_every_kind_of_decision_holds_in_every_version_and_can_be_undone():
    named = TABLE["user"][TABLE["photo"].isin([*PEOPLE[:8], REJECTED, GONE, OTHER, ODD])]
    mirror, user = Mirror(LIVE), min({*TABLE["user"]} - {*named})
    assert served(mirror) == {REJECTED}
    remove_photo(CANDIDATE, GONE)
    forget_user("models:/site", user)
    avoid(CANDIDATE, PEOPLE[:8], name="people")
    avoid(LIVE, ODD, name="people")
    pin(LIVE, OTHER)
    topic(LIVE, PEOPLE[:8], name="faces")
    expected = {REJECTED, GONE, ODD, *PEOPLE[:8], *TABLE["photo"][:-1][TABLE["user"] == user]}
    for version in ("models:/site/2", "models:/site/1"):
        promote(version, "live")
        assert served(mirror) >= expected
        elsewhere()
        assert hidden(version) >= expected
        explainer = Explainer.load(version)
        item = explainer.index.find(OTHER).item
        assert (explainer.explain("", item)[0].photo, explainer.topics) == (OTHER, ["faces"])
    assert served(mirror) >= expected
    remove_photo(LIVE, GONE, undo=True)
    forget_user(LIVE, user, undo=True)
    avoid(CANDIDATE, name="people", undo=True)
    assert update(CANDIDATE, dataset(FIRST[:-1]))["hidden"] == 0
    assert served(mirror) == hidden(LIVE) == set()
    assert len(Registry().versions("site")) == 2


def test_a_training_obeys_the_name_until_it_restores():
    mirror = Mirror(LIVE)
    remove_photo(LIVE, GONE)
    assert GONE not in train(SECOND, "site@live").job.dataset.photo_ids
    assert served(mirror) == {REJECTED, GONE}
    train(SECOND, "site@live", restore=True)
    assert served(mirror) == hidden("models:/site/1") == {REJECTED}


def test_new_photos_make_a_new_version_and_move_the_alias():
    done = update(LIVE, dataset(SECOND))
    assert (done["added"], done["registered"]) == (1, "models:/site/3")
    assert Explainer.load(LIVE).index.find(TABLE["photo"].iloc[-1]).shown
    assert "registered" not in update(LIVE, dataset(SECOND))


def test_commands_leave_the_served_copy_alone_and_a_poll_without_news_writes_nothing(cli):
    served(mirror := Mirror(LIVE))
    generation = storage.load(mirror.folder).id
    served(Mirror(LIVE))
    promote(CANDIDATE, "live")
    assert cli("explain", LIVE, "--item", "i0").status == 0
    assert storage.load(mirror.folder).id == generation


@pytest.mark.parametrize("name", ["mon café", "50% d'été"])
def test_a_copied_version_obeys_the_record_that_it_came_from(cli, name):
    remove_photo(LIVE, GONE)
    (client := Store().client).copy_model_version("models:/site/1", name)
    mirror = Mirror(f"models:/{name}/1")
    assert served(mirror) == hidden(f"models:/{name}/latest") == {REJECTED, GONE}
    remove_photo(LIVE, OTHER)
    assert cli("remove-photo", f"models:/{name}", ODD).status == 0
    client.delete_registered_model("site")
    assert served(mirror) == {REJECTED, GONE, OTHER, ODD}


def test_a_record_that_was_deleted_in_the_ui_counts_and_a_lost_one_is_reported():
    remove_photo(LIVE, GONE)
    client = Store().client
    number = client.get_experiment_by_name(EXPERIMENT).experiment_id
    client.delete_experiment(number)
    elsewhere()
    remove_photo(LIVE, OTHER)
    assert served(mirror := Mirror(LIVE)) == {REJECTED, GONE, OTHER}
    client.rename_experiment(number, "something else")
    assert not mirror.follow() and "missing" in mirror.problem
    assert hidden(mirror.folder) == {REJECTED, GONE, OTHER}


@pytest.mark.parametrize("code", [errno.ENOSPC, errno.EROFS])
def test_a_disk_that_takes_nothing_makes_the_copy_stale_until_it_does(monkeypatch, code):
    def refuse(*arguments, **keywords):
        raise OSError(code, "The disk takes nothing")

    served(mirror := Mirror(LIVE))
    problems = []
    with monkeypatch.context() as disk:
        disk.setattr(storage, "_write", refuse)
        disk.setattr("puelvis.site.registry.mirror.locked", refuse)
        with followed_model(LIVE, problems.append) as folder:
            assert (folder, problems[0]) == (mirror.folder, None)
        Registry().decide("site", Record().decide("photo", keys_of([GONE])))
        assert not mirror.follow() and "takes nothing" in mirror.problem
        with followed_model(LIVE, problems.append):
            assert "takes nothing" in problems[-1]
    assert served(mirror) == {REJECTED, GONE}


def test_the_last_copy_is_served_and_edited_while_the_registry_is_down(monkeypatch):
    def down(*arguments):
        raise InputError("MLflow cannot be reached.")

    served(mirror := Mirror(LIVE))
    with monkeypatch.context() as outage:
        outage.setattr(Registry, "resolve", down)
        with followed_model(LIVE, (problems := []).append):
            assert problems[0] == "MLflow cannot be reached."
        remove_photo(mirror.folder, GONE)
        with pytest.raises(InputError, match="cannot be reached"), followed_model(CANDIDATE):
            pass
    promote(CANDIDATE, "live")
    assert served(mirror) == hidden(CANDIDATE) == {REJECTED, GONE}


def test_one_more_takedown_and_a_poll_move_only_what_changed(monkeypatch):
    Registry().decide("site", Record().decide("photo", np.arange(100_000)))
    served(mirror := Mirror(LIVE))
    hidden(LIVE)
    before = set(Path("mlruns").rglob("*"))
    large = [path for path in Path("mlruns").rglob("*.parquet") if path.stat().st_size > 50_000]
    remove_photo(LIVE, GONE)
    assert served(mirror) == {REJECTED, GONE}
    new = set(Path("mlruns").rglob("*")) - before
    assert max(path.stat().st_size for path in new) < 50_000
    assert len(large) == 4 and all(path.exists() for path in large)
    monkeypatch.setattr(Record, "from_bytes", None)
    assert mirror.follow()


def test_forgetting_erases_a_users_feedback_from_mlflow():
    marks = pd.DataFrame({"user": ["visitor-7", "other"], "value": [1, 2]})
    Registry().decide("site", Record().with_feedback("editors", marks))
    Registry().decide("site", Record().decide("photo", np.arange(10)))
    Registry().decide("site", Registry().record("site").with_forgotten(["visitor-7"]))
    assert Registry().record("site").feedback["editors"]["user"].tolist() == ["other"]
    for path in Path("mlruns/artifacts").glob("*/artifacts/????????????????*.parquet"):
        assert b"visitor-7" not in b"".join(pd.read_parquet(path)["data"])


def test_a_decision_that_mlflow_refuses_changes_nothing(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(MlflowClient, "set_tag", lambda *_: open("absent/file"))  # noqa: PTH123, SIM115
        with pytest.raises(InputError, match="write the record"):
            edits.remove_photos(LIVE, [GONE])
    assert hidden(LIVE) == {REJECTED}
