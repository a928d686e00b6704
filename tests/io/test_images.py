"""Finding and opening pictures as cameras and apps save them."""

import struct
import sys
import unicodedata
from pathlib import Path

import numpy as np
import pytest
from photo_host import picture, saved
from PIL import Image, ImageOps

from puelvis.io import images
from puelvis.io.images import UnreadablePhoto, open_image, photo_file, pixels_to_decode


def pixels(image):
    return np.asarray(image, dtype=float)


def test_usual_kinds_of_image_open_alike():
    plain, turned = picture(), Image.Exif()
    turned[0x0112] = 6
    grey = plain.convert("L")
    kinds = [
        (saved(plain.rotate(90, expand=True), "JPEG", exif=turned, quality=95), plain),
        (saved(plain.convert("CMYK"), "JPEG", quality=95), plain),
        (saved(plain, "WEBP", lossless=True), plain),
        (saved(grey), grey),
        (saved(Image.fromarray(np.asarray(grey).astype(np.uint16) * 257)), grey),
        (saved(Image.new("RGBA", plain.size, (9, 9, 9, 0))), Image.new("RGB", plain.size, "white")),
    ]
    for data, expected in kinds:
        assert abs(pixels(open_image(data)) - pixels(expected.convert("RGB"))).mean() < 4


def test_unreadable_images_say_why(monkeypatch):
    with pytest.raises(UnreadablePhoto, match="not an image"):
        open_image(b"text")
    with pytest.raises(UnreadablePhoto, match="damaged"):
        open_image(saved(picture(), "JPEG")[:-200])
    monkeypatch.setattr(images, "MAX_PIXELS", 100)
    with pytest.raises(UnreadablePhoto, match="100 pixels"):
        open_image(saved(picture()))


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "TIFF", "WEBP", "AVIF"])
def test_every_orientation_is_undone_once(kind):
    for orientation in range(1, 9):
        exif, upright = Image.Exif(), picture()
        exif[0x0112] = upright.getexif()[0x0112] = orientation
        opened = open_image(saved(picture(), kind, exif=exif, quality=95))
        assert abs(pixels(opened) - pixels(ImageOps.exif_transpose(upright))).mean() < 5


def test_pixels_are_used_whatever_the_metadata():
    entry = struct.Struct("<HHII").pack
    main = b"\2\0" + entry(0x0112, 3, 1, 6) + entry(0x8825, 4, 1, 38) + bytes(4)
    altitude = b"\1\0" + entry(6, 10, 1, 56) + bytes(4) + struct.pack("<ii", -2, 0)
    exif = b"Exif\0\0II*\0\x08\0\0\0" + main + altitude
    assert open_image(saved(picture(), "JPEG", exif=exif)).size == (64, 96)
    assert open_image(saved(picture(), "PNG", exif=b"Exif\0\0nonsense")).size == (96, 64)


@pytest.mark.parametrize(("white", "kind"), [(1, "f4"), (255, "f4"), (255, "i4"), (65535, "i4")])
def test_deep_grey_tiffs_are_scaled_to_their_range(white, kind):
    grey = pixels(picture().convert("L"))
    deep = (grey / 255 * white).astype(kind)
    if kind == "f4":
        deep[0, :2] = np.nan, np.inf
    assert abs(pixels(open_image(saved(Image.fromarray(deep), "TIFF")))[..., 0] - grey).mean() < 1


def test_heic_opens_upright():
    path = Path(__file__).with_name("sideways.heic")  # Red, with a blue top left quarter.
    opened = open_image(path)
    assert opened.size == (64, 96)
    assert [np.argmax(opened.getpixel(place)) for place in [(10, 10), (54, 10)]] == [0, 2]


def test_without_its_extra_heic_is_refused_by_name(monkeypatch):
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    monkeypatch.setattr(images, "_formats", images._formats.__wrapped__)
    with pytest.raises(UnreadablePhoto, match=r"HEIC.*pip install.*\[heic\]"):
        open_image(Path(__file__).with_name("sideways.heic"))
    assert open_image(saved(picture(), "AVIF")).size == picture().size


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "TIFF", "WEBP", "AVIF", "GIF", "HEIF"])
def test_damage_gives_a_picture_or_a_reason(kind):
    heic = Path(__file__).with_name("sideways.heic").read_bytes()
    whole = heic if kind == "HEIF" else saved(picture(), kind)
    rng, refused = np.random.default_rng(0), 0
    for _ in range(40):
        data = np.frombuffer(whole, np.uint8).copy()
        data[rng.integers(min(len(data), 400), size=3)] = 0
        try:
            assert open_image(data[: rng.choice([-30, None])].tobytes()).mode == "RGB"
        except UnreadablePhoto:
            refused += 1
    assert refused


@pytest.mark.parametrize("mode", ["RGBA", "P", "LA"])
def test_a_huge_picture_is_shrunk_in_strips_to_the_same_look(mode, monkeypatch):
    large = picture(size=(610, 405))
    large.putalpha(picture(1, large.size).convert("L"))
    data = saved(large.convert(mode))
    whole = open_image(data, 100)
    monkeypatch.setattr(images, "_HUGE", 20_000)
    assert whole.size == large.size
    assert np.array_equal(open_image(data, 100), whole.reduce(4))


def test_the_pixels_to_decode_are_known_from_the_header():
    large = picture(size=(800, 400))
    plain, progressive = saved(large, "JPEG"), saved(large, "JPEG", progressive=True)
    assert open_image(plain, 100).size == (200, 100)
    costs = [pixels_to_decode(data[:1000], 100) for data in (plain, progressive, saved(large))]
    assert costs == [200 * 100, 800 * 400, 800 * 400]


def test_files_are_found_however_their_accents_are_spelt():
    path = Path(unicodedata.normalize("NFC", "été"), unicodedata.normalize("NFD", "café.jpg"))
    path.parent.mkdir()
    path.touch()
    for form in ("NFC", "NFD"):
        assert photo_file(Path(), unicodedata.normalize(form, "été/café.jpg")).samefile(path)
    assert [photo_file(Path(), photo) for photo in ("été", "thé.jpg", "\0")] == [None] * 3
