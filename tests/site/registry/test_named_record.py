"""A decision holds for a registered name: in every version, on every machine, until undone."""

import errno
import io
import shutil
import time
from pathlib import Path

import mlflow
import numpy as np
import pandas as pd
import pytest
from mlflow import MlflowClient
from mlflow.store.artifact.local_artifact_repo import LocalArtifactRepository
from servers import until
from sites import site

import puelvis
from puelvis import Dataset, Explainer, InputError
from puelvis.api.edit import avoid, forget_user, pin, promote, remove_photo, topic, update
from puelvis.site.edits import decisions
from puelvis.site.edits.sources import Follower, load_model
from puelvis.site.model import storage
from puelvis.site.model.record import Record, keys_of
from puelvis.site.registry import mirror as mirror_module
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
    theirs = set(TABLE["photo"][:-1][TABLE["user"] == user])
    others = Dataset.from_frame(FIRST[:-1], VECTORS[:-1], folder="/photos")
    assert update(CANDIDATE, others.subset(~others.photo_ids.isin(theirs)))["hidden"] == 0
    assert served(mirror) == hidden(LIVE) == theirs  # They were erased from the versions.
    assert len(Registry().versions("site")) == 2
    update(LIVE, others)
    assert served(mirror) == set()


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


@pytest.mark.parametrize("is_noted", [True, False])
def test_a_record_that_was_renamed_or_deleted_in_the_ui_counts(is_noted):
    remove_photo(LIVE, GONE)
    client = Store().client
    if not is_noted:  # As an earlier release left it.
        client.delete_registered_model_tag("site", "puelvis.record_experiments")
    number = client.get_experiment_by_name(EXPERIMENT).experiment_id
    client.rename_experiment(number, "something else")
    client.delete_experiment(number)
    elsewhere()
    remove_photo(LIVE, OTHER)
    elsewhere()
    assert hidden(LIVE) == {REJECTED, GONE, OTHER}


def test_while_the_record_is_missing_nothing_is_written_and_no_new_copy_is_served():
    remove_photo(LIVE, GONE)
    served(mirror := Mirror(LIVE))
    client = Store().client
    (run,) = client.search_runs([client.get_experiment_by_name(EXPERIMENT).experiment_id])
    client.delete_tag(run.info.run_id, "puelvis.record_of")
    assert not mirror.follow() and "missing" in mirror.problem
    assert hidden(mirror.folder) == {REJECTED, GONE}
    for step in (
        lambda: remove_photo(LIVE, OTHER),
        Mirror(CANDIDATE).sync,
        lambda: train(FIRST, "site"),
    ):
        with pytest.raises(InputError, match="missing"):
            step()


@pytest.mark.parametrize("code", [errno.ENOSPC, errno.EROFS])
def test_a_disk_that_takes_nothing_makes_the_copy_stale_until_it_does(monkeypatch, code):
    def refuse(*arguments, **keywords):
        raise OSError(code, "The disk takes nothing")

    served(mirror := Mirror(LIVE))
    with monkeypatch.context() as disk:
        disk.setattr(storage, "_write", refuse)
        disk.setattr("puelvis.site.registry.mirror.locked", refuse)
        follower = Follower(LIVE, id, served=True)
        assert (follower.folder, follower.problem) == (mirror.folder, None)
        Registry().decide("site", Record().decide("photo", keys_of([GONE])))
        assert not mirror.follow() and "takes nothing" in mirror.problem
        assert "takes nothing" in Follower(LIVE, id, served=True).problem
    assert served(mirror) == {REJECTED, GONE}


def test_the_last_copy_is_served_and_edited_while_the_registry_is_down(monkeypatch):
    def down(*arguments):
        raise InputError("MLflow cannot be reached.")

    served(mirror := Mirror(LIVE))
    with monkeypatch.context() as outage:
        outage.setattr(Registry, "resolve", down)
        assert Follower(LIVE, id, served=True).problem == "MLflow cannot be reached."
        remove_photo(mirror.folder, GONE)
        with pytest.raises(InputError, match="cannot be reached"):
            Follower(CANDIDATE, id, served=True)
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
    monkeypatch.setattr(Record, "read", None)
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
            decisions.remove_photos(LIVE, [GONE])
    assert hidden(LIVE) == {REJECTED}


def test_a_takedown_during_an_outage_outranks_an_undo_by_a_fast_clock(monkeypatch):
    served(mirror := Mirror(LIVE))
    with monkeypatch.context() as fast:
        fast.setattr("time.time_ns", lambda now=time.time_ns: now() + 7200 * 10**9)
        Registry().decide("site", down := Record().decide("photo", keys_of([GONE])))
        Registry().decide("site", down.undo("photo", keys_of([GONE])))
    remove_photo(mirror.folder, GONE)
    assert served(mirror) == served(Mirror(LIVE)) == {REJECTED, GONE}
    remove_photo(LIVE, GONE, undo=True)
    assert served(mirror) == {REJECTED}


