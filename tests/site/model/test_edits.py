"""Edits of a saved model destroy nothing else, and are not undone by a retraining."""

import json
import shutil
import tarfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from builders import write_dataset
from sites import all_shown, explainer_of, model_of, photos_of, saved_site, site

import puelvis
from puelvis import Dataset, Explainer, InputError
from puelvis.api.edit import forget_user
from puelvis.data.quality import Quality, quality_table, read_quality, write_quality
from puelvis.site.edits import decisions
from puelvis.site.edits.trained import Moderation
from puelvis.site.edits.update import update
from puelvis.site.model import folder, storage
from puelvis.site.moderation.apply import obey, why_hidden
from puelvis.site.picks.pipeline import precompute

TABLE, VECTORS = site()
USER = TABLE["user"].mode()[0]
THEIRS = set(TABLE["photo"][TABLE["user"] == USER])
STRANGERS = ["users-20241231.csv", "users-20241231.parquet", "catalogue-20241231.parquet"]
STRANGERS += ["encoded-2024123120241231.npy", ".tmpabcdef", ".0123abcd.partial.notes"]


def files(path):
    return {file.name: file.read_bytes() for file in Path(path).iterdir() if file.name != ".lock"}


def retrain(**options):
    dataset = Dataset.from_frame(TABLE, VECTORS)
    return puelvis.train(dataset, model="centroid", track=False, all_data=True, **options)


@pytest.fixture
def format_1():
    with tarfile.open(Path(__file__).parents[2] / "stored" / "formats-1-wide.tar.xz") as archive:
        archive.extractall(filter="data")
    return Path("models")


@pytest.mark.parametrize("manifest", [None, "{}", '{"generation": 3}', "not JSON"])
@pytest.mark.parametrize("name", STRANGERS[:2])
def test_a_folder_of_someone_elses_files_is_refused_untouched(manifest, name):
    Path("m").mkdir()
    Path("m", name).write_text("mine")
    if manifest:
        Path("m/manifest.json").write_text(manifest)
    before = files("m")
    with pytest.raises(InputError, match="no model"):
        retrain(out="m")
    with pytest.raises(InputError):
        decisions.forget_users(Path("m"), ["u1"])
    assert files("m") == before


def test_edits_leave_other_files_beside_a_model_alone():
    model = saved_site()
    for name in STRANGERS:
        (model / name).write_text("mine")
    decisions.remove_photos(model, ["p00000"])
    decisions.forget_users(model, [USER])
    retrain(out=model)
    assert list(files(model).values()).count(b"mine") == 6
    assert len(files(model)) == 6 + 8


@pytest.mark.parametrize("keyword", ["out", "from_"])
def test_takedowns_outlive_a_retraining_until_restored(keyword):
    model = saved_site(name="centroid")
    decisions.remove_photos(model, ["p00000"])
    decisions.forget_users(model, [USER])
    result = retrain(**{keyword: model})
    kept = set(TABLE["photo"]) - THEIRS - {"p00000"}
    assert set(result.job.dataset.photo_ids) == set(result.model.catalogue["photo"]) == kept
    restored = retrain(**{keyword: model}, restore=True).model
    assert (len(restored.catalogue), len(restored.record.in_force())) == (len(TABLE), 0)


def test_a_takedown_during_the_training_or_before_a_late_save_holds():
    model, moderation = saved_site(name="elvis"), Moderation(Path("m"))
    stale, dataset = (
        Explainer(storage.load(model)),
        moderation.admit(Dataset.from_frame(TABLE, VECTORS)),
    )
    trained = moderation.apply(model_of(dataset, "elvis"), dataset)
    decisions.forget_users(model, [USER])
    for save in (lambda: moderation.save(trained), lambda: stale.save(model)):
        save()
        assert not THEIRS & all_shown(model) and USER not in Explainer.load(model).index.users
    assert stale.explain(USER, "i0")[0].personalised


