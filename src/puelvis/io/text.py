"""Reads text files, packed or not, and TOML."""

import logging
import math
import re
import tomllib
from pathlib import Path
from typing import Any

from puelvis.core.errors import InputError, brief

log = logging.getLogger(__name__)

COMPRESSIONS = (".tar.gz", ".tar.bz2", ".tar.xz", ".tar", ".gz", ".bz2", ".zip", ".xz", ".zst")

_ENCODINGS = ["utf_8", "utf_32", "utf_16", "cp1252"]
"""The first that fits is taken. With more to choose from, Spanish passes for Polish."""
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
    data = read_bytes(path)
    if data.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"PAR1", b"\x1f\x8b")):
        raise InputError(
            f"{path} is no text, but a workbook, Parquet or packed file. Save it as what its name "
            "says, or as .xlsx, .parquet or .csv.gz."
        )
    # One --encoding serves all the tables of a command, so a byte-order mark overrules it.
    has_mark = data.startswith((b"\xef\xbb\xbf", b"\xff\xfe", b"\xfe\xff"))
    try:
        text = data.decode(encoding) if encoding and not has_mark else _decode(data, path)
    except LookupError as error:
        raise InputError(f"--encoding {encoding} is unknown. Name one such as cp1251.") from error
    except UnicodeDecodeError as error:
        line = data[: error.start].count(b"\n") + 1
        raise InputError(f"{path}, line {line}: the text is not {encoding}.") from error
    for line_end in ("\r\r\n", "\r\n", "\r") if "\r" in text else ():
        text = text.replace(line_end, "\n")
    return text.replace("\ufeff", "").rstrip("\x1a\0")


def _decode(data: bytes, path: Path) -> str:
    from charset_normalizer import from_bytes

    fits = from_bytes(data, cp_isolation=_ENCODINGS, threshold=math.inf, preemptive_behaviour=False)
    match = min(fits, key=lambda fit: _ENCODINGS.index(fit.encoding), default=None)
    advice = "save it as UTF-8, or name its --encoding, such as cp1250, cp1251 or mac_roman."
    if match is None or (match.encoding == "cp1252" and _NOT_WINDOWS_1252.search(data)):
        raise InputError(
            f"{path} is neither Unicode nor Windows-1252, or it mixes encodings: {advice}"
        )
    if match.encoding == "cp1252":
        log.warning(f"{path} is not UTF-8, and was read as cp1252. If that is wrong, {advice}")
    return str(match)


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
