"""The server's log of impressions and clicks: a folder of three tables in JSON lines.

    impressions/   one row for each first pick
    requests/      the options that a call gave for all its pairs, where it gave any
    events/        clicks, each with the id of its impression

A writer has one file an hour in each, such as `2027-01-31T09-5f0c2a1b.jsonl`, and only appends
to it. Whoever writes, rewrites or deletes a file holds the folder's lock. Readers need none.
A site may pack old files, and copy in those of other machines.
"""

import json
import lzma
import os
import secrets
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial
from itertools import compress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json
from filelock import FileLock
from pydantic_core import to_json

from puelvis.core.arrays import BoolArray
from puelvis.core.errors import InputError, as_input_error, brief, log, some
from puelvis.io.files import atomic, check_format, sweep

FORMAT = 1
COLUMNS = ("time", "user", "item", "photo", "generation", "position", "propensity", "clicked")
MAX_WAITING_BYTES = 64 * 2**20
"""Rows wait in memory while the disk refuses them. Beyond this, new ones are dropped."""

_TABLES = ("requests", "impressions", "events")
"""In the order of writing, so that a row never refers to one that a crash has lost."""
_TYPES = {
    "format": pa.int32(),
    "time": pa.timestamp("ms", "UTC"),
    "position": pa.int32(),
    "propensity": pa.float64(),
    "uploads": pa.bool_(),
}
_BLOCK_BYTES = 32 * 2**20
_ENDINGS = (".jsonl", ".jsonl.gz", ".jsonl.bz2", ".jsonl.xz", ".jsonl.zst")
_ARCHIVES = (".jsonl", ".tar", ".tgz", ".zip", ".7z", ".gz", ".bz2", ".xz", ".zst")
_UNREADABLE = OSError, EOFError, lzma.LZMAError
_HOUR = "%Y-%m-%dT%H"

IsForgotten = Callable[[pd.Series], BoolArray]
Options = Mapping[str, Any] | None


class Impression(NamedTuple):
    impression: str
    user: str
    item: str
    photo: str
    position: int | None
    propensity: float | None
    options: Options = None
    """Those that this pair had for itself."""


class Log:
    """Collects rows in memory, so that no request waits for the disk. `flush` writes them."""

    def __init__(self, folder: Path) -> None:
        self.folder, self._writer = folder, secrets.token_hex(4)
        self.dropped = 0
        """How many impressions and events were lost because too many were waiting."""
        self._waiting: dict[str, deque[bytes]] = {table: deque() for table in _TABLES}
        self._taken_bytes = self._written_bytes = 0  # Two, so that no two threads change one.
        self._flushing = threading.Lock()

    def served(
        self,
        shown: Sequence[Impression],
        generation: str,
        options: Options = None,
        uploads: bool = False,
    ) -> None:
        """Note the first picks of one call, and the options that held for all of them."""
        call = {"format": FORMAT, "time": _now(), "request": secrets.token_hex(8)}
        about = call | {"generation": generation, "uploads": uploads}
        rows = [about | each._asdict() | {"options": _as_text(each.options)} for each in shown]
        if self._has_room(rows):
            if options:
                self._take("requests", [call | {"options": _as_text(options)}])
            self._take("impressions", rows)

    def clicked(self, impressions: Iterable[str]) -> None:
        start = {"format": FORMAT, "time": _now(), "event": "click"}
        if self._has_room(rows := [start | {"impression": name} for name in impressions]):
            self._take("events", rows)

    def _has_room(self, rows: list[dict[str, Any]]) -> bool:
        if self._taken_bytes - self._written_bytes > MAX_WAITING_BYTES:
            self.dropped += len(rows)
            return False
        return bool(rows)

    def _take(self, table: str, rows: list[dict[str, Any]]) -> None:
        lines = b"\n".join(map(to_json, rows)) + b"\n"
        self._taken_bytes += len(lines)
        self._waiting[table].append(lines)

    def flush(self) -> None:
        """Write what waits. After an OSError the files are whole, and the rows still wait."""
        with self._flushing:
            counts = {table: len(self._waiting[table]) for table in reversed(_TABLES)}
            for table in filter(counts.get, _TABLES):
                waiting = self._waiting[table]
                taken = [waiting.popleft() for _ in range(counts[table])]
                name = f"{datetime.now(UTC):{_HOUR}}-{self._writer}.jsonl"
                try:
                    (self.folder / table).mkdir(parents=True, exist_ok=True)
                    with _lock(self.folder):
                        _append(self.folder / table / name, b"".join(taken))
                except OSError:
                    waiting.extendleft(reversed(taken))
                    raise
                self._written_bytes += sum(map(len, taken))