def test_a_follower_and_a_logged_model_obey_a_later_takedown(monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", Store().uri)
    follower = Follower(LIVE, lambda model: set(model.catalogue["photo"]))
    logged = mlflow.pyfunc.load_model(LIVE)
    pair = TABLE[TABLE["photo"] == GONE][["user", "item"]].assign(user="visitor")
    assert GONE in follower.current & set(logged.predict(pair, {"k": 99})["photo"])
    remove_photo(LIVE, GONE)
    until(lambda: follower.refresh() and GONE not in follower.current)
    until(lambda: GONE not in set(logged.predict(pair, {"k": 99})["photo"]))


def meanwhile(monkeypatch, step):
    """Take a step once, while an update is about to be registered."""
    upload, steps = mirror_module.upload_model, [step]

    def upload_late(*arguments, saved):
        if steps:
            steps.pop()()
        return upload(*arguments, saved)

    monkeypatch.setattr(mirror_module, "upload_model", upload_late)


def with_upload(name):
    vectors = np.random.default_rng([*name.encode()]).normal(size=(1, VECTORS.shape[1]))
    return Dataset.from_frame(FIRST[:1].assign(photo=name), vectors, folder="/photos")


def test_an_update_starts_again_after_a_rollback(monkeypatch):
    promote(CANDIDATE, "live")
    meanwhile(monkeypatch, lambda: promote("models:/site/1", "live"))
    update(LIVE, with_upload("new"))
    live = load_model(LIVE)
    assert live.trained_at == load_model("models:/site/1").trained_at
    assert "new" in set(live.catalogue["photo"]) and len(Registry().versions("site")) == 3


@pytest.mark.parametrize("address", [LIVE, "models:/site/latest"])
def test_neither_of_two_updates_at_once_is_lost(monkeypatch, address):
    meanwhile(monkeypatch, lambda: update(address, with_upload("quick")))
    update(address, with_upload("slow"))
    assert {"quick", "slow"} <= set(load_model(address).catalogue["photo"])


def test_a_training_leaves_an_alias_that_was_moved_meanwhile():
    (registry := Registry()).check("site@live")
    promote(CANDIDATE, "live")
    with pytest.raises(InputError, match="promote models:/site/3"):
        registry.register(registry.resolve("models:/site/1").run_id, "site@live")
    assert registry.resolve(LIVE).number == 2


def test_old_updates_are_pruned_unless_they_have_an_alias(monkeypatch):
    monkeypatch.setattr("puelvis.site.registry.versions._KEPT_UPDATES", 1)
    promote(update(LIVE, with_upload("a"))["registered"], "kept")
    for name in "bc":
        update(LIVE, with_upload(name))
    assert [version.number for version in Registry().versions("site")] == [1, 2, 3, 5]
    assert len(list(Path("mlruns/artifacts").rglob("MLmodel"))) == 4


def holders_of(user):
    """Return the tables under mlruns/ that name a user among photos or feedback."""
    names = ("catalogue*", "changes*", "users*", "record*", "?" * 32)
    paths = [path for name in names for path in Path("mlruns").rglob(f"{name}.parquet")]
    tables = {path: pd.read_parquet(path) for path in paths if path.stat().st_size}
    for path, table in tables.items():
        inner = table["data"][table["kind"] == "feedback"] if "kind" in table else ()
        tables[path] = pd.concat([table, *(pd.read_parquet(io.BytesIO(data)) for data in inner)])
    return [path for path, table in tables.items() if (table.astype(object) == user).any(axis=None)]


@pytest.mark.parametrize("can_delete", [True, False])
def test_a_forgotten_user_leaves_every_version_and_copy(monkeypatch, can_delete):
    monkeypatch.setattr("puelvis.site.moderation.apply.refit", lambda model, tables: model)
    user, marks = FIRST["user"][0], FIRST[["user"]].assign(value=1)
    Registry().decide("site", Record().with_feedback("editors", marks))
    served(Mirror(LIVE))
    before = load_model(LIVE)
    vector = before.embeddings[before.catalogue["row"][before.catalogue["author"] == user].iloc[0]]
    assert len(holders_of(user)) > 4
    with monkeypatch.context() as store:
        if not can_delete:
            store.setattr(LocalArtifactRepository, "delete_artifacts", None)
        assert forget_user("models:/site", user)["versions"] == 2
    assert not holders_of(user)
    assert not any(vector.tobytes() in path.read_bytes() for path in Path("mlruns").rglob("*.npy"))
    assert hidden("models:/site/1") == {REJECTED, *FIRST["photo"][:-1][FIRST["user"] == user]}
    pin(LIVE, OTHER)
    segments = Path("mlruns/artifacts").glob(f"*/artifacts/{'?' * 32}.parquet")
    assert all(path.stat().st_size for path in segments)  # The emptied ones were swept.


def test_forgetting_names_the_versions_that_it_could_not_rewrite(cli, monkeypatch):
    monkeypatch.setattr("puelvis.site.registry.versions.write_code", lambda *_: Path("no").stat())
    assert cli("forget-user", LIVE, "u3").refused("models:/site/1", "models:/site/2", "again")
