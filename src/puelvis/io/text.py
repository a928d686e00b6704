"""Reads files that people write: text in any encoding, packed or not, and TOML."""

import codecs
import io
import logging
import math
import re
import tomllib
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, TextIO

from puelvis.core.errors import InputError, brief, some

log = logging.getLogger(__name__)

COMPRESSIONS = (".tar.gz", ".tar.bz2", ".tar.xz", ".tar", ".gz", ".bz2", ".zip", ".xz", ".zst")

_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF8: "utf-8-sig",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
_LEGACY = ["cp1252", "mac_roman", "cp1251"]
"""Likeliest first. Given more to choose from, the detector takes Spanish for Polish or Korean."""
_CLEARLY_NEATER = 0.2


def unpacked_limit(path: Path) -> int:
    """Return the most bytes that a packed file may unpack to. Real tables shrink 5 to 30 times."""
    return max(32 * 2**20, 200 * path.stat().st_size)


def check_unpacked(path: Path, size: int) -> None:
    if size > unpacked_limit(path):
        raise InputError(
            f"{path} unpacks to more than 32 MB and 200 times its size, which is the limit. If it "
            "is a real table, save it as plain .csv."
        )


def read_bytes(path: Path) -> bytes:
    """Read a file, and unpack it if its name says that it is packed."""
    if not path.name.lower().endswith(COMPRESSIONS):
        return path.read_bytes()
    import pyarrow
    from pandas.io.common import get_handle

    data = bytearray()
    try:
        # pandas would take a cut .zst for a shorter table.
        source = pyarrow.input_stream(path, "zstd") if path.suffix.lower() == ".zst" else path
        with get_handle(source, "rb", compression="infer", is_text=False) as opened:
            while len(data) <= unpacked_limit(path) and (piece := opened.handle.read(2**22)):
                data += piece
    except Exception as error:  # Each compression has errors of its own.
        raise InputError(f"{path} cannot be unpacked: {brief(error)} Save it again.") from error
    check_unpacked(path, len(data))
    return bytes(data)


def read_text(path: Path, encoding: str | None = None) -> str:
    """Read Unicode text as it is, and any other with a warning that names the encoding taken."""
    data = read_bytes(path)
    if data.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"PAR1", b"\x1f\x8b")):
        raise InputError(
            f"{path} is no text, but a workbook, Parquet or packed file. Save it as what its name "
            "says, or as .xlsx, .parquet or .csv.gz."
        )
    marked = next((name for mark, name in _MARKS.items() if data.startswith(mark)), None)
    name = marked or encoding or _unmarked_unicode(data)
    try:
        text = data.decode(name)
    except LookupError as error:
        raise InputError(f"--encoding {name} is unknown. Name one such as cp1251.") from error
    except UnicodeDecodeError as error:
        legacy = None if encoding or name != "utf-8" else _legacy_encoding(data, path)
        if not legacy:
            line = data[: error.start].count(b"\n") + 1
            raise InputError(
                f"{path}, line {line}: the text is not {name}: it is damaged or mixes encodings. "
                "Save it as UTF-8, or name its --encoding."
            ) from error
        text = data.decode(legacy)
    text = text.replace("\ufeff", "").rstrip("\x1a\x00")
    if fence := re.match(r"\s*```\w*", text):  # Pasted from Markdown.
        return text[fence.end() :].rstrip().removesuffix("```")
    return text


def text_opener(path: Path, encoding: str | None) -> Callable[[], TextIO]:
    """Return a way to read a file's lines, any number of times. Plain UTF-8 stays on the disk."""
    if not encoding and _is_plain_utf8(path):
        return partial(path.open, encoding="utf-8-sig")
    data = read_text(path, encoding).encode()
    return lambda: io.TextIOWrapper(io.BytesIO(data), encoding="utf-8")


def _is_plain_utf8(path: Path) -> bool:
    """Whether `read_text` would only decode the file."""
    if not path.is_file() or path.name.lower().endswith(COMPRESSIONS):
        return False
    with path.open("rb") as file, suppress(UnicodeDecodeError):
        pieces = codecs.iterdecode(iter(partial(file.read, 2**22), b""), "utf-8-sig")
        return not any(mark in text for text in pieces for mark in ("\ufeff", "\x1a", "\0", "```"))
    return False


def _unmarked_unicode(data: bytes) -> str:
    even, odd = data[:200:2].count(0), data[1:200:2].count(0)
    if even + odd <= len(data[:200]) // 4:
        return "utf-8"
    return "utf-16-le" if odd > even else "utf-16-be"


def _legacy_encoding(data: bytes, path: Path) -> str | None:
    """Name the encoding, unless part of the file is UTF-8: that would split one id in two."""
    from charset_normalizer import from_bytes

    # Only the cells with such bytes tell, and among thousands of others they would be drowned.
    cells = [cell for cell in dict.fromkeys(re.split(rb"[,;|\t\r\n]", data)) if not cell.isascii()]
    if any(cell.decode(errors="ignore").encode() == cell for cell in cells):
        return None
    sample = b"\n".join(cells)
    mess = {
        name: match.chaos
        for match in from_bytes(sample, cp_isolation=_LEGACY, threshold=100)
        for name in match.could_be_from_charset
    }
    # It can tell a word of another alphabet, but not which accent or sign a lone byte is.
    margin = _CLEARLY_NEATER if re.search(rb"[\xc0-\xff]{3}", sample) else math.inf
    for name in _LEGACY:
        if name in mess and mess[name] <= min(mess.values()) + margin:
            log.warning(
                f"{path} is not UTF-8. It was read as {name}, which gives "
                f"{some(cell[:40].decode(name) for cell in cells)}. If that is wrong, save it as "
                "UTF-8 or name its --encoding, such as cp1250, cp1251 or mac_roman."
            )
            return name
    return None


def read_toml(path: Path) -> dict[str, Any]:
    if not path.exists():
        raise InputError(f"{path} does not exist.")
    text = re.sub(r"\r+\n|\r", "\n", read_text(path))
    try:
        return tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        pasted = re.search("[\xa0\u2018\u2019\u201c\u201d]", text)
        hint = " Retype its no-break spaces and curly quotes." if pasted else ""
        raise InputError(f"{path} is not valid TOML: {brief(error)}{hint}") from error
