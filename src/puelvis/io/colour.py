"""Brings a picture's colours to sRGB, which is what a file without a profile is taken to hold."""

import io
import struct
from collections.abc import Sequence
from contextlib import suppress
from functools import cache, lru_cache

import numpy as np
from PIL import ExifTags, Image, ImageCms

_Primaries = tuple[tuple[float, float, float], ...]

# The XYZ of red, green and blue under D50, as the published profiles of these spaces give them.
_ADOBE_RGB = (0.60974, 0.31111, 0.01947), (0.20528, 0.62567, 0.06087), (0.14919, 0.06322, 0.74457)
_BY_VIDEO_CODE = {  # Of ITU-T H.273: BT.2020 and Display P3.
    9: ((0.67348, 0.27904, -0.00194), (0.16567, 0.67534, 0.02998), (0.12505, 0.04561, 0.79684)),
    12: ((0.51512, 0.24120, -0.00105), (0.29198, 0.69225, 0.04189), (0.15710, 0.06657, 0.78407)),
}
_HDR_CURVES = (16, 18)
_SRGB_CURVE = 2.4, 1 / 1.055, 0.055 / 1.055, 1 / 12.92, 0.04045
_ADOBE_CURVE = 563 / 256, 1, 0, 0, 0
_D50 = 0.9642, 1, 0.8249


def to_srgb(image: Image.Image) -> ImageCms.ImageCmsTransform | None:
    """Return the transform that an opened file needs; None if it is sRGB, or does not say."""
    mode = "CMYK" if image.mode == "CMYK" else "L" if image.mode[0] in "1LIF" else "RGB"
    with suppress(Exception):  # Browsers too show a photo whose profile is broken or does not fit.
        if image.mode != "LAB" and (profile := image.info.get("icc_profile") or _named(image)):
            return _transform(profile, mode)
    return None


def _named(image: Image.Image) -> bytes | None:
    """Return the profile of a colour space that the file names without embedding it."""
    codes = image.info.get("nclx_profile", {})
    primaries = _BY_VIDEO_CODE.get(codes.get("color_primaries"))
    if primaries and codes["transfer_characteristics"] not in _HDR_CURVES:
        return _profile(primaries, _SRGB_CURVE)
    exif = image.getexif()
    # A camera that is set to Adobe RGB says "uncalibrated", and gives the index R03.
    if exif.get_ifd(ExifTags.IFD.Exif).get(ExifTags.Base.ColorSpace) == 0xFFFF:
        index = exif.get_ifd(ExifTags.IFD.Interop).get(ExifTags.Interop.InteropIndex)
        return _profile(_ADOBE_RGB, _ADOBE_CURVE) if index == "R03" else None
    return None


@lru_cache(maxsize=8)
def _transform(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    transform = ImageCms.buildTransform(
        io.BytesIO(profile),
        ImageCms.createProfile("sRGB"),
        mode,
        "RGB",
        flags=ImageCms.Flags.NOCACHE,  # Threads share it.
    )
    # sRGB goes by many profiles, which are known by what they do: next to nothing.
    colours = np.random.default_rng(0).integers(32, 224, (16, 16, 3), np.uint8)
    probe = Image.fromarray(colours).convert(mode)
    change = np.asarray(transform.apply(probe), int) - np.asarray(probe.convert("RGB"))
    return transform if abs(change).max() > 2 else None


@cache
def _profile(primaries: _Primaries, curve: Sequence[float]) -> bytes:
    """Write the smallest ICC profile of an RGB space. Pillow can create none but sRGB's."""

    def fixed(numbers: Sequence[float]) -> bytes:
        return np.round(np.multiply(numbers, 65536)).astype(">i4").tobytes()

    tags = {b"wtpt": b"XYZ \0\0\0\0" + fixed(_D50)}
    for colour, xyz in zip((b"r", b"g", b"b"), primaries, strict=True):
        tags[colour + b"XYZ"] = b"XYZ \0\0\0\0" + fixed(xyz)
        tags[colour + b"TRC"] = b"para\0\0\0\0\0\3\0\0" + fixed(curve)
    table, end = struct.pack(">I", len(tags)), 132 + 12 * len(tags)
    for name, data in tags.items():
        table += struct.pack(">4sII", name, end, len(data))
        end += len(data)
    header = struct.pack(">I4xB3x12s12x4s28x12s48x", end, 4, b"mntrRGB XYZ ", b"acsp", fixed(_D50))
    return header + table + b"".join(tags.values())
