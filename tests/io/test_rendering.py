"""A photo that is handed out looks as it should, and gives away nothing but its picture."""

import io
import struct

import numpy as np
import pytest
from photo_host import picture, saved
from PIL import ExifTags, Image, ImageCms, PngImagePlugin

from puelvis.io import images
from puelvis.io.images import UnreadablePhoto, open_image, render_photo

SECRET = b"SERIAL-4711"
SIZES = [{}, {"width": 40}, {"width": 30, "height": 30}, {"box": (0, 0, 0.5, 0.5)}]
# From linear light to linear sRGB, as CSS Color 4 has them.
FROM_P3 = [[1.2249, -0.2247, 0], [-0.0420, 1.0419, 0], [-0.0197, -0.0786, 1.0979]]
FROM_ADOBE = [[1.3982, -0.3982, 0], [0, 1, 0], [0, -0.0429, 1.0429]]
P3 = images._profile(images._BY_VIDEO_CODE[12], images._SRGB_CURVE)
GREEN = (90, 160, 70)


def shown(source, **size):
    return Image.open(io.BytesIO(render_photo(source, **size)[0]))


def distance(first, second):
    return abs(np.asarray(first, float) - np.asarray(second, float)).mean()


def with_secrets(kind, orientation):
    exif, texts = Image.Exif(), PngImagePlugin.PngInfo()
    exif[ExifTags.Base.Orientation], exif[ExifTags.Base.Artist] = orientation, SECRET.decode()
    exif.get_ifd(ExifTags.IFD.GPSInfo)[ExifTags.GPS.GPSLatitude] = (43.0, 32.0, 7.0)
    texts.add_text("Author", SECRET.decode())
    data = saved(picture(), kind, exif=exif, xmp=SECRET, comment=SECRET, pnginfo=texts)
    if kind != "JPEG":
        return data + SECRET * (kind in ("PNG", "GIF"))
    thumbnail = saved(picture(1), "JPEG", comment=SECRET)
    parts = {0xED: b"Photoshop 3.0\0" + SECRET, 0xE0: b"JFXX\0\x10" + thumbnail, 0xEB: SECRET}
    extra = b"".join(struct.pack(">BBH", 255, n, len(part) + 2) + part for n, part in parts.items())
    late_comment = b"\xff\xfe\0\x0d" + SECRET
    return data[:2] + extra + data[2:-2] + late_comment + data[-2:] + thumbnail


@pytest.mark.parametrize("orientation", [1, 6])
@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "AVIF", "TIFF", "GIF"])
def test_no_metadata_leaves(kind, orientation):
    data = with_secrets(kind, orientation)
    assert SECRET in data
    for size in SIZES:
        file, media_type = render_photo(data, **size)
        image = Image.open(io.BytesIO(file))
        assert (SECRET in file, dict(image.getexif())) == (False, {})
        assert not {"exif", "xmp", "comment", "icc_profile"} & set(image.info)
        assert media_type == Image.MIME[image.format]
    assert distance(shown(data), open_image(data)) < 4
    assert shown(data).size == ((64, 96) if orientation == 6 and kind != "GIF" else (96, 64))


@pytest.mark.parametrize(
    "options", [{}, {"progressive": True}, {"keep_rgb": True}, {"restart_marker_rows": 1}]
)
def test_a_plain_jpeg_keeps_every_pixel(options):
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    data = saved(picture(), "JPEG", comment=SECRET, icc_profile=srgb, **options)
    assert distance(shown(data), Image.open(io.BytesIO(data))) == 0


def test_what_was_erased_does_not_leave_under_transparent_pixels():
    erased = picture()
    erased.putalpha(Image.new("L", erased.size, 255))
    erased.paste((1, 2, 3, 0), (0, 0, 10, 10))
    out = shown(saved(erased))
    assert out.getpixel((5, 5)) == (255, 255, 255, 0)
    assert out.getpixel((50, 50)) == erased.getpixel((50, 50))
    assert min(shown(saved(erased), width=96).getpixel((3, 3))) > 240


def in_srgb(linear, matrix):
    light = np.clip(np.array(matrix) @ linear, 0, 1)
    return 255 * np.where(light <= 0.0031308, 12.92 * light, 1.055 * light ** (1 / 2.4) - 0.055)


def assert_shows(data, expected):
    for image in (open_image(data), shown(data), shown(data, width=8)):
        assert abs(np.array(image.getpixel((4, 4)))[:3] - expected).max() < 4


