"""Finds a photo's file, and opens it as people's cameras and apps saved it."""

import io
import warnings
from pathlib import Path

from PIL import Image, ImageOps

MOST_PIXELS = 120_000_000
_FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "AVIF")

# Pillow warns below our own limit, which is checked here instead.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)


class UnreadablePhoto(Exception):
    """One photo cannot be had. That is no reason to stop working on the others."""


def is_url(photo: str) -> bool:
    return photo.lower().startswith(("http://", "https://"))


def photo_file(folder: Path, photo: str) -> Path | None:
    """Return the file of a photo whose id is a path, if it is there."""
    try:
        return folder / photo if (folder / photo).is_file() else None
    except (OSError, ValueError):
        return None


def open_image(source: bytes | Path, at_least: int | None = None) -> Image.Image:
    """Return the picture upright and in RGB, on white where it was transparent.

    A large JPEG is decoded at a fraction of its size, which is far quicker, down to `at_least`.
    """
    try:
        with Image.open(
            io.BytesIO(source) if isinstance(source, bytes) else source, formats=_FORMATS
        ) as image:
            if image.width * image.height > MOST_PIXELS:
                raise Image.DecompressionBombError
            if at_least:
                image.draft("RGB", (at_least, at_least))
            return _flattened(ImageOps.exif_transpose(image))
    except Image.DecompressionBombError as error:
        raise UnreadablePhoto(f"more than {MOST_PIXELS:,} pixels") from error
    except Image.UnidentifiedImageError as error:
        raise UnreadablePhoto(f"not an image in {', '.join(_FORMATS)}") from error
    except (OSError, ValueError, SyntaxError, EOFError) as error:
        raise UnreadablePhoto(f"damaged image: {error}") from error


def image_type(path: Path) -> str | None:
    """Return a picture's media type from its content; None for any other file."""
    try:
        with Image.open(path, formats=_FORMATS) as image:
            return "image/jpeg" if image.format == "MPO" else image.get_format_mimetype()
    except (OSError, Image.DecompressionBombError):
        return None


def _flattened(image: Image.Image) -> Image.Image:
    if image.mode.startswith("I"):  # A plain conversion would clip 16-bit grey to white.
        image = image.convert("I").point(lambda value: value / 257).convert("L")
    if image.has_transparency_data:
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, image.convert("RGBA"))
    return image.convert("RGB")


def as_jpeg(image: Image.Image, side: int) -> bytes:
    """Shrink a picture to fit a square."""
    image.thumbnail((side, side))
    buffer = io.BytesIO()
    image.save(buffer, "JPEG", quality=85)
    return buffer.getvalue()
