"""A save writes what changed, reads back whole, and survives readers, damage and a full disk."""

import json
import os
import shutil
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from builders import write_dataset
from hypothesis import given
from hypothesis import strategies as st
from sites import model_of, photos_of, saved_site, site

from puelvis import Dataset, Explainer, InputError
from puelvis.api.edit import avoid, forget_user, pin, remove_photo, topic, update
from puelvis.io.files import write_text
from puelvis.site.edits.sources import Follower
from puelvis.site.model import storage
from puelvis.site.model.catalogue import changes_since, with_changes
from puelvis.training import resources

TABLE, VECTORS = site(photos=900, items=60)


def first(count):
    return Dataset.from_frame(TABLE[:count], VECTORS[:count])


@pytest.fixture
def model():
    return saved_site(name="elvis", table_and_vectors=(TABLE[:880], VECTORS[:880]))


def sizes(folder):
    return {path.name: path.stat().st_size for path in folder.iterdir()}


def picks(model):
    return Explainer(model).explain_many(TABLE[["user", "item"]][-60:].assign(user="u3"), 99)


@given(st.integers(0, 999), st.integers(0, 4), st.integers(0, 4))
def test_a_catalogue_is_its_stored_rows_and_its_changes(seed, added, changed):
    rng = np.random.default_rng(seed)
    whole = pd.DataFrame({"key": rng.permutation(100), "value": rng.choice([1, np.nan], 100)})
    stored = whole.drop(rng.choice(100, added, replace=False)).reset_index(drop=True)
    whole.loc[rng.choice(100, changed), "value"] = 7
    changes = changes_since(stored, whole)
    assert len(changes) <= added + changed
    pd.testing.assert_frame_equal(with_changes(stored, changes), whole)
    assert changes_since(whole, whole[1:]) is None


@pytest.mark.parametrize("is_halved", [False, True])
def test_an_update_adds_to_the_files_and_a_reload_reuses_the_rest(monkeypatch, is_halved):
    monkeypatch.setattr(resources, "HALVED_FROM", 0 if is_halved else 10**9)
    folder = saved_site(name="elvis", table_and_vectors=(TABLE[:880], VECTORS[:880]))
    served, before = storage.load(folder), sizes(folder)
    answers = picks(served)
    for count in (881, 883):
        assert update(folder, first(count))["photos"] == count
    new = {name.split("-")[0] for name in sizes(folder).keys() - before.keys()}
    assert new == {"changes"}
    pd.testing.assert_frame_equal(picks(served), answers)

    reloaded = storage.load(folder, earlier=served)
    assert reloaded.scorer is served.scorer
    assert set(TABLE["photo"][880:883]) <= set(picks(reloaded)["photo"])
    storage.save(storage.load(folder), Path("rewritten"))
    pd.testing.assert_frame_equal(picks(reloaded), picks(storage.load(Path("rewritten"))))
    assert reloaded.encoded.dtype == (np.float16 if is_halved else np.float32)


@pytest.mark.parametrize("name", ["elvis", "brie"])
def test_half_precision_halves_the_files_and_keeps_the_picks(monkeypatch, name):
    whole = saved_site("whole", name, (TABLE, VECTORS))
    monkeypatch.setattr(resources, "HALVED_FROM", 0)
    half = saved_site("half", name, (TABLE, VECTORS))
    large = [sum(path.stat().st_size for path in f.glob("*.npy")) for f in (half, whole)]
    assert large[0] / large[1] == pytest.approx(0.5, abs=0.01)
    people = TABLE["photo"][TABLE["kind"] == "person"][:10]
    assert len({avoid(folder, people, name="people")["hidden"] for folder in (half, whole)}) == 1
    ours, theirs = (picks(storage.load(folder)) for folder in (half, whole))
    assert (ours["photo"] == theirs["photo"]).mean() > 0.95
    one, other = (Explainer.load(f).explain("u3", "i1", 1, liked=["p00002"]) for f in (half, whole))
    assert one[0].score == pytest.approx(other[0].score, abs=0.02)
    assert storage.load(saved_site("taste")).encoded.dtype == np.float32


def test_an_update_leaves_a_hard_linked_copy_alone(model):
    copy = Path(shutil.copytree(model, "copy", copy_function=os.link))
    update(model, first(881))
    update(copy, Dataset.from_frame(TABLE[-1:], VECTORS[-1:]))
    assert len(storage.load(model).encoded) == len(storage.load(copy).encoded) == 881


def test_an_update_that_failed_halfway_can_be_followed_by_another(model, monkeypatch):
    def full_disk(*arguments, **options):
        raise OSError("No space left on device")

    before = sizes(model).keys()
    with monkeypatch.context() as patch:
        patch.setattr(pd.DataFrame, "to_parquet", full_disk)
        for change in (lambda: update(model, first(885)), lambda: remove_photo(model, "p00000")):
            with pytest.raises(OSError, match="No space"):
                change()
    assert (len(storage.load(model).catalogue), sizes(model).keys()) == (880, before)
    update(model, Dataset.from_frame(TABLE[-1:], VECTORS[-1:]))
    after = storage.load(model)
    np.testing.assert_allclose(after.embeddings[880:], after.projection.of(VECTORS[-1:]), atol=1e-5)


