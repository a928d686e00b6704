"""Finds a photo's file, and opens it as people's cameras and apps saved it."""

import io
import math
import unicodedata
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import pi_heif
from PIL import ExifTags, Image

MAX_PIXELS = 120_000_000
_FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "AVIF", "HEIF")
_HUGE = 16_000_000
"""A picture with more pixels is shrunk a strip at a time, since each whole copy of it is dear."""
_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}

pi_heif.register_heif_opener()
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
        # macOS spells accents in file names otherwise than tables do.
        path = folder
        for part in Path(photo).parts:
            spellings = (path / unicodedata.normalize(form, part) for form in ("NFC", "NFD"))
            path = next(filter(Path.exists, spellings), path / part)
        if path.is_file():
            return path
    return None


def open_image(source: bytes | Path, at_least: int | None = None) -> Image.Image:
    """Return the picture upright and in RGB, on white where it was transparent.

    A JPEG or a huge picture may come at a fraction of its size, with sides of `at_least` or more.
    """
    with _opened(source, at_least) as image:
        image.load()
        is_huge = image.width * image.height > _HUGE
        factor = min(image.size) // at_least if at_least and is_huge else 1
        white = _white_level(image)
        picture = _shrunk(image, factor, white) if factor > 1 else _in_rgb(image, white)
        with suppress(Exception):  # Whole pixels are of use, whatever their metadata.
            picture = picture.transpose(_TURNS[image.getexif()[ExifTags.Base.Orientation]])
        return picture


def pixels_to_decode(source: bytes | Path, at_least: int | None = None) -> int:
    """Return how many pixels `open_image` will hold at once, from the header alone."""
    with _opened(source, None) as image:
        # A progressive JPEG is held whole until its last scan, at any size.
        if at_least and not image.info.get("progressive"):
            image.draft("RGB", (at_least, at_least))
        return image.width * image.height


def image_type(path: Path) -> str | None:
    """Return a picture's media type from its content; None for any other file."""
    with suppress(UnreadablePhoto), _opened(path, None) as image:
        return "image/jpeg" if image.format == "MPO" else image.get_format_mimetype()  # type: ignore[attr-defined]
    return None


def as_jpeg(image: Image.Image, side: int) -> bytes:
    """Shrink a picture to fit a square."""
    image.thumbnail((side, side))
    buffer = io.BytesIO()
    image.save(buffer, "JPEG", quality=85)
    return buffer.getvalue()


@contextmanager
def _opened(source: bytes | Path, at_least: int | None) -> Iterator[Image.Image]:
    file = io.BytesIO(source) if isinstance(source, bytes) else source
    try:
        with Image.open(file, formats=_FORMATS) as image:
            if image.width * image.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            if at_least:
                image.draft("RGB", (at_least, at_least))
            yield image
    except Image.DecompressionBombError as error:
        raise UnreadablePhoto(f"more than {MAX_PIXELS:,} pixels") from error
    except Image.UnidentifiedImageError as error:
        raise UnreadablePhoto(f"not an image in {', '.join(_FORMATS)}") from error
    except (FileNotFoundError, IsADirectoryError, PermissionError) as error:
        raise UnreadablePhoto(str(error.strerror).lower()) from error
    except Exception as error:  # Each decoder has errors of its own.
        raise UnreadablePhoto(f"damaged image: {error}".strip()) from error


def _white_level(image: Image.Image) -> float | None:
    """Return the value that stands for white, in a grey picture of more than 8 bits."""
    if image.mode.startswith("I;16"):
        return 65535
    if image.mode not in ("I", "F"):
        return None
    values = np.asarray(image)
    peak = float(values.max(initial=0, where=np.isfinite(values)))
    return next((level for level in (1, 255, 65535) if peak <= 2 * level), peak)


def _in_rgb(image: Image.Image, white: float | None) -> Image.Image:
    if white:
        grey = np.nan_to_num(np.asarray(image, dtype=np.float32) / (white / 255))
        image = Image.fromarray(grey.clip(0, 255).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")


def _shrunk(image: Image.Image, factor: int, white: float | None) -> Image.Image:
    small = Image.new("RGB", (math.ceil(image.width / factor), math.ceil(image.height / factor)))
    for row in range(0, small.height, 8):
        box = (0, row * factor, image.width, min((row + 8) * factor, image.height))
        small.paste(_in_rgb(image.crop(box), white).reduce(factor), (0, row))
    return small
