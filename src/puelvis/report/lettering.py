"""Keeps users' names readable in figures."""

import logging
from functools import cache

from matplotlib import get_cachedir
from matplotlib.figure import Figure
from matplotlib.font_manager import findfont, fontManager, get_font
from matplotlib.text import Text

from puelvis.io.text_table import one_line

log = logging.getLogger(__name__)

_USUAL = "DejaVu Sans"


def literal(text: object) -> str:
    """Keep Matplotlib from reading a name as mathematics."""
    return one_line(str(text)).replace("$", r"\$")


def typeset(figure: Figure) -> None:
    """Give each text a font that has its letters, or else spell them out: never empty boxes."""
    for text in figure.findobj(Text):
        words = text.get_text()
        if words.isascii() or not (lacking := _lacking(findfont(_USUAL), words)):
            continue
        if family := _font_with(lacking):
            text.set_fontfamily([_USUAL, family])
        else:
            text.set_text(words.translate({ord(letter): ascii(letter)[1:-1] for letter in lacking}))


@cache
def _font_with(letters: str) -> str | None:
    for font in fontManager.ttflist:
        # Matplotlib's last resort has a box for every letter.
        if not font.name.startswith("Last Resort") and not _lacking(font.fname, letters):
            return font.name
    log.warning(
        f"No font here can draw {letters!r} in a PDF or PNG. Install one, such as Noto, and "
        f"delete Matplotlib's list of fonts in {get_cachedir()}."
    )
    return None


def _lacking(font: str, text: str) -> str:
    letters = get_font(font).get_charmap()
    return "".join(letter for letter in text if ord(letter) not in letters and letter != "\n")