@pytest.mark.parametrize(
    ("kind", "mode"),
    [("JPEG", "RGB"), ("PNG", "RGBA"), ("PNG", "P"), ("WEBP", "RGB"), ("AVIF", "RGB")],
)
def test_display_p3_becomes_srgb(kind, mode):
    flat = Image.new("RGB", (16, 16), GREEN)
    flat = flat.quantize() if mode == "P" else flat.convert(mode)
    data = saved(flat, kind, icc_profile=P3, quality=98)
    stored = np.array(Image.open(io.BytesIO(data)).convert("RGB").getpixel((4, 4)))
    expected = in_srgb(((stored / 255 + 0.055) / 1.055) ** 2.4, FROM_P3)
    assert abs(expected - GREEN).max() > 20
    assert_shows(data, expected)


def test_a_camera_names_adobe_rgb_without_a_profile():
    exif = Image.Exif()
    exif[ExifTags.IFD.Exif] = {ExifTags.Base.ColorSpace: 0xFFFF, ExifTags.IFD.Interop: {1: "R03"}}
    data = saved(Image.new("RGB", (16, 16), GREEN), "JPEG", exif=exif, quality=98)
    assert_shows(data, in_srgb((np.array(GREEN) / 255) ** 2.2, FROM_ADOBE))


def test_cmyk_is_shown_as_its_profile_prints_it():
    lab = bytes([130, 128 - 46, 128 + 33])  # About (0, 141, 61), for any inks but black.
    ramp, identity = bytes(range(256)), np.eye(3, dtype=">i4") * 65536
    lookup = b"mft1\0\0\0\0\4\3\2\0" + identity.astype(">i4").tobytes() + ramp * 4
    lookup += (lab + bytes([0, 128, 128])) * 8 + ramp * 3
    header = struct.pack(">I4xB3x12s12x4s88x", 144 + len(lookup), 2, b"prtrCMYKLab ", b"acsp")
    profile = header + struct.pack(">I4sII", 1, b"A2B0", 144, len(lookup)) + lookup
    inks = Image.new("CMYK", (16, 16), (255, 0, 254, 0))
    expected = ImageCms.profileToProfile(
        inks, io.BytesIO(profile), ImageCms.createProfile("sRGB"), outputMode="RGB"
    ).getpixel((4, 4))
    assert 130 < expected[1] < 150
    for kind in ("JPEG", "TIFF"):
        assert_shows(saved(inks, kind, icc_profile=profile), expected)


@pytest.mark.parametrize("profile", [b"nonsense", P3[:150], P3.replace(b"RGB ", b"CMYK")])
def test_a_broken_profile_is_ignored(profile):
    assert_shows(saved(Image.new("RGB", (16, 16), GREEN), "JPEG", icc_profile=profile), GREEN)