@pytest.mark.parametrize("step", ["before the switch", "after the switch"])
def test_the_rerun_of_a_killed_forget_user_erases_them(monkeypatch, step):
    model = saved_site()
    manifest = (model / "manifest.json").read_bytes()
    with monkeypatch.context() as patch:
        patch.setattr(folder, "sweep", lambda *_: None)
        decisions.forget_users(model, [USER])
    if step == "before the switch":
        (model / "manifest.json").write_bytes(manifest)
    assert len(files(model)) == 14
    decisions.forget_users(model, [USER])
    assert files(model).keys() == {"manifest.json", *folder.read_manifest(model)["files"].values()}
    assert USER not in set(pd.read_parquet(next(model.glob("catalogue*")))["author"])


def test_forgetting_erases_the_vectors_of_photos_taken_down_earlier(caplog):
    model = saved_site()
    before = storage.load(model)
    row = before.catalogue["row"][before.catalogue["photo"] == min(THEIRS)].item()
    traces = before.embeddings[row].tobytes(), before.encoded[row].tobytes()
    arrays = {name for name in files(model) if name.endswith(".npy")}
    decisions.remove_photos(model, sorted(THEIRS))
    assert arrays <= files(model).keys()  # A takedown does not write the large files.
    assert forget_user(model, USER)["removed"] == 0
    assert "check the spelling" in caplog.text
    assert not any(trace in data for trace in traces for data in files(model).values())
    later = Dataset.from_frame(TABLE[:1].assign(user=USER, photo="later"), VECTORS[:1])
    assert update(model, later)["added"] == 0


def test_a_takedown_gives_the_picks_of_a_full_precompute_and_may_be_repeated():
    model = saved_site()
    assert decisions.remove_photos(model, ["p00006", " p00012"])["removed"] == 2
    assert decisions.remove_photos(model, ["p00006"])["removed"] == 0
    edited = Explainer.load(model)
    whole = Explainer(precompute(edited.model))
    assert edited.explain(USER, "i0", 99) == whole.explain(USER, "i0", 99)
    assert {"p00006", "p00012"} == set(TABLE["photo"]) - all_shown(model)


def test_a_rollback_takes_the_newer_takedowns():
    older, newer = storage.load(saved_site("old", "elvis")), saved_site("new")
    decisions.forget_users(newer, [USER])
    rolled = obey(older, storage.read_record(newer))
    assert USER not in Explainer(rolled).index.users
    assert obey(rolled, storage.read_record(newer)) is rolled
    assert [each.scorer.weights["users.weight"].any(1).all() for each in (older, rolled)] == [
        True,
        False,
    ]


def test_update_takes_a_changed_vector_and_otherwise_changes_nothing():
    model, vectors = saved_site(), VECTORS.copy()
    before = files(model)
    assert update(model, Dataset.from_frame(TABLE, vectors))["changed"] == 0
    assert files(model) == before
    vectors[0] = vectors[6]
    done = update(model, Dataset.from_frame(TABLE, vectors))
    assert (done["changed"], done["added"], done["removed"]) == (1, 0, 0)
    assert len({"p00000", "p00006"} & all_shown(model)) == 1


def test_update_follows_a_moved_folder_but_not_a_table_without_its_pictures():
    first = write_dataset("first", TABLE, VECTORS)
    (first / "p00000").touch()
    storage.save(model_of(Dataset.load(first)), model := Path("m"))
    update(model, Dataset.load(first.rename("moved")))
    assert Explainer.load(model).index.folders == [str(Path("moved").resolve())]
    update(model, Dataset.load(write_dataset("export", TABLE, VECTORS)))
    assert Path(Explainer.load(model).index.find("p00000").folder).name == "moved"


def test_sync_drops_what_left_the_table_without_barring_it(cli):
    model, table = saved_site(), TABLE[10:].copy()
    table.loc[10, "item"] = "corrected"
    fewer = write_dataset("fewer", table, VECTORS[10:])
    assert cli("update", model, fewer).refused("p00010", "--sync")
    assert cli("update", model, fewer, "--sync", "--json").json["removed"] == 10
    assert photos_of(Explainer.load(model).explain("", "corrected")) == ["p00010"]
    assert update(model, Dataset.from_frame(TABLE[:10], VECTORS[:10]))["added"] == 10


