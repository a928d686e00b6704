"""What is measured on a photo's pixels, and what the heads make of its vector."""

from pathlib import Path

import junk
import numpy as np
import pandas as pd
import pytest
from builders import triads
from hypothesis import given
from hypothesis import strategies as st
from photo_host import picture
from PIL import Image, ImageEnhance

import puelvis
from puelvis import Dataset
from puelvis.data.quality import Quality, quality_table, write_quality
from puelvis.encoders.attributes import photo_attributes
from puelvis.encoders.names import ACCURATE, FAST, PLAIN_RESNET, SIGLIP, SIGLIP2, STAGES
from puelvis.encoders.pixels import composition
from puelvis.io.images import open_image


def test_colourfulness_detail_and_contrast_by_hand():
    halves = Image.new("RGB", (64, 64))
    halves.paste((240, 0, 0), (0, 0, 32, 64))
    # Red less green is 120 +- 120, yellow less blue 60 +- 60, and the brightness 40 +- 40.
    expected = 1.3 * np.hypot(120, 60), 80 / 63 / 2, 40
    assert composition(halves)[:3] == pytest.approx(expected)
    assert composition(Image.new("RGB", (1, 1), "grey")) == pytest.approx((0, 0, 0, 0.5, 0.5))


@given(
    st.integers(0, 330), st.integers(0, 230), st.tuples(*[st.integers(0, 255)] * 3), st.booleans()
)
def test_a_subject_is_found_anywhere_on_any_ground(left, top, ground, is_grey):
    canvas, subject = Image.new("RGB", (400, 300), ground), picture(left, (70, 70))
    canvas.paste(subject.convert("L") if is_grey else subject, (left, top))
    *_, x, y = composition(canvas)
    assert left <= x * 400 <= left + 70
    assert top <= y * 300 <= top + 70


def frame_of(encoder, width, photos=3):
    vectors = np.random.default_rng(0).random((photos, width))
    return Dataset.from_frame(triads(range(photos), [0] * photos), vectors, encoder=encoder)


@pytest.mark.parametrize("encoder", [FAST, ACCURATE, SIGLIP, SIGLIP2, PLAIN_RESNET])
def test_vectors_alone_give_appeal_and_person_under_our_encoders(encoder):
    attributes = photo_attributes(frame_of(encoder, sum(STAGES.get(encoder, [512]))))
    assert attributes[["appeal", "person"]].notna().all(axis=None)
    assert attributes["text"].notna().all() == (encoder == SIGLIP2)
    assert attributes[["colour", "subject_x"]].isna().all(axis=None)
    assert not attributes[["flaw", "pixels", "turned", "checksum", "width"]].any(axis=None)


@pytest.mark.parametrize("encoder", [None, "synthetic", "clip", FAST])
def test_other_vectors_give_neither(encoder):
    assert photo_attributes(frame_of(encoder, 12))[["appeal", "person"]].isna().all(axis=None)


def test_pixels_alone_give_appeal_and_rows_follow_the_dataset():
    triads([0, 1, 2], [0, 0, 0]).to_csv("triads.csv", index=False)
    np.save("features.npy", np.eye(3))
    vivid = Quality("p00002", "", 2**64 - 1, width=4, colourfulness=90, detail=12, contrast=70)
    drab = Quality("p00000", "dark", 1, width=3, colourfulness=9, detail=2, contrast=15)
    write_quality(Path(), quality_table([vivid, Quality("other", "flat", 2), drab]))
    attributes = photo_attributes(Dataset.load("."))
    assert attributes["pixels"].tolist() == [1, 0, 2**64 - 1]
    assert attributes["flaw"].tolist() == ["dark", "", ""]
    low, unknown, high = attributes["appeal"]
    assert (low < -1, np.isnan(unknown), high > 1) == (True, True, True)


def test_the_heads_are_on_their_scale_for_ordinary_photos(real_data):
    snacks = Dataset.load(real_data / "snacks")
    attributes = photo_attributes(snacks)
    assert abs(attributes["appeal"].mean()) < 0.15
    assert 0.6 < attributes["appeal"].std() < 1
    assert 0.05 < (attributes["person"] > 0.5).mean() < 0.2


@pytest.mark.encoder
def test_a_dull_copy_has_less_appeal_than_its_photo(real_data):
    for number, file in enumerate(sorted((real_data / "snacks/photos").iterdir())[:20]):
        photo = open_image(file)
        photo.save(f"{number:02}a.png")
        junk.darkened(ImageEnhance.Color(photo).enhance(0.6), 0.7).save(f"{number:02}b.png")
    photos = sorted(path.name for path in Path().glob("*.png"))
    pd.DataFrame({"user": "u", "item": "i", "photo": photos}).to_csv("triads.csv", index=False)
    puelvis.embed(".", encoder="fast")
    original, dull = photo_attributes(Dataset.load("."))["appeal"].to_numpy().reshape(-1, 2).T
    assert (original > dull).sum() >= 19
