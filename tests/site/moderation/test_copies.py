"""A photo that was taken down stays out when it returns altered, and its lookalikes stay in."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from sites import all_shown, saved_site, site, with_photos

import puelvis
from puelvis import Dataset
from puelvis.data.quality import Quality, quality_table
from puelvis.site.model import storage
from puelvis.site.moderation.apply import obey

TABLE, VECTORS = site(photos=300, users=60)
GONE = TABLE.index[TABLE["kind"] == "dish"][0]
NOISE = np.random.default_rng(0).normal(size=VECTORS.shape[1])


@pytest.fixture
def model():
    model = saved_site(name="centroid", table_and_vectors=(TABLE, VECTORS))
    puelvis.remove_photo(model, TABLE["photo"][GONE])
    return model


def uploads():
    """An altered copy, and 300 new photos of the same dishes."""
    table, vectors = site(photos=300, users=60, seed=1)
    table, vectors = table.assign(photo="new" + table["photo"]), vectors
    return with_photos(table, vectors, [("other", "i3", "copy")], [VECTORS[GONE] + 0.2 * NOISE])


def test_an_update_leaves_the_copy_out_and_says_so(cli, model, caplog):
    data = Dataset.from_frame(*uploads())
    assert puelvis.update(model, data)["added"] == 300
    assert "copies of ones taken down ('copy')" in caplog.text
    assert puelvis.update(model, data)["added"] == 0


@pytest.mark.parametrize("undone", ["copy", TABLE["photo"][GONE]])
def test_undoing_the_copy_or_its_original_lets_it_in(model, undone):
    puelvis.update(model, data := Dataset.from_frame(*uploads()))
    puelvis.remove_photo(model, undone, undo=True)
    assert puelvis.update(model, data)["added"] == 1


def test_a_training_on_other_photos_and_an_older_version_leave_it_out(model):
    older = storage.load(saved_site("older", table_and_vectors=uploads()))
    assert len(obey(older, storage.read_record(model)).catalogue) == 300
    data = Dataset.from_frame(*uploads())
    puelvis.train(data, model="centroid", track=False, all_data=True, out=model)
    assert set(data.photo_ids) - all_shown(model) == {"copy"}


def test_under_another_encoder_its_pixels_tell():
    def measured(table, vectors, photo, turned):
        attributes = quality_table([Quality(photo, "", 1, turned=turned)])
        return replace(Dataset.from_frame(table, vectors), read_attributes=lambda: attributes)

    options = {"model": "centroid", "track": False, "all_data": True, "out": Path("m")}
    puelvis.train(measured(TABLE, VECTORS, "p00000", 0xF0F0F0F0F0), **options)
    puelvis.remove_photo("m", "p00000")
    table, vectors = uploads()
    puelvis.train(measured(table, vectors[:, :40], "copy", 0xF0F0F0F0F3), **options)
    assert set(table["photo"]) - all_shown("m") == {"copy"}


def test_a_copy_that_is_there_already_goes_with_its_original_unless_it_is_anothers(caplog):
    own = (*TABLE.loc[GONE, ["user", "item"]], "own")
    copies = VECTORS[GONE] + 0.1 * np.array([NOISE, -NOISE])
    both = with_photos(TABLE, VECTORS, [own, ("other", "i3", "theirs")], copies)
    model = saved_site(table_and_vectors=both)
    assert puelvis.remove_photo(model, TABLE["photo"][GONE])["removed"] == 2
    assert "still shown as 'theirs'" in caplog.text