def _as_text(options: Options) -> str:
    """A column whose values change their shape trips readers up."""
    return to_json(options).decode() if options else "{}"


def _now() -> str:
    return datetime.now(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def _lock(folder: Path) -> FileLock:
    return FileLock(folder / ".lock", mode=0o666)  # Root's must not shut the server out.


def _append(path: Path, lines: bytes) -> None:
    with path.open("ab", buffering=0) as file:
        size, rest = file.tell(), memoryview(lines)
        try:
            while rest:
                rest = rest[file.write(rest) :]
            os.fsync(file.fileno())
        except OSError:
            file.truncate(size)
            if not size:
                path.unlink()
            raise


def prepare_log(folder: Path) -> None:
    """Make the folder, and clear away what a killed writer left half done."""
    (folder / "impressions").mkdir(parents=True, exist_ok=True)
    with _lock(folder):
        for table in _TABLES:
            sweep(folder / table)
            for path in (folder / table).glob("????-??-??T??-*.jsonl"):
                _mend_end(path)


def read_secret(folder: Path) -> str:
    """Return a random text that all who write this log share, unless the disk refuses it."""
    secret, path = secrets.token_hex(), folder / ".secret"
    with suppress(OSError), _lock(folder):
        if path.exists():
            return path.read_text()
        with atomic(path) as scratch:
            scratch.touch(0o600)
            scratch.write_text(secret)
    return secret


def _mend_end(path: Path) -> None:
    with path.open("rb") as file:
        file.seek(max((size := path.stat().st_size) - 1, 0))
        if file.read(1) == b"\n":
            return
        file.seek(0)
        last = b"".join(deque(file, maxlen=1))
    if len(last) == size and not _is_row(last):
        path.unlink()
    elif not _is_row(last):
        os.truncate(path, size - len(last))


def expire_log(folder: Path, days: float) -> None:
    """Delete the files of the hours that ended more than so many days ago."""
    oldest = datetime.fromtimestamp(max(time.time() - days * 86_400, 0), UTC).strftime(_HOUR)
    for table in _TABLES:
        for path in (folder / table).rglob("????-??-??T??-*.jsonl*"):
            if path.name < oldest:
                with _lock(folder):
                    path.unlink(missing_ok=True)


def forget_in_log(folder: Path, is_forgotten: IsForgotten, since: float = 0) -> int:
    """Erase some users' impressions, with their requests and clicks, and return how many.

    Files that have been here unchanged `since` that time are passed over. Those that cannot be
    read or rewritten are named in an error, after all the others are clean.
    """
    failures = dict.fromkeys(_foreign_files(folder), "It is no file of the log.")
    impressions, requests, affected = set[str](), set[str](), set[Path]()

    def for_each(paths: Iterable[Path], step: Callable[[Path], None]) -> None:
        for path in paths:
            try:
                step(path)
            except (OSError, InputError) as error:
                failures[path] = brief(error.__cause__ or error)

    def search(path: Path) -> None:
        for lines in _read_blocks(path):
            rows = _parse([(path, lines)], ["user", "impression", "request"])
            users = rows["user"].combine_chunks().dictionary_encode(null_encoding="encode")
            is_theirs = is_forgotten(users.dictionary.to_pandas())[users.indices.to_numpy()]
            is_damaged = len(rows) < max(lines.count(b"\n"), 1)  # Such a line may be theirs.
            if is_theirs.any() or is_damaged:
                affected.add(path)
                theirs, others = rows.filter(is_theirs), rows.filter(~is_theirs)
                impressions.update(theirs["impression"].to_pylist())
                # What a call asked for several users at once is kept for the others.
                requests.update({*theirs["request"].to_pylist()} - {*others["request"].to_pylist()})

    for_each(_files(folder, "impressions", since), search)
    # Impressions go last: they alone tell whose the other rows are, should this be interrupted.
    for paths, column, values in [
        (_files(folder, "requests") if requests else [], "request", requests),
        (_files(folder, "events") if impressions else [], "impression", impressions),
        (sorted(affected), "impression", impressions),
    ]:
        for_each(paths, partial(_remove_rows, folder, column, pa.array(values, pa.string())))
    if failures:
        raise InputError(
            "These files may still hold rows of a forgotten user. Mend, unpack or delete them, and "
            "run forget-user again." + "".join(f"\n  {p}: {why}" for p, why in failures.items())
        )
    return len(impressions)


def _foreign_files(folder: Path) -> list[Path]:
    """Find what may hold rows and is no table's file, such as an archive of old hours."""
    found = []
    for parent, _, names in os.walk(folder):
        is_table = Path(parent).relative_to(folder).parts[:1] in [(table,) for table in _TABLES]
        for name in names:
            is_foreign = not name.endswith(_ENDINGS) if is_table else name.endswith(_ARCHIVES)
            if is_foreign and not name.startswith("."):
                found.append(Path(parent, name))
    return found


def _remove_rows(folder: Path, column: str, values: pa.Array, path: Path) -> None:
    """Rewrite a file without the rows that hold one of the values, and without damaged lines."""

    def filter_blocks() -> Iterator[tuple[bytes, bytes]]:
        for lines in _read_blocks(path):
            rows = _parse([(path, lines)], [column])
            is_kept = ~pc.is_in(rows[column], values).to_numpy()
            each = lines.splitlines(keepends=True)
            whole = each if len(each) == len(rows) else filter(_is_row, each)
            yield lines, b"".join(compress(whole, is_kept))

    if all(old == new for old, new in filter_blocks()):
        return
    with _lock(folder):
        with atomic(path) as scratch, _open(scratch, "wb") as file:
            size = sum(file.write(new) for _, new in filter_blocks())
        if not size:
            path.unlink()


def read_log(folder: Path, columns: Sequence[str] = COLUMNS) -> pd.DataFrame:
    """Return one row for each impression's id, with `clicked`. A call's rows keep their order.

    Text comes as categories. There are also the columns `impression` and `request`; `options`, the
    JSON of all keywords that held for the pair; and `uploads`, whether the request brought photos.
    """
    if foreign := _foreign_files(folder):
        log.warning(f"Passed over {some(map(str, foreign))}: only {', '.join(_ENDINGS)} are read.")
    stored = {*columns, *["request"] * ("options" in columns)} - {"clicked"}

    def compact(rows: pa.Table) -> pa.Table:
        kept = {name: rows[name].combine_chunks() for name in stored}
        for name in stored - {"impression", *_TYPES}:
            kept[name] = kept[name].dictionary_encode()
        return pa.table(kept | {"key": _hash(rows["impression"])})

    blocks = map(compact, _read_table(folder, "impressions", [*stored | {"impression"}]))
    types = {pa.int32(): pd.Int32Dtype()}
    frame = pa.concat_tables(blocks).to_pandas(types_mapper=types.get, split_blocks=True)
    if (is_repeat := frame["key"].duplicated()).any():  # An hour may be there plain and packed.
        frame = frame[~is_repeat].reset_index(drop=True)

    events = pa.concat_tables(_read_table(folder, "events", ["impression", "event"]))
    clicked = events["impression"].filter(pc.equal(events["event"], "click"))
    frame["clicked"] = frame["key"].isin(_hash(clicked))
    if "options" in stored:
        requests = pa.concat_tables(_read_table(folder, "requests", ["request", "options"]))
        frame["options"] = _all_options(frame, requests)
    return frame[list(columns)]


def _hash(ids: pa.ChunkedArray) -> np.ndarray:
    """Hashes take a quarter of the ids' memory."""
    return pd.util.hash_array(ids.to_numpy(), categorize=False)


def _all_options(frame: pd.DataFrame, requests: pa.Table) -> pd.Categorical:
    """Lay each pair's own options over its call's. Each distinct combination is merged once."""

    def merge(shared: str, own: str) -> str:
        return shared if own == "{}" else to_json(json.loads(shared) | json.loads(own)).decode()

    of_calls = requests.to_pandas().drop_duplicates("request").set_index("request")["options"]
    calls = frame["request"].cat
    shared = pd.Categorical(of_calls.reindex(calls.categories, fill_value="{}")).take(calls.codes)
    combinations = frame.assign(shared=shared).groupby(["shared", "options"], observed=True)
    merged = pd.Categorical([merge(*texts) for texts in combinations.size().index])
    return merged.take(combinations.ngroup().to_numpy())


def _files(folder: Path, table: str, since: float = 0) -> list[Path]:
    def has_changed(path: Path) -> bool:
        with suppress(FileNotFoundError):  # A copy may keep an old mtime, but not its ctime.
            return max((status := path.stat()).st_mtime, status.st_ctime) >= since
        return False

    paths = sorted((folder / table).rglob("[!.]*"), key=str)
    return [p for p in paths if p.name.endswith(_ENDINGS) and (not since or has_changed(p))]


def _read_table(folder: Path, table: str, names: list[str]) -> Iterator[pa.Table]:
    """Small files are parsed together, since a call to the parser costs as much as 500 rows."""
    blocks, size = [], 0
    for path in _files(folder, table):
        for lines in _read_blocks(path):
            if lines.endswith(b"\n"):  # Otherwise it is still being written.
                blocks.append((path, lines))
            if (size := size + len(lines)) >= _BLOCK_BYTES:
                yield _parse(blocks, names)
                blocks, size = [], 0
    yield _parse(blocks, names)


def _open(path: Path, mode: str) -> Any:
    """Arrow unpacks .gz, .bz2 and .zst by itself."""
    if path.suffix == ".xz":
        return lzma.open(path, mode)
    return pa.input_stream(path) if mode == "rb" else pa.output_stream(path)


def _read_blocks(path: Path) -> Iterator[bytes]:
    """Yield blocks of whole lines. A last line that is cut off comes alone, with no newline."""
    rest = b""
    damage = as_input_error(_UNREADABLE, f"Cannot read {path}", "Mend or remove it.")
    with damage, suppress(FileNotFoundError), _open(path, "rb") as file:  # It may expire meanwhile.
        while more := file.read(_BLOCK_BYTES):
            lines, end, rest = (rest + more).rpartition(b"\n")
            if end:
                yield lines + end
    if rest:
        yield rest + b"\n" * _is_row(rest)


def _parse(blocks: Sequence[tuple[Path, bytes]], names: list[str]) -> pa.Table:
    """Parse blocks as one. Where that fails, parse each, to name the file at fault."""
    schema = pa.schema({name: _TYPES.get(name, pa.string()) for name in ("format", *names)})
    if not (lines := b"".join(lines for _, lines in blocks)):
        return schema.empty_table()
    reading = pyarrow.json.ReadOptions(use_threads=False, block_size=len(lines) + 1)
    parsing = pyarrow.json.ParseOptions(schema, unexpected_field_behavior="ignore")
    try:
        rows = pyarrow.json.read_json(pa.BufferReader(lines), reading, parsing)
        check_format({"format": pc.max(rows["format"]).as_py() or FORMAT}, FORMAT, blocks[0][0])
        return rows
    except (pa.ArrowInvalid, InputError) as error:
        if len(blocks) > 1:
            return pa.concat_tables(_parse([block], names) for block in blocks)
        path, each = blocks[0][0], lines.splitlines(keepends=True)
        whole = [*filter(_is_row, each)]
        for line in whole:
            check_format(json.loads(line), FORMAT, path)
        if len(whole) == len(each) or (len(each) > 1 and not whole):
            raise InputError(f"{path} is damaged: {brief(error)}") from error
        log.warning(f"Passed over {len(each) - len(whole):,} damaged lines of {path}.")
        return _parse([(path, b"".join(whole))], names)


def _is_row(line: bytes) -> bool:
    try:
        return isinstance(json.loads(line), dict)
    except ValueError:
        return False
