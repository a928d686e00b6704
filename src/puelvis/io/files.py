"""Files: read as text, written whole or not at all, and marked with their format."""

import json
import math
import os
import re
import shutil
import tomllib
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from puelvis.core.errors import InputError, as_input_error, brief, log

StrPath = str | os.PathLike[str]
_SCRATCH = ".*.partial.*"


def as_path(given: StrPath) -> Path:
    """Read a path that a user gave. No shell expands a ~ in Python, or in --out=~/file."""
    return Path(os.path.expanduser(given))  # noqa: PTH111 (pathlib's refuses the file "~draft")


def optional_path(given: StrPath | None) -> Path | None:
    return as_path(given) if given else None


def as_file_name(text: str) -> str:
    """Escape what a file's name cannot hold. MLflow would decode a %, so a + stands for it."""
    return re.sub(r"[^\w @.-]|^\.", lambda found: f"+{ord(found[0]):02X}", text)


def is_ours(path: Path, mark: str) -> bool:
    """Tell whether a file holds `mark`, a regular expression for something that only we write."""
    return path.is_file() and bool(re.search(mark.encode(), path.read_bytes()))


def check_ours(path: Path, mark: str, what: str) -> None:
    """Refuse to replace anything but a file that we wrote, such as a "report"."""
    if path.exists() and not is_ours(path, mark):
        raise InputError(
            f"{path} is no {what} of pu-elvis, and would be overwritten. Move it, or name another "
            "with --out."
        )


def check_writable(path: Path) -> None:
    """Refuse a path that cannot be written, before any work is spent on it."""
    nearest = path if path.is_dir() else next(filter(Path.exists, path.absolute().parents))
    if not (nearest.is_dir() and os.access(nearest, os.W_OK)):
        raise InputError(f"Cannot write {path}: {nearest} is not a folder that you may write.")


def copy_owner(source: Path, target: Path) -> None:
    """Give `target` the owner of `source`, so that a command run as root locks nobody out."""
    with suppress(OSError, AttributeError):  # Only root may, and Windows has no owners.
        os.chown(target, source.stat().st_uid, source.stat().st_gid)


def _scratch_in(folder: Path, name: str) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    # The end of the name gives writers the format. All of a long one would not fit.
    return folder / f".{uuid.uuid4().hex[:8]}.partial.{name[-50:]}"


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a scratch path to write. It replaces `path` only if the block ends well."""
    if path.exists() and not path.is_file():
        raise InputError(f"{path} is a folder or a device. Name a file to write.")
    scratch = _scratch_in(path.parent, path.name)
    try:
        yield scratch
        with scratch.open("rb+") as written:
            os.fsync(written.fileno())
        copy_owner(path if path.exists() else path.parent, scratch)
        with suppress(OSError):  # A private file stays private.
            shutil.copymode(path, scratch)
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


@contextmanager
def new_folder(path: Path) -> Iterator[Path]:
    """Yield a scratch folder to fill. It becomes `path`, which must be absent or empty."""
    target = path.resolve()
    # An empty folder is filled, not replaced: Windows refuses that, as do mounts, and a shell
    # that stands in it would be left in a deleted one.
    fill = target.exists()
    if fill and not (target.is_dir() and all(p.match(_SCRATCH) for p in target.iterdir())):
        raise InputError(f"{path} already exists. Name a new folder, or remove that one first.")
    scratch = _scratch_in(target if fill else target.parent, target.name)
    scratch.mkdir()
    try:
        yield scratch
        if fill:
            for entry in sorted(scratch.iterdir()):
                entry.rename(target / entry.name)
        else:
            scratch.rename(target)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


@contextmanager
def exclusive(lock: Path, busy: str) -> Iterator[None]:
    """Hold a lock, or refuse at once with the message `busy`."""
    try:
        with FileLock(lock, blocking=False):
            yield
    except Timeout as error:
        raise InputError(f"{busy} Wait for it.") from error


def check_output(out: Path, *inputs: Path | None) -> None:
    """Refuse to write over one of a command's inputs, or over a file of one that is a folder."""
    written = out.resolve()
    places = [place for place in (written, *written.parents) if written.exists()]
    for read in filter(None, inputs):
        if written == read.resolve() or (read.exists() and any(map(read.samefile, places))):
            raise InputError(
                f"Writing {out} would overwrite {'part of ' if read.is_dir() else ''}{read}, which "
                "this command reads. Name another file."
            )


def write_text(path: Path, text: str) -> None:
    write_bytes(path, text.encode(errors="backslashreplace"))


def write_bytes(path: Path, data: bytes) -> bool:
    """Return whether the file changed. One that holds the same keeps its time, for rsync's sake."""
    if path.is_file() and path.stat().st_size == len(data) and path.read_bytes() == data:
        return False
    with atomic(path) as scratch:
        scratch.write_bytes(data)
    return True


def sweep(folder: Path) -> None:
    """Remove the scratch files that a killed process left. Hold the folder's lock meanwhile."""
    for scratch in filter(Path.is_file, folder.glob("." + "[0-9a-f]" * 8 + ".partial.*")):
        scratch.unlink()


def write_json(path: Path, value: object) -> None:
    write_text(path, json.dumps(value, indent=1, ensure_ascii=False) + "\n")


def read_json(path: Path) -> dict[str, Any]:
    """Read a JSON object, in whichever Unicode encoding it was saved."""
    with as_input_error((ValueError, RecursionError), f"{path} is damaged, or not valid JSON"):
        value = json.loads(path.read_bytes())
    if not isinstance(value, dict):
        raise InputError(f"{path} must hold a JSON object, {{...}}.")
    return value


def check_format(stored: Mapping[str, Any], newest: int, what: object) -> None:
    """Refuse what a later release wrote, since this one could misread it."""
    version = str(stored.get("format", 1)).removesuffix(".0")
    if not version.isdecimal():
        raise InputError(f"{what} is damaged: its format, {version[:60]}, is no whole number.")
    if int(version) > newest:
        raise InputError(
            f"{what} has format {version}, which is newer than this pu-elvis reads (up to "
            f"{newest}). Upgrade pu-elvis."
        )


def home(*, create: bool = True) -> Path:
    """Return the folder of local runs, studies and checkpoints."""
    folder = Path.cwd() / "mlruns"
    if create:
        folder.mkdir(exist_ok=True)
    return folder


def local_database(name: str) -> str:
    return "sqlite:///" + (home() / name).as_posix().replace("%", "%25").replace("?", "%3F")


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
    with as_input_error(Exception, f"{path} cannot be unpacked", "Save it again."):
        # pandas would take a cut .zst for a shorter table.
        source = pyarrow.input_stream(path, "zstd") if path.suffix.lower() == ".zst" else path
        with get_handle(source, "rb", compression="infer", is_text=False) as opened:
            while len(data) <= unpacked_limit(path) and (piece := opened.handle.read(2**22)):
                data += piece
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
