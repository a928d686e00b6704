"""Finds a photo's file, opens it as cameras and apps saved it, and renders it in sRGB."""

import io
import math
import re
import struct
import unicodedata
import warnings
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache, lru_cache
from itertools import islice
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageCms, ImageOps, ImageSequence, ImageStat, PngImagePlugin

MAX_PIXELS = 120_000_000
MAX_SIDE = 65_500
"""As much as a JPEG can hold."""
_MAX_WEBP_SIDE = 16_383
_FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "AVIF")
_ANIMATED = ("GIF", "PNG", "WEBP", "AVIF")
_LOSSLESS = ("PNG", "GIF", "BMP")
_MAX_FRAMES = 200
_HUGE = 16_000_000
"""A picture with more pixels is shrunk a strip at a time, since each whole copy of it is costly."""
_JPEG_END = b"\xff\xd9"
_JPEG_MARKER = re.compile(rb"\xff[^\x00\x01\xd0-\xd7\xff]")
_JFIF = b"\xff\xe0\0\x10JFIF\0\1\1\0\0\1\0\1\0\0"
_HEIC = re.compile(rb"....ftyp(hei[cxms]|hev[cxms]|mif1|msf1)", re.DOTALL)
_VIDEO_CODES = re.compile(rb"colrnclx\0(.)\0(.)", re.DOTALL)
_FILLERS = b"\0" * 16, b"\xaa" * 16

_Transform = ImageCms.ImageCmsTransform | None
_Primaries = tuple[tuple[float, float, float], ...]

# The XYZ of red, green and blue under D50, as the published profiles of these spaces give them.
_ADOBE_RGB = (0.60974, 0.31111, 0.01947), (0.20528, 0.62567, 0.06087), (0.14919, 0.06322, 0.74457)
_BY_VIDEO_CODE = {  # Of ITU-T H.273: sRGB, BT.2020 and Display P3.
    1: ((0.43607, 0.22249, 0.01392), (0.38515, 0.71687, 0.09708), (0.14307, 0.06061, 0.71410)),
    9: ((0.67348, 0.27904, -0.00194), (0.16567, 0.67534, 0.02998), (0.12505, 0.04561, 0.79684)),
    12: ((0.51512, 0.24120, -0.00105), (0.29198, 0.69225, 0.04189), (0.15710, 0.06657, 0.78407)),
}
_PQ, _HLG = 16, 18
"""The codes of the two HDR curves."""
_LEVELS = np.linspace(0, 1, 256)
_SRGB_CURVE = np.where(_LEVELS < 0.04045, _LEVELS / 12.92, ((_LEVELS + 0.055) / 1.055) ** 2.4)
_ADOBE_CURVE = _LEVELS ** (563 / 256)
_HDR_WHITE, _KNEE = 203, 0.6
"""Paper white in nits, by ITU-R BT.2408, and the share of it above which light is compressed."""
_D50 = 0.9642, 1, 0.8249

# Editors leave megabytes of their history in a PNG, and Pillow refuses the file from 1 MB on.
PngImagePlugin.MAX_TEXT_CHUNK = PngImagePlugin.MAX_TEXT_MEMORY
# Pillow warns below our own limit, which is checked here instead, and of metadata that we ignore.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)
warnings.filterwarnings("ignore", category=UserWarning, module="PIL.TiffImagePlugin")


class UnreadablePhoto(Exception):
    """One photo cannot be had. That is no reason to stop working on the others."""


def is_url(photo: str) -> bool:
    return photo.lower().startswith(("http://", "https://"))


def photo_file(folder: Path, photo: str) -> Path | None:
    """Return the file of a photo whose id is a path, if it is there."""
    with suppress(OSError, ValueError):
        if (path := folder / photo).is_file():
            return path
        if photo.isascii():
            return None
        # macOS spells accents in file names otherwise than tables do.
        path = folder
        for part in Path(photo).parts:
            spellings = (path / unicodedata.normalize(form, part) for form in ("NFC", "NFD"))
            path = next(filter(Path.exists, spellings), path / part)
        if path.is_file():
            return path
    return None


