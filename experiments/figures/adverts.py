"""Draws synthetic adverts, menus and receipts, for the head that finds text.

`advert` and `without_text` give what the head is fitted on. The rest is only for measuring it:
`other_advert` draws with another library, in other fonts, words and layouts.
"""

import io
from functools import cache

import numpy as np
from matplotlib import font_manager
from matplotlib.figure import Figure
from numpy.random import Generator
from PIL import Image, ImageDraw, ImageFilter, ImageFont

SLOGANS = [
    *("50% off", "Order now", "Happy hour", "Free delivery", "2 for 1", "Only $4.99", "New menu"),
    *("Grand opening", "Call 555 0142", "www.eat-here.com", "Book your table today", "Sale"),
    *("Menú del día 12 €", "Oferta", "Jetzt bestellen", "Livraison gratuite", "Скидка 20%"),
    *("Follow us @tastyplace", "Best in town!", "Live music every Friday", "We are hiring"),
    *("Fresh and homemade", "Open daily 9 to 5", "Merry Christmas", "Use the code SAVE10"),
    *("Kids eat free on Sundays", "When you finally get lunch", "Easy recipe in 10 minutes"),
]
OTHER_SLOGANS = [
    *("Weekend special", "Buy one, get one", "Brunch is back", "Lunch deal £6", "Try it today"),
    *("Promo 3x2", "Win a voucher", "Tel. 020 7946 0000", "Now on the app", "Summer party 21 June"),
]
DISHES = ["Soup of the day", "Caesar salad", "Fish and chips", "Burger", "Lasagne", "Espresso"]
COLOURS = ["white", "white", "black", "yellow", "red", "#ffd54f", "#1565c0", "#2e7d32", "#e91e63"]
FAMILIES = ("DejaVu S", "Liberation", "Nimbus", "Z003", "URW Gothic")
OTHER_FAMILIES = ("STIXGeneral", "URW Bookman", "C059", "P052")


@cache
def fonts(families: tuple[str, ...]) -> list[str]:
    installed = font_manager.fontManager.ttflist
    usable = [f for f in installed if f.name.startswith(families) and "Display" not in f.name]
    return sorted({font.fname for font in usable})


def advert(photo: Image.Image, rng: Generator) -> Image.Image:
    """Write one to three blocks of text over a photo, bare or on a shape."""
    picture = _enlarge(photo, rng)
    for number in range(rng.choice([1, 1, 1, 2, 3])):
        _write(picture, rng, rng.uniform(0.04 if number else 0.055, 0.15))
    return _save_again(picture, rng)