@pytest.mark.parametrize(
    "part", ["weights", "encoded", "looks", "catalogue", "changes", "record", "users", "manifest"]
)
def test_a_damaged_or_incomplete_model_is_refused(model, part):
    update(model, first(881))
    pin(model, "p00000")
    (path,) = model.glob(f"{part}*")
    data = path.read_bytes()
    for place in (200, len(data) - 9):
        edited = data.replace(b'"dim": 8', b'"dim": 9')
        path.write_bytes(
            edited if part == "manifest" else data[:place] + b"xxx" + data[place + 3 :]
        )
        with pytest.raises(InputError, match="damaged"):
            Explainer.load(model)
    path.unlink()
    with pytest.raises(InputError, match=r"incomplete|no saved model"):
        Explainer.load(model)


def test_readers_and_writers_may_overlap(model):
    writers = [threading.Thread(target=remove_photo, args=(model, p)) for p in TABLE["photo"][:4]]
    for writer in writers:
        writer.start()
    while any(writer.is_alive() for writer in writers):
        assert len(storage.load(model).catalogue) >= 876
    assert len(storage.load(model).catalogue) == 876


@pytest.mark.parametrize("name", ["elvis", "brie", "taste"])
def test_a_forgotten_user_leaves_no_trace(name):
    table = TABLE.replace({"user": {"u3": "someone"}})
    storage.save(before := model_of(Dataset.from_frame(table, VECTORS), name), model := Path("m"))
    assert forget_user(model, "someone")["removed"] == (table["user"] == "someone").sum() > 0
    after = storage.load(model)
    assert not any("someone" in pd.read_parquet(path).to_csv() for path in model.glob("*.parquet"))
    assert "someone" not in json.dumps(storage.read_manifest(model))
    assert len(after.encoded) == len(after.catalogue)
    if name != "taste":
        theirs = (before.users == "someone").to_numpy()
        then, now = (each.scorer.weights["users.weight"] for each in (before, after))
        assert not now[theirs].any() and (now[~theirs] == then[~theirs]).all()
    explainer = Explainer(after)
    assert photos_of(explainer.explain("someone", "i0")) == photos_of(explainer.explain("", "i0"))


def test_every_manifest_has_a_time_of_its_own_for_rsync(model):
    seconds = set()
    for photo in TABLE["photo"][:3]:
        pin(model, photo)
        seconds.add(int((model / "manifest.json").stat().st_mtime))
    assert len(seconds) == 3


@pytest.mark.skipif(
    not hasattr(os, "geteuid") or os.geteuid(), reason="Only root can give files away"
)
def test_an_edit_by_root_keeps_the_owner(model):
    for path in (model, *model.iterdir()):
        os.chown(path, 1234, 1234)
    forget_user(model, "u3")
    write_text(model / "note", "")
    assert {path.stat().st_uid for path in model.iterdir()} == {1234}


def test_a_follower_sees_an_edit_at_once_and_reads_nothing_while_idle(model, monkeypatch):
    follower = Follower(model, lambda saved: set(saved.catalogue["photo"]))
    remove_photo(model, "p00000")
    assert follower.refresh() and "p00000" not in follower.current
    monkeypatch.setattr("puelvis.site.edits.sources.read_manifest", None)
    assert follower.refresh()


@pytest.mark.parametrize("shared", [None, Path()])
def test_a_follower_outlives_a_copy_over_its_folder(model, shared):
    other = shutil.copytree(model, "other")
    remove_photo(other, "p00000")
    follower = Follower(model, lambda saved: saved, shared=shared)
    answers = picks(follower.current)
    for path in model.glob("*.npy"):
        path.write_bytes(b"")  # The first thing that cp does.
    pd.testing.assert_frame_equal(picks(follower.current), answers)
    shutil.copytree(other, model, dirs_exist_ok=True)
    assert follower.refresh() and len(follower.current.catalogue) == 879


def test_a_folder_that_was_copied_without_its_manifest_is_reported(model):
    follower = Follower(model, lambda saved: saved)
    next(model.glob("catalogue*")).unlink()
    assert not follower.refresh() and "incomplete" in follower.problem
    assert len(follower.current.catalogue) == 880


def test_topics_stay_out_of_the_manifest_and_are_not_written_again(model):
    for name in ("b", "a c"):
        topic(model, TABLE["photo"][:5], name=name)
    (written,) = model.glob("topics*")
    pin(model, "p00000")
    saved = storage.load(model)
    assert written.exists() and list(saved.topics) == ["b", "a c"]
    assert tuple(saved.topics["b"][0][0]) == saved.record.topics["b"].direction


EDITS = """
import sys, puelvis
puelvis.pin("m", "p00001")
puelvis.remove_photo("m", "p00002")
puelvis.topic("m", ["p00003", "p00004"], name="some")
puelvis.avoid("m", ["p00005"], name="some")
puelvis.forget_user("m", "u3")
assert puelvis.update("m", "d", show_if="kind!=stray")["added"]
print(*sys.modules)
"""


@pytest.mark.parametrize("name", ["elvis", "taste"])
def test_editing_a_folder_imports_no_training_library(name):
    saved_site(name=name, table_and_vectors=(TABLE[:200], VECTORS[:200]))
    write_dataset("d", TABLE[:220], VECTORS[:220])
    imported = set(subprocess.check_output([sys.executable, "-c", EDITS], text=True).split())
    assert not imported & {"torch", "pytorch_lightning", "mlflow", "optuna"}