def open_image(source: bytes | Path, at_least: int | None = None) -> Image.Image:
    """Return the picture upright and in sRGB, on white where it was transparent.

    A JPEG or a huge picture may come at a fraction of its size, with sides of `at_least` or more
    as far as 16 million pixels allow. Its only metadata is `info["full_size"]`, upright too.
    """
    with _open(source) as image:
        return _decode(image, source, at_least)


def render_photo(
    source: bytes | Path,
    width: int | None = None,
    height: int | None = None,
    box: Sequence[float] | None = None,
    *,
    fit: bool = False,
    webp: bool = False,
) -> tuple[bytes, str]:
    """Return a photo as a file to hand out, and its media type: upright, sRGB, without metadata.

    Args:
        source: A picture's file, or its bytes.
        width: Alone, the most pixels across. With `height`, the JPEG has exactly that size.
        height: Likewise. Without either, the whole photo comes as a JPEG or a PNG.
        box: The part to show, as shares of the upright photo: left, top, right and bottom. What
            is too wide or too tall for the size is cut evenly from both its sides.
        fit: Show all of the photo within `width` and `height`, and do not enlarge it.
        webp: Give a WebP in place of the JPEG, where a size or a box is asked for.
    """
    if not (width or height or box):
        return _render_whole(source)
    left, top, right, bottom = box or (0, 0, 1, 1)
    needed = max((width or 0) / (right - left), (height or 0) / (bottom - top))
    picture = open_image(source, math.ceil(needed) or MAX_SIDE)
    across, down = (right - left) * picture.width, (bottom - top) * picture.height
    x, y = (left + right) / 2 * picture.width, (top + bottom) / 2 * picture.height
    if width and height and not fit:
        size = width, height
        across, down = min(across, down * width / height), min(down, across * height / width)
    else:
        scale = min(1, (width or across) / across, (height or down) / down)
        size = max(round(across * scale), 1), max(round(down * scale), 1)
    corners = [[x - across / 2, y - down / 2], [x + across / 2, y + down / 2]]
    edges = np.clip(corners, 0, picture.size)
    cut = picture.resize(size, Image.Resampling.LANCZOS, tuple(edges.flat), reducing_gap=2)
    if webp and max(size) <= _MAX_WEBP_SIDE:
        return _save(cut, "WEBP", quality=80, method=2)
    return _save(cut, "JPEG", quality=85)


def pixels_to_decode(source: bytes | Path, at_least: int | None = None) -> int:
    """Return how many pixels `open_image` will hold at once, from the header alone."""
    with _open(source) as image:
        # A progressive JPEG is held whole until its last scan, at any size.
        if at_least and not image.info.get("progressive"):
            image.draft("RGB", (at_least, at_least))
        return image.width * image.height


@cache
def _formats() -> tuple[str, ...]:
    """HEIC is an extra, since the wheels of its decoder are under the GPL."""
    try:
        import pillow_heif
    except ImportError:
        return _FORMATS
    pillow_heif.register_heif_opener()
    return *_FORMATS, "HEIF"


@contextmanager
def _open(source: bytes | Path) -> Iterator[Image.Image]:
    file = io.BytesIO(source) if isinstance(source, bytes) else source
    try:
        with Image.open(file, formats=_formats()) as image:
            if image.width * image.height > MAX_PIXELS or max(image.size) > MAX_SIDE:
                raise Image.DecompressionBombError
            if image.format == "AVIF" and (codes := _VIDEO_CODES.search(_bytes(source, 2**16))):
                image.info["nclx_profile"] = {  # Pillow passes them over; pillow-heif does not.
                    "color_primaries": ord(codes[1]),
                    "transfer_characteristics": ord(codes[2]),
                }
            yield image
    except Image.DecompressionBombError as error:
        limit = f"more than {MAX_PIXELS:,} pixels, or {MAX_SIDE:,} on one side"
        raise UnreadablePhoto(limit) from error
    except Image.UnidentifiedImageError as error:
        if "HEIF" not in _formats() and _HEIC.match(_bytes(source, 2**16)):
            remedy = 'pip install ".[heic]" in a clone'
            raise UnreadablePhoto(f"a HEIC file, which needs the extra heic: {remedy}") from error
        raise UnreadablePhoto(f"not an image in {', '.join(_formats())}") from error
    except (FileNotFoundError, IsADirectoryError, PermissionError) as error:
        raise UnreadablePhoto(str(error.strerror).lower()) from error
    except Exception as error:  # Each decoder has errors of its own.
        raise UnreadablePhoto(f"damaged image: {error}".strip()) from error


