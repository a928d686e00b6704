"""Files that are either whole or absent, and that say which format they are in."""

import json
import os
import re
import shutil
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from puelvis.core.errors import InputError

_SCRATCH = ".*.partial.*"


def as_path(given: str | os.PathLike[str]) -> Path:
    """Read a path that a user gave. No shell expands a ~ in Python, or in --out=~/file."""
    return Path(os.path.expanduser(given))  # noqa: PTH111 (pathlib's refuses the file "~draft")


def optional_path(given: str | os.PathLike[str] | None) -> Path | None:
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
    with atomic(path) as scratch:
        scratch.write_text(text, encoding="utf-8", errors="backslashreplace", newline="")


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
    try:
        value = json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is damaged: it is not valid JSON ({error}).") from error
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