def without_text(photo: Image.Image, rng: Generator) -> Image.Image:
    """Do to a photo what `advert` does, bar the text. A photographer's small mark is no advert."""
    picture, kind = _enlarge(photo, rng), rng.integers(4)
    pen, (width, height) = ImageDraw.Draw(picture, "RGBA"), picture.size
    if kind == 0:
        pen.rectangle((0, 0, width, height), None, rng.choice(COLOURS[:3]), height // 20)
    elif kind == 1:
        font = ImageFont.truetype(rng.choice(fonts(FAMILIES)), height * rng.uniform(0.02, 0.035))
        pen.text((0.98 * width, 0.98 * height), "© J. Doe 2014", "#ffffffbb", font, "rb")
    return _save_again(picture, rng)


def _write(picture: Image.Image, rng: Generator, size: float) -> None:
    pen, (width, height) = ImageDraw.Draw(picture, "RGBA"), picture.size
    text = "\n".join(rng.choice(SLOGANS, rng.choice([1, 1, 1, 1, 2, 3])))
    text = [text, text.upper(), text.replace(" ", "\n", 1)][rng.integers(3)]
    font = ImageFont.truetype(rng.choice(fonts(FAMILIES)), size * height)
    across, down = pen.textbbox((0, 0), text, font)[2:]
    font = font.font_variant(size=font.size * min(1, 0.94 * width / across, 0.8 * height / down))
    across, down = pen.textbbox((0, 0), text, font)[2:]
    x, y = rng.uniform(0, width - across), rng.beta(0.6, 0.6) * (height - down)
    ink, ground = rng.choice(sorted(set(COLOURS)), 2, replace=False)
    ink = ink if rng.random() < 0.6 or ground == "white" else "white"
    fill = (*Image.new("RGB", (1, 1), ground).getpixel((0, 0)), rng.choice([130, 190, 255, 255]))
    shape, margin = rng.integers(8), 0.4 * font.size
    box = np.array([x - margin, y - margin, x + across + margin, y + down + margin])
    if shape == 0:
        pen.rectangle((0, box[1], width, box[3]), fill)
    elif shape == 1:
        pen.rounded_rectangle(tuple(box), margin * rng.integers(2), fill)
    elif shape == 2:
        pen.ellipse(tuple(box + np.array([-1, -2, 1, 2]) * margin), fill)
    elif shape == 3:
        pen.rectangle((box[0], 0, box[2], height), fill)
    outline = round(font.size / 16) if shape == 4 else 0
    pen.text((x, y), text, ink, font, align="center", stroke_width=outline, stroke_fill=ground)


def other_advert(photo: Image.Image, rng: Generator) -> Image.Image:
    figure = Figure(figsize=(5, 5 * photo.height / photo.width))
    axes = figure.add_axes((0, 0, 1, 1))
    axes.imshow(photo)
    axes.axis("off")
    for y in rng.choice([0.12, 0.5, 0.86], rng.integers(1, 3), replace=False):
        style = rng.choice(["", "", "sawtooth", "rarrow", "round4"])
        ink, ground = rng.permutation(["white", rng.choice(["crimson", "navy", "darkorange"])])
        figure.text(
            *(rng.uniform(0.4, 0.6), y, rng.choice(OTHER_SLOGANS)),
            font=font_manager.FontProperties(fname=rng.choice(fonts(OTHER_FAMILIES))),
            size=rng.uniform(18, 36),
            color=ink,
            ha="center",
            va="center",
            rotation=rng.choice([0, 0, 8, -12]),
            bbox={"boxstyle": style, "color": ground} if style else None,
        )
    figure.savefig(file := io.BytesIO(), format="jpeg")
    return Image.open(file).convert("RGB")


def menu_or_receipt(photo: Image.Image, rng: Generator) -> Image.Image:
    """Lay a printed sheet askew on a blurred photo, as if on a table."""
    is_menu = rng.random() < 0.5
    paper, ink = ("#222", "white") if is_menu and rng.random() < 0.3 else ("#f1ece0", "#333")
    sheet = Image.new("RGBA", (520 if is_menu else 340, 700), paper)
    pen, face = ImageDraw.Draw(sheet), rng.choice(fonts(OTHER_FAMILIES))
    title, small = (ImageFont.truetype(face, size) for size in (44, 20))
    pen.text((sheet.width / 2, 50), "Luigi's", ink, title, "mm")
    for top in range(110, 660, rng.integers(28, 48)):
        pen.text((24, top), ("" if is_menu else "1 x ") + rng.choice(DISHES), ink, small)
        pen.text((sheet.width - 24, top), f"{rng.uniform(2, 20):.2f}", ink, small, "ra")
    sheet = sheet.rotate(rng.uniform(-12, 12), Image.Resampling.BICUBIC, expand=True)
    table = photo.resize((rng.integers(640, 1000), 800)).filter(ImageFilter.GaussianBlur(6))
    table.paste(sheet, ((table.width - sheet.width) // 2, 10), sheet)
    return _save_again(table, rng)


def _enlarge(photo: Image.Image, rng: Generator) -> Image.Image:
    factor = rng.choice([1, 1.5, 2.5])
    return photo.resize((round(factor * photo.width), round(factor * photo.height)))


def _save_again(picture: Image.Image, rng: Generator) -> Image.Image:
    picture.save(file := io.BytesIO(), "JPEG", quality=int(rng.integers(60, 95)))
    return Image.open(file).convert("RGB")