@pytest.mark.parametrize("progressive", [False, True])
@pytest.mark.parametrize("at_least", [None, 30])
def test_a_jpeg_may_lack_its_end_but_no_pixels(progressive, at_least):
    data = saved(picture(size=(320, 240)), "JPEG", progressive=progressive, quality=90)
    for lost in (1, 2):
        assert distance(open_image(data[:-lost], at_least), open_image(data, at_least)) == 0
        assert distance(shown(data[:-lost]), open_image(data)) < 2
    for lost in (40, 400, len(data) // 2):
        with pytest.raises(UnreadablePhoto, match="damaged"):
            open_image(data[:-lost], at_least)
        with pytest.raises(UnreadablePhoto, match="damaged"):
            render_photo(data[:-lost])


def test_what_follows_a_jpeg_without_an_end_stays_behind():
    data = saved(picture(), "JPEG")
    trailed = data[:-2] + SECRET * 3 + saved(picture(1), "JPEG")
    with pytest.raises(UnreadablePhoto, match="damaged"):
        render_photo(trailed)
    assert SECRET not in render_photo(data[:-2] + SECRET * 3)[0]


@pytest.mark.parametrize("at_least", [None, 30])
def test_a_jpeg_that_was_cut_and_filled_up_has_lost_pixels(at_least):
    data = saved(picture(size=(320, 240)), "JPEG")
    for end in (bytes(len(data)), b"\xff\xd9"):
        with pytest.raises(UnreadablePhoto, match="damaged"):
            open_image(data[: len(data) // 2] + end, at_least)
    grey = Image.new("RGB", (320, 240), (128, 128, 128))
    for options in ({}, {"progressive": True}, {"optimize": True}):
        assert open_image(saved(grey, "JPEG", **options) + bytes(99), at_least).width >= 40
    assert distance(open_image(data + bytes(99), at_least), open_image(data, at_least)) == 0


def pq(nits):
    power = (nits / 10_000) ** (2610 / 16384)
    return ((3424 / 4096 + 2413 / 128 * power) / (1 + 2392 / 128 * power)) ** (2523 / 32)


def hlg(nits):
    scene = (nits / 1000) ** (1 / 1.2)
    high = 0.17883277 * np.log((12 * scene - 0.28466892).clip(1e-9)) + 0.55991073
    return np.where(scene <= 1 / 12, np.sqrt(3 * scene), high)


@pytest.mark.parametrize(("code", "curve"), [(16, pq), (18, hlg)])
def test_an_hdr_avif_keeps_its_colours(code, curve):
    from_srgb = [[0.6274, 0.3293, 0.0433], [0.0691, 0.9195, 0.0114], [0.0164, 0.0880, 0.8956]]
    nits = 203 * (from_srgb @ ((np.array(GREEN) / 255 + 0.055) / 1.055) ** 2.4)
    levels = tuple(np.round(255 * curve(nits)).astype(int))
    avif = saved(Image.new("RGB", (32, 32), levels), "AVIF", quality=100, subsampling="4:4:4")
    start = avif.index(b"colrnclx") + 8
    avif = avif[:start] + bytes([0, 9, 0, code]) + avif[start + 4 :]
    for picture_shown in (open_image(avif), shown(avif), shown(avif, width=8)):
        assert distance(picture_shown.getpixel((4, 4)), GREEN) < 4


def test_a_size_may_come_as_webp():
    data, kind = render_photo(with_secrets("JPEG", 1), 30, 20, webp=True)
    assert (kind, Image.open(io.BytesIO(data)).size) == ("image/webp", (30, 20))
    assert SECRET not in data


def test_a_phone_names_display_p3_without_a_profile():
    flat = Image.new("RGB", (4, 4), GREEN)
    flat.info["nclx_profile"] = {"color_primaries": 12, "transfer_characteristics": 13}
    expected = in_srgb(((np.array(GREEN) / 255 + 0.055) / 1.055) ** 2.4, FROM_P3)
    assert abs(images._srgb_transform(flat).apply(flat).getpixel((0, 0)) - expected).max() < 2


def test_a_png_may_hold_megabytes_of_an_editors_history():
    texts = PngImagePlugin.PngInfo()
    texts.add_itxt("XML:com.adobe.xmp", "<rdf:li>step</rdf:li>" * 200_000, zip=True)
    assert distance(open_image(saved(picture(), pnginfo=texts)), picture()) == 0


@pytest.mark.parametrize("kind", ["GIF", "PNG", "WEBP"])
@pytest.mark.parametrize("blank", ["black", "white"])
def test_an_animation_shows_a_frame_with_its_picture(kind, blank):
    def animation(first, *others):
        return saved(first, kind, save_all=True, append_images=others, lossless=True)

    plain = Image.new("RGB", picture().size, blank)
    fading = [Image.blend(plain, picture(), share) for share in (0, 0.1, 0.5, 1, 0.4, 0)]
    assert distance(open_image(animation(*fading)), picture()) < 8
    assert distance(open_image(animation(*map(picture, range(4)))), picture()) < 8


def test_a_long_picture_costs_no_more_than_a_square_one(monkeypatch):
    with pytest.raises(UnreadablePhoto, match="65,500 on one side"):
        open_image(saved(Image.new("1", (400_000, 3))), 160)
    monkeypatch.setattr(images, "_HUGE", 10_000)
    small = open_image(saved(picture(size=(4000, 40))), 40)
    assert (small.size, small.info) == ((1000, 10), {"full_size": (4000, 40)})


@pytest.mark.parametrize(
    ("asked", "size", "part"),
    [
        ({"width": 48}, (48, 32), (0, 0, 96, 64)),
        ({"height": 16}, (24, 16), (0, 0, 96, 64)),
        ({"width": 500}, (96, 64), (0, 0, 96, 64)),
        ({"width": 48, "height": 48, "fit": True}, (48, 32), (0, 0, 96, 64)),
        ({"width": 128, "height": 128}, (128, 128), (16, 0, 80, 64)),
        ({"width": 32, "height": 32, "box": (1 / 3, 0, 1, 1)}, (32, 32), (32, 0, 96, 64)),
        ({"width": 48, "height": 16, "box": (0, 0.5, 0.5, 1)}, (48, 16), (0, 40, 48, 56)),
    ],
)
def test_sizes_and_boxes_are_of_the_upright_photo(asked, size, part):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    data = saved(picture().rotate(90, expand=True), exif=exif)
    assert open_image(data).info["full_size"] == (96, 64)
    assert shown(data, **asked).size == size
    assert distance(shown(data, **asked), picture().crop(part).resize(size)) < 12
