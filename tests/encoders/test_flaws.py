"""Flaws and perceptual hashes, on real photos and on junk made from them."""

from pathlib import Path

import junk
import numpy as np
import pytest
from photo_host import picture
from PIL import Image

from puelvis import InputError
from puelvis.data import quality
from puelvis.data.quality import Quality, quality_table, read_quality, write_quality
from puelvis.encoders.pixels import inspect
from puelvis.io.images import open_image
from puelvis.site.picks.filters import SAME_BITS


@pytest.fixture(scope="module")
def photos(real_data):
    return [open_image(path) for path in sorted((real_data / "snacks/photos").iterdir())[-200:]]


def test_few_ordinary_photos_are_flagged(photos):
    assert sum(bool(inspect(photo).flaw) for photo in photos) <= 4


def test_food_on_white_and_a_shallow_focus_are_ordinary(photos):
    flaws = []
    for photo in photos[:20]:
        part = photo.crop((70, 70, 190, 190))
        for ground in (Image.new("RGB", photo.size, "white"), junk.blurred(photo, 6)):
            ground.paste(part, (70, 70))
            flaws.append(inspect(ground).flaw)
    assert sum(map(bool, flaws)) <= 2


@pytest.mark.parametrize(
    ("flaw", "spoil"),
    [
        ("blurred", lambda photo, rng: junk.blurred(photo, rng.uniform(2, 6))),
        ("blurred", lambda photo, rng: junk.shaken(photo, rng.integers(11, 21), rng)),
        ("blurred", lambda photo, rng: junk.scaled(junk.scaled(photo, 48), 800)),
        ("dark", lambda photo, rng: junk.darkened(photo, rng.uniform(0.08, 0.25))),
        ("washed out", lambda photo, rng: junk.washed_out(photo, 0.2)),
        ("tiny", lambda photo, rng: junk.scaled(photo, rng.integers(8, 90))),
    ],
)
def test_spoilt_photos_are_named_for_their_flaw(photos, flaw, spoil):
    rng = np.random.default_rng(1)
    found = [inspect(junk.resaved(spoil(photo, rng))).flaw for photo in photos[:20]]
    assert found.count(flaw) >= 18


@pytest.mark.parametrize(("flaw", "draw"), [("flat", junk.card), ("screenshot", junk.screenshot)])
def test_drawn_pictures_are_flagged(flaw, draw):
    rng = np.random.default_rng(1)
    found = [inspect(junk.resaved(draw(rng))).flaw for _ in range(20)]
    assert all(found)
    assert found.count(flaw) >= 16


def test_any_shape_can_be_inspected():
    sizes = [(1, 1), (5000, 2), (3, 3000), (4000, 130), (121, 121), (65, 1023)]
    assert [inspect(picture(0, size)).flaw == "tiny" for size in sizes] == [1, 1, 1, 1, 0, 0]


def test_the_hash_outlives_saving_and_resizing_and_tells_shots_apart(photos):
    copies = [junk.resaved(junk.scaled(photo, 150), 50) for photo in photos[:50]]
    hashes = [np.array([inspect(p).hash for p in ps], np.uint64) for ps in (photos[:50], copies)]
    same = np.bitwise_count(hashes[0][:, None] ^ hashes[1]) <= SAME_BITS
    assert np.array_equal(same, np.eye(50))


def test_the_turned_hash_outlives_turning_and_mirroring_too(photos):
    turned = [photo.transpose(n % 7) for n, photo in enumerate(photos[:70])]
    copies = [junk.resaved(junk.scaled(photo, 150), 50) for photo in turned]
    hashes = [np.array([inspect(p).turned for p in ps], np.uint64) for ps in (photos[:70], copies)]
    same = np.bitwise_count(hashes[0][:, None] ^ hashes[1]) <= SAME_BITS
    assert np.array_equal(same, np.eye(70))


def test_quality_is_stored_exactly_and_a_newer_or_damaged_file_is_refused(monkeypatch):
    table = quality_table([Quality("=a", "", 2**64 - 1), Quality("007", "dark", 3)])
    write_quality(Path(), table)
    assert read_quality(Path())["hash"].to_dict() == {"=a": 2**64 - 1, "007": 3}
    monkeypatch.setattr(quality, "FORMAT", 0)
    with pytest.raises(InputError, match="newer"):
        read_quality(Path())
    Path(quality.FILE).write_text("damaged")
    with pytest.raises(InputError, match="puelvis embed"):
        read_quality(Path())