def test_explain_never_writes_over_an_input(cli):
    data = write_dataset("d", TABLE, VECTORS)
    storage.save(model_of(Dataset.load(data)), model := Path("m"))
    TABLE[["user", "item"]][:2].to_csv("pairs.csv", index=False)
    Path("link.csv").hardlink_to("pairs.csv")
    for out in ("pairs.csv", "link.csv", data / "triads.csv", next(model.glob("users*"))):
        assert cli("explain", model, "--pairs", "pairs.csv", "--out", out).refused("overwrite")
    assert cli("explain", model, "--pairs", "pairs.csv", "--out", data / "picks.csv").status == 0


def test_the_explain_command_takes_the_options(cli):
    model = saved_site()
    flags = ["--personal", 0.9, "--liked", "p00001", "p00002", "--exclude", "p00000", "typo"]
    ran = cli("explain", model, "--item", "i0", *flags, "--json")
    options = {"personal": 0.9, "liked": ["p00001", "p00002"], "exclude": ["p00000"]}
    assert ran.json == [vars(pick) for pick in Explainer.load(model).explain("", "i0", **options)]
    assert "no photo 'typo'" in ran.err
    assert "nothing left" in cli("explain", model, "--item", "i0", "--among", "p00001").err


@pytest.mark.parametrize("name", ["elvis", "taste"])
def test_format_1_keeps_the_order_of_its_scores_through_edits(format_1, name):
    model, dataset = format_1 / name, Dataset.load("data/barcelona")
    older = shutil.copytree(model, "older")
    table = dataset.triads()
    gone = table["photo"][table["item"] == "1"].iloc[0]
    assert update(model, dataset)["changed"] == 0
    decisions.remove_photos(model, [gone])
    assert json.loads((model / "manifest.json").read_text())["format"] == 4
    explainer = Explainer.load(model)
    for user in ("3", "new"):
        others = table[(table["item"] == "1") & (table["user"] != user) & (table["photo"] != gone)]
        scores = pd.Series(explainer.score(user, dataset.features[others.index]), others["photo"])
        picks = explainer.explain(user, "1", 999)
        assert photos_of(picks) == scores.sort_values(ascending=False).index.tolist()
        assert [pick.score for pick in picks] == pytest.approx(np.sort(scores)[::-1], abs=1e-4)
    # As if the edit had been killed while it deleted the files of format 1.
    leftover = Path(shutil.copy(next(Path(older).glob("users-*")), model))
    decisions.remove_photos(model, [gone])
    assert not leftover.exists()


def test_a_generation_that_the_first_release_left_behind_is_swept(format_1):
    model = format_1 / "elvis"
    for file in list(model.glob("*-*")):
        shutil.copy(file, file.with_stem(file.stem[:-8] + "0123abcd"))
    decisions.forget_users(model, ["3"])
    assert not list(model.glob("*0123abcd*"))


def test_a_forgotten_user_cannot_take_the_last_photo():
    explainer_of(TABLE[:3].assign(user="only"), VECTORS[:3], "elvis").save("m")
    with pytest.raises(InputError, match="without any photo"):
        decisions.forget_users(Path("m"), ["only"])


def test_update_takes_in_new_items_and_users_of_the_same_encoder(cli):
    data = write_dataset("d", TABLE, VECTORS)
    (data / "features.json").write_text('{"encoder": "ours"}')
    storage.save(model_of(Dataset.load(data)), model := Path("m"))
    table = TABLE[:2].assign(user=["newcomer", "other"], item="new place", photo=["a", "b"])
    assert cli("update", model, write_dataset("narrow", table)).refused("12 numbers")
    folder = write_dataset("more", table, VECTORS[:2] + 0.01)
    (folder / "features.json").write_text('{"encoder": "resnet50"}')
    assert cli("update", model, folder).refused("resnet50", "ours")
    (folder / "features.json").write_text('{"encoder": "ours"}')
    assert cli("update", model, folder, "--json").json["photos"] == len(TABLE) + 2
    (pick,) = Explainer.load(model).explain("newcomer", "new place")
    assert (pick.photo, pick.personalised) == ("b", True)


