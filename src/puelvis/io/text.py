"""Reads text files, packed or not, and TOML."""

import math
import re
import tomllib
from pathlib import Path
from typing import Any

from puelvis.core.errors import InputError, brief, log

COMPRESSIONS = (".tar.gz", ".tar.bz2", ".tar.xz", ".tar", ".gz", ".bz2", ".zip", ".xz", ".zst")

_UNICODE = ["utf_8", "utf_32", "utf_16"]
_NOT_WINDOWS_1252 = re.compile(rb"[\xc0-\xff]{3}|[\xc2-\xdf][\x80-\xbf]|[\xe0-\xf4][\x80-\xbf]{2}")
"""A word of another alphabet, or a character of UTF-8. Windows-1252 would garble either."""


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
    """Read Unicode or Windows-1252, or else the `encoding` given, with \\n for every line end."""
    from charset_normalizer import from_bytes
    from charset_normalizer.utils import iana_name

    data = read_bytes(path)
    names = [iana_name(encoding, strict=False), *_UNICODE] if encoding else [*_UNICODE, "cp1252"]
    fits = from_bytes(data, cp_isolation=names, threshold=math.inf, preemptive_behaviour=False)
    # Not best(), which takes some UTF-8 for cp1252, such as a short table with a ™ in it.
    fit = min(fits, key=lambda fit: (not fit.bom, names.index(fit.encoding)), default=None)
    is_guess = not encoding and fit is not None and fit.encoding == "cp1252"
    advice = "save it as UTF-8, or name its --encoding, such as cp1250, cp1251 or mac_roman."
    if fit is None or (is_guess and _NOT_WINDOWS_1252.search(data)):
        raise InputError(
            f"{path} is no text in {encoding or 'Unicode or Windows-1252'}. It may be a workbook "
            f"or a packed file, or it mixes encodings. If it is text, {advice}"
        )
    if is_guess:
        log.warning(f"{path} is not UTF-8, and was read as cp1252. If that is wrong, {advice}")
    return str(fit).replace("\ufeff", "").replace("\r\n", "\n").replace("\r", "\n")


def read_toml(path: Path) -> dict[str, Any]:
    if not path.exists():
        raise InputError(f"{path} does not exist.")
    text = read_text(path)
    try:
        return tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        pasted = re.search("[\xa0\u2018\u2019\u201c\u201d]|```", text)
        hint = " Remove its no-break spaces, curly quotes and ``` fences." if pasted else ""
        raise InputError(f"{path} is not valid TOML: {brief(error)}{hint}") from error
