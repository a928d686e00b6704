"""Spoils photos, and draws pictures that are no photos, in many strengths and sizes."""

import io

import numpy as np
from PIL import Image, ImageDraw, ImageEnhance, ImageFilter, ImageFont

WORDS = ["order", "menu", "total", "table", "open", "today", "review", "the", "of", "12.50"]


def resaved(image, quality=85):
    buffer = io.BytesIO()
    image.save(buffer, "JPEG", quality=quality)
    return Image.open(buffer).convert("RGB")


def scaled(image, short_side):
    factor = short_side / min(image.size)
    size = (round(image.width * factor), round(image.height * factor))
    return image.resize(size, Image.Resampling.LANCZOS)


def blurred(image, radius):
    """`radius` is in pixels of a picture whose short side is 256."""
    return image.filter(ImageFilter.GaussianBlur(radius * min(image.size) / 256))


def shaken(image, length, rng):
    angle, pixels = rng.uniform(0, np.pi), np.asarray(image, dtype=np.float32)
    padded = np.pad(pixels, [(length, length), (length, length), (0, 0)], mode="reflect")
    steps = np.linspace(-length / 2, length / 2, length)[:, None] * [np.sin(angle), np.cos(angle)]
    views = [
        padded[y : y + image.height, x : x + image.width]
        for y, x in steps.round().astype(int) + length
    ]
    return Image.fromarray((sum(views) / length).astype(np.uint8))


def darkened(image, share):
    return ImageEnhance.Brightness(image).enhance(share)


def washed_out(image, share):
    return Image.blend(Image.new("RGB", image.size, "white"), image, share)


def card(rng):
    """One colour or a gradient, perhaps with a few words."""
    size = [(256, 256), (400, 300), (500, 374), (1200, 800)][rng.integers(4)]
    colours = rng.integers(256, size=(2 if rng.random() < 0.25 else 1, 1, 3), dtype=np.uint8)
    image = Image.fromarray(colours).resize(size, Image.Resampling.BILINEAR)
    if rng.random() < 0.7:
        font = ImageFont.load_default(size[0] // rng.integers(8, 25))
        ink = "black" if colours.mean() > 128 else "white"
        middle = (size[0] / 2, size[1] / 2)
        ImageDraw.Draw(image).text(middle, "Photo not\navailable", ink, font, "mm")
    return image


def screenshot(rng, photo=None):
    """A bar, lines of text and buttons, light or dark, perhaps around a photo."""
    width, height = [(360, 640), (750, 1334), (1280, 720), (341, 256), (800, 600)][rng.integers(5)]
    paper, ink = [("white", "#222"), ("#f2f2f7", "#555"), ("#121212", "#ddd")][rng.integers(3)]
    image = Image.new("RGB", (width, height), paper)
    pen, line = ImageDraw.Draw(image), max(12, height // int(rng.integers(14, 40)))
    accent, font = tuple(rng.integers(200, size=3).tolist()), ImageFont.load_default(0.65 * line)
    pen.rectangle((0, 0, width, 2 * line), accent)
    left = line + (width // 5 if width > height and rng.random() < 0.5 else 0)
    pen.rectangle((0, 2 * line, left - line, height), "#8a8f98")
    for top in range(3 * line, height - line, line):
        if rng.random() < 0.1:
            pen.rounded_rectangle((left, top, left + 5 * line, top + 0.8 * line), 4, accent)
        elif rng.random() < 0.85:
            pen.text((left, top), " ".join(rng.choice(WORDS, rng.integers(2, 14))), ink, font)
    if photo:
        image.paste(photo.resize((width - left - line, height * 2 // 5)), (left, 4 * line))
    return image