def test_update_from_another_folder_searches_for_no_id_that_is_no_file(monkeypatch):
    storage.save(model_of(Dataset.load(write_dataset("first", TABLE, VECTORS))), Path("m"))
    monkeypatch.setattr("puelvis.site.edits.update.photo_file", None)
    update(Path("m"), Dataset.load(write_dataset("second", TABLE, VECTORS)))
    assert Explainer.load("m").index.folders == [str(Path("second").resolve())]


def test_sync_with_a_table_of_new_uploads_is_refused_unless_confirmed(cli):
    model, new = saved_site(), TABLE[:30].assign(photo="new" + TABLE["photo"])
    uploads = write_dataset("uploads", new, site(seed=1)[1][:30])
    before = files(model)
    assert cli("update", model, uploads, "--sync").refused("600 of 600", "--max-removed")
    assert files(model) == before
    assert (
        cli("update", model, uploads, "--sync", "--max-removed", 1, "--json").json["photos"] == 30
    )


def embedded(folder, count=60, skip=0):
    """A dataset whose photos have files, which `embed` has read."""
    table = TABLE[skip:count]
    write_dataset(folder, table, VECTORS[skip:count])
    rows = [Quality(photo, "", 0, checksum=n + 1) for n, photo in table["photo"].items()]
    write_quality(Path(folder), quality_table(rows))
    for photo in table["photo"]:
        Path(folder, photo).touch()
    return Dataset.load(folder)


def test_a_photo_whose_row_and_file_have_gone_is_no_pick_until_the_file_is_back():
    storage.save(model_of(embedded("d")), model := Path("m"))
    Path("d/p00000").unlink()
    assert update(model, embedded("d", skip=2))["hidden"] == 1
    assert set(TABLE["photo"][:60]) - all_shown(model) == {"p00000"}
    assert why_hidden(storage.load(model), "p00000") == ["It is hidden by the loss of its file."]
    Path("d/p00000").touch()
    assert update(model, embedded("d", skip=2))["hidden"] == 0
    shutil.rmtree("d")  # As if a disk were not mounted.
    assert update(model, embedded("new", 70, skip=60))["hidden"] == 0


def test_a_photo_that_embed_found_gone_is_no_pick_after_an_update_or_a_training():
    storage.save(model_of(embedded("d")), Path("updated"))
    quality = read_quality(Path("d"))
    quality.loc["p00003", "flaw"] = "gone"
    write_quality(Path("d"), quality)
    update("updated", Dataset.load("d"))
    storage.save(model_of(Dataset.load("d")), Path("trained"))
    for model in ("updated", "trained"):
        assert set(TABLE["photo"][:60]) - all_shown(model) == {"p00003"}


def test_captions_and_names_follow_the_table():
    def stored():
        return storage.load(model).catalogue.set_index("photo")[["caption", "item_name"]]

    data = write_dataset("d", TABLE[:60].assign(caption="Soup"), VECTORS[:60])
    (data / "items.csv").write_text("item,name\ni0,Casa Pepe\n")
    storage.save(model_of(Dataset.load(data)), model := Path("m"))
    assert stored().loc[["p00000", "p00001"]].to_numpy().tolist() == [
        ["Soup", "Casa Pepe"],
        ["Soup", ""],
    ]
    more = write_dataset("more", TABLE[59:61].assign(caption="Fish"), VECTORS[59:61])
    update(model, Dataset.load(more))
    assert stored().loc["p00060"].tolist() == ["Fish", "Casa Pepe"]
    assert stored()["caption"]["p00059"] == "Fish"
    (more / "items.csv").write_text("item,name\ni0,Bar Ana\n")
    update(model, Dataset.load(more))
    assert set(stored()["item_name"]) == {"Bar Ana", ""}