def _decode(
    image: Image.Image, source: bytes | Path, at_least: int | None, *, keep_alpha: bool = False
) -> Image.Image:
    full_size = image.size
    if at_least:
        image.draft("RGB", (at_least, at_least))
    try:
        image.load()
    except OSError:
        is_unended = _is_jpeg(image) and not (jpeg := _bytes(source)).endswith(_JPEG_END)
        if not (is_unended and (mended := _add_end_marker(image, jpeg, at_least))):
            raise
        return open_image(mended, at_least)
    if _is_jpeg(image) and _is_truncated(image, _bytes(source), at_least):
        raise OSError("a part of the picture is missing")
    orientation, transform = _orientation(image), _srgb_transform(image)
    if image.format in _ANIMATED and getattr(image, "is_animated", False):
        image = _best_frame(image)
    white, pixels = _white_level(image), image.width * image.height
    if at_least and pixels > _HUGE:
        factor = max(min(image.size) // at_least, math.ceil(math.sqrt(pixels / _HUGE)))
        picture = _shrink(image, factor, white, transform)
    else:
        picture = _to_srgb(image, white, transform, keep_alpha=keep_alpha)
    picture.info = {"full_size": full_size[::-1] if orientation >= 5 else full_size}
    picture.getexif()[ExifTags.Base.Orientation] = orientation
    ImageOps.exif_transpose(picture, in_place=True)
    return picture


def _is_jpeg(image: Image.Image) -> bool:
    return image.format in ("JPEG", "MPO")


def _bytes(source: bytes | Path, most: int = -1) -> bytes:
    with io.BytesIO(source) if isinstance(source, bytes) else source.open("rb") as file:
        return file.read(most)


def _orientation(image: Image.Image) -> int:
    """Return EXIF's code: 1 is upright, and from 5 to 8 the picture lies on its side."""
    with suppress(Exception):  # Whole pixels are of use, whatever their metadata.
        if (code := image.getexif()[ExifTags.Base.Orientation]) in range(1, 9):
            return int(code)
    return 1


def _add_end_marker(image: Image.Image, jpeg: bytes, at_least: int | None) -> bytes | None:
    """Complete a JPEG that lacks its end marker and nothing more, as some phones' panoramas do.

    Its pixels are all there if it makes no difference what follows them.
    """
    jpeg, is_progressive, checksums = jpeg.removesuffix(b"\xff"), "progressive" in image.info, set()
    for filler in _FILLERS:
        end = filler + _JPEG_END if is_progressive else filler
        image = Image.open(io.BytesIO(jpeg + end), formats=["JPEG"])
        if at_least and not is_progressive:  # The later scans show only at full size.
            image.draft("RGB", (at_least, at_least))
        image.load()
        strips = (image.crop((0, y, image.width, y + 64)) for y in range(0, image.height, 64))
        checksums.add(tuple(zlib.crc32(strip.tobytes()) for strip in strips))
    return jpeg + _JPEG_END if len(checksums) == 1 else None


def _is_truncated(image: Image.Image, jpeg: bytes, at_least: int | None) -> bool:
    """Whether a JPEG was cut short and then given zeros, or an end, which decodes as grey."""
    corner = image.getpixel((image.width - 1, image.height - 1))
    if corner not in (128, (128, 128, 128)) and not jpeg.endswith(bytes(64)):
        return False
    return not _add_end_marker(image, jpeg.rstrip(b"\0").removesuffix(_JPEG_END), at_least)


def _best_frame(animation: Image.Image) -> Image.Image:
    """Return the first frame, or the one of most contrast where the picture only fades in."""

    def contrast(frame: Image.Image) -> float:
        small = frame.resize((64, 64), Image.Resampling.NEAREST)
        return sum(ImageStat.Stat(_to_srgb(small, _white_level(small), None)).stddev)

    if (pixels := animation.width * animation.height) > _HUGE:
        return animation
    frames = min(_MAX_FRAMES, MAX_PIXELS // pixels)
    first = best = animation.copy()
    most = contrast(first)
    with suppress(Exception):  # The frames before a damaged one are of use.
        for frame in islice(ImageSequence.Iterator(animation), 1, frames):
            if (found := contrast(frame)) > most:
                best, most = frame.copy(), found
    return first if contrast(first) >= 0.7 * most else best


def _white_level(image: Image.Image) -> float | None:
    """Return the value that stands for white, in a grey picture of more than 8 bits."""
    if image.mode.startswith("I;16"):
        return 65535
    if image.mode not in ("I", "F"):
        return None
    values = np.asarray(image)
    peak = float(values.max(initial=0, where=np.isfinite(values)))
    return next((level for level in (1, 255, 65535) if peak <= 2 * level), peak)


def _to_srgb(
    image: Image.Image, white: float | None, transform: _Transform, *, keep_alpha: bool = False
) -> Image.Image:
    if white:
        grey = np.nan_to_num(np.asarray(image, dtype=np.float32) / (white / 255))
        image = Image.fromarray(grey.clip(0, 255).astype(np.uint8))
    alpha = None
    if image.has_transparency_data:
        image = image.convert("RGBA")
        alpha = image.getchannel("A")
    picture = image.convert(transform.input_mode if transform else "RGB")
    picture = transform.apply(picture) if transform else picture
    if alpha is None:
        return picture
    if not keep_alpha:
        return Image.composite(picture, Image.new("RGB", image.size, "white"), alpha)
    # What an editor erased is still there under the transparent pixels.
    picture.paste("white", mask=alpha.point(lambda level: 0 if level else 255))
    picture.putalpha(alpha)
    return picture


def _shrink(
    image: Image.Image, factor: int, white: float | None, transform: _Transform
) -> Image.Image:
    small = Image.new("RGB", (math.ceil(image.width / factor), math.ceil(image.height / factor)))
    for row in range(0, small.height, 8):
        box = (0, row * factor, image.width, min((row + 8) * factor, image.height))
        small.paste(_to_srgb(image.crop(box), white, transform).reduce(factor), (0, row))
    return small


def _render_whole(source: bytes | Path) -> tuple[bytes, str]:
    with _open(source) as image:
        is_plain = _is_jpeg(image) and image.mode in ("RGB", "L")
        is_plain = is_plain and _orientation(image) == 1 and not _srgb_transform(image)
        if is_plain and (stripped := _strip_metadata(_bytes(source))):
            return stripped, "image/jpeg"
        is_lossless = image.format in _LOSSLESS
        picture = _decode(image, source, MAX_SIDE, keep_alpha=True)
    if is_lossless or picture.mode == "RGBA":
        return _save(picture, "PNG", compress_level=3)
    return _save(picture, "JPEG", quality=92)


def _strip_metadata(jpeg: bytes) -> bytes | None:
    """Copy only the parts of a JPEG that make its picture, which costs no time and no quality.

    Comments, EXIF with its thumbnail, XMP and IPTC stay behind, and so does what follows the end:
    a second picture, or the video of a motion photo. None if there is no end.
    """
    kept, marker = [jpeg[:2]], _JPEG_MARKER.search(jpeg, 2)
    while marker and marker[0] != _JPEG_END:
        start, kind = marker.start(), marker[0][1]
        end = start + 2 + int.from_bytes(jpeg[start + 2 : start + 4])
        marker = _JPEG_MARKER.search(jpeg, end)
        if kind < 0xC0 or kind == 0xD8:  # The picture had no end, and this is what follows it.
            return None
        if kind == 0xDA and marker:  # A scan's data follows its header.
            kept.append(jpeg[start : marker.start()])
        elif kind < 0xE0:
            kept.append(jpeg[start:end])
        elif jpeg.startswith(b"JFIF", start + 4):  # This and the next say how colours are coded.
            kept.append(_JFIF)
        elif kind == 0xEE and jpeg.startswith(b"Adobe", start + 4):
            kept.append(b"\xff\xee\0\x0e" + jpeg[start + 4 : start + 16])
    return b"".join([*kept, _JPEG_END]) if marker else None


def _save(picture: Image.Image, kind: str, **options: int) -> tuple[bytes, str]:
    file = io.BytesIO()
    picture.save(file, kind, **options)
    return file.getvalue(), Image.MIME[kind]


def _srgb_transform(image: Image.Image) -> _Transform:
    """Return the transform that an opened file needs; None if it is sRGB, or does not say."""
    mode = "CMYK" if image.mode == "CMYK" else "L" if image.mode[0] in "1LIF" else "RGB"
    with suppress(Exception):  # Browsers too show a photo whose profile is broken or does not fit.
        profile = image.info.get("icc_profile") or _implied_profile(image)
        if profile and image.mode != "LAB":
            return _transform(profile, mode)
    return None


def _implied_profile(image: Image.Image) -> bytes | None:
    """Return the profile of a colour space that the file names without embedding it."""
    codes = image.info.get("nclx_profile", {})
    if primaries := _BY_VIDEO_CODE.get(codes.get("color_primaries")):
        transfer = codes["transfer_characteristics"]
        return _profile(primaries, _hdr_curve(transfer) if transfer in (_PQ, _HLG) else _SRGB_CURVE)
    exif = image.getexif()
    # A camera that is set to Adobe RGB says "uncalibrated", and gives the index R03.
    if exif.get_ifd(ExifTags.IFD.Exif).get(ExifTags.Base.ColorSpace) == 0xFFFF:
        index = exif.get_ifd(ExifTags.IFD.Interop).get(ExifTags.Interop.InteropIndex)
        return _profile(_ADOBE_RGB, _ADOBE_CURVE) if index == "R03" else None
    return None


def _hdr_curve(transfer: int) -> np.ndarray:
    """Return the light of each level, by ITU-R BT.2100, with the highlights eased into white."""
    if transfer == _PQ:
        root = _LEVELS ** (1 / 78.84375)
        nits = 10_000 * ((root - 0.8359375).clip(0) / (18.8515625 - 18.6875 * root)) ** 6.277395
    else:
        bright = (np.exp((_LEVELS - 0.55991073) / 0.17883277) + 0.28466892) / 12
        nits = 1000 * np.where(_LEVELS <= 0.5, _LEVELS**2 / 3, bright) ** 1.2
    light = nits / _HDR_WHITE
    eased = _KNEE + (1 - _KNEE) * np.tanh((light - _KNEE) / (1 - _KNEE))
    return np.where(light < _KNEE, light, eased)


@lru_cache(maxsize=8)
def _transform(profile: bytes, mode: str) -> _Transform:
    srgb, uncached = ImageCms.createProfile("sRGB"), ImageCms.Flags.NOCACHE  # Threads share it.
    transform = ImageCms.buildTransform(io.BytesIO(profile), srgb, mode, "RGB", flags=uncached)
    # sRGB goes by many profiles, which are known by what they do: next to nothing.
    colours = np.random.default_rng(0).integers(32, 224, (16, 16, 3), np.uint8)
    probe = Image.fromarray(colours).convert(mode)
    change = np.asarray(transform.apply(probe), int) - np.asarray(probe.convert("RGB"))
    return transform if abs(change).max() > 2 else None


def _profile(primaries: _Primaries, curve: np.ndarray) -> bytes:
    """Write the smallest ICC profile of an RGB space. Pillow can create none but sRGB's."""

    def fixed(numbers: Sequence[float]) -> bytes:
        return np.round(np.multiply(numbers, 65536)).astype(">i4").tobytes()

    light = np.round(curve * 65535).astype(">u2").tobytes()
    tags = {b"wtpt": b"XYZ \0\0\0\0" + fixed(_D50)}
    for colour, xyz in zip((b"r", b"g", b"b"), primaries, strict=True):
        tags[colour + b"XYZ"] = b"XYZ \0\0\0\0" + fixed(xyz)
        tags[colour + b"TRC"] = b"curv\0\0\0\0" + len(curve).to_bytes(4) + light
    table, end = struct.pack(">I", len(tags)), 132 + 12 * len(tags)
    for name, data in tags.items():
        table += struct.pack(">4sII", name, end, len(data))
        end += len(data)
    header = struct.pack(">I4xB3x12s12x4s28x12s48x", end, 4, b"mntrRGB XYZ ", b"acsp", fixed(_D50))
    return header + table + b"".join(tags.values())
