"""The server's log of impressions and clicks: a folder of three tables in JSON lines.

    impressions/   one row for each first pick
    requests/      the options that a call gave for all its pairs, where it gave any
    events/        clicks, each with the id of its impression

A writer has one file an hour in each, such as `2027-01-31T09-5f0c2a1b.jsonl`, and only appends
to it. Whoever writes, rewrites or deletes a file holds the folder's lock. Readers need none.
"""

import json
import logging
import os
import secrets
import threading
import time
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime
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
from puelvis.core.errors import InputError, brief, unknown_name
from puelvis.io.files import atomic, check_format

log = logging.getLogger(__name__)

FORMAT = 1
COLUMNS = ("time", "user", "item", "photo", "generation", "position", "propensity", "clicked")
MORE_COLUMNS = ("impression", "request", "options", "uploads")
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
_HOUR = "%Y-%m-%dT%H"

IsForgotten = Callable[[pd.Series], BoolArray]


class Impression(NamedTuple):
    id: str
    user: str
    item: str
    photo: str
    position: int | None
    propensity: float | None
    options: Mapping[str, Any] | None = None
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
        impressions: Sequence[Impression],
        generation: str,
        options: Mapping[str, Any] | None = None,
        *,
        uploads: bool = False,
    ) -> None:
        """Note the first picks of one call, and the options that held for all of them."""
        now, request = _now(), secrets.token_hex(8)
        rows = [
            {
                "format": FORMAT,
                "time": now,
                "impression": impression,
                "request": request,
                "user": user,
                "item": item,
                "photo": photo,
                "position": position,
                "propensity": propensity,
                "generation": generation,
                "uploads": uploads,
                # As text, since a column whose values change their shape trips readers up.
                "options": to_json(own).decode() if own else "{}",
            }
            for impression, user, item, photo, position, propensity, own in impressions
        ]
        if self._has_room(rows):
            if options:
                call = {"format": FORMAT, "time": now, "request": request}
                self._take("requests", [call | {"options": to_json(options).decode()}])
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


def _now() -> str:
    return datetime.now(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def _lock(folder: Path) -> FileLock:
    return FileLock(folder / ".lock")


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
            for scratch in (folder / table).glob(".*.partial.*"):
                scratch.unlink()
            for path in (folder / table).glob("????-??-??T??-*.jsonl"):
                _mend_end(path)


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
        for path in (folder / table).glob("????-??-??T??-*.jsonl*"):
            if path.name < oldest:
                with _lock(folder):
                    path.unlink(missing_ok=True)


def forget_in_log(folder: Path, is_forgotten: IsForgotten, since: float = 0) -> int:
    """Remove some users' impressions, with their requests and clicks. Return how many there were.

    Files that have not changed `since` that time are passed over.
    """
    impressions: set[str] = set()
    theirs: Counter[str] = Counter()
    sizes: dict[str, int] = {}
    files = []
    for path in _files(folder, "impressions", since):
        for _, rows in _blocks(path, ["user", "impression", "request"]):
            users = rows["user"].combine_chunks().dictionary_encode(null_encoding="encode")
            is_theirs = is_forgotten(users.dictionary.to_pandas())[users.indices.to_numpy()]
            if len(found := rows.filter(is_theirs)):
                files.append(path)
                impressions.update(found["impression"].to_pylist())
                theirs.update(found["request"].to_pylist())
                calls = rows["request"].filter(pc.is_in(rows["request"], found["request"]))
                for call, size in Counter(calls.to_pylist()).items():
                    sizes[call] = sizes.get(call, 0) + size
    if not impressions:
        return 0
    # What a call asked for several users at once is nobody's own, and the others still need it.
    requests = {call for call, size in sizes.items() if theirs[call] == size}
    # Impressions go last: they alone tell whose the other rows are, should this be interrupted.
    for paths, column, values in [
        (_files(folder, "requests"), "request", requests),
        (_files(folder, "events"), "impression", impressions),
        (dict.fromkeys(files), "impression", impressions),
    ]:
        for path in paths:
            _remove_rows(path, column, pa.array(values, pa.string()))
    return len(impressions)


def _remove_rows(path: Path, column: str, values: pa.Array) -> None:
    def mark_rows() -> Iterator[tuple[bytes, BoolArray]]:
        for lines, rows in _blocks(path, [column]):
            yield lines, pc.is_in(rows[column], values).to_numpy()

    if not any(is_removed.any() for _, is_removed in mark_rows()):
        return
    with _lock(path.parents[1]):
        kept = 0
        with atomic(path) as scratch, pa.output_stream(scratch) as file:
            for lines, is_removed in mark_rows():
                rows = filter(bytes.strip, lines.splitlines(keepends=True))
                kept += file.write(b"".join(compress(rows, ~is_removed)))
        if not kept:
            path.unlink()


def is_log(path: Path) -> bool:
    return (path / "impressions").is_dir()


def read_log(folder: Path, columns: Sequence[str] = COLUMNS) -> pd.DataFrame:
    """Return one row for each first pick, with `clicked`. A call's rows keep their order.

    Text comes as categories. Of `MORE_COLUMNS`, `options` is the JSON of all the keywords that
    held for the pair, and `uploads` says that the request brought photos, which are not logged.
    """
    if not is_log(folder):
        raise InputError(f"{folder} is no log of `serve --log`: it has no folder `impressions`.")
    for name in set(columns) - {*COLUMNS, *MORE_COLUMNS}:
        raise unknown_name("column", name, COLUMNS + MORE_COLUMNS)
    events = _table(folder, "events", ["impression", "event"])
    clicks = events["impression"].filter(pc.equal(events["event"], "click")).unique()
    stored = {*columns, "impression"} - {"clicked"}
    if "options" in stored:
        stored.add("request")
    wanted = [*columns, *(stored - {*columns, "impression"})]

    def compact(rows: pa.Table) -> pa.Table:
        rows = rows.append_column("clicked", pc.is_in(rows["impression"], clicks)).select(wanted)
        return pa.table(
            {
                name: values.combine_chunks().dictionary_encode()
                if values.type == pa.string() and name != "impression"
                else values
                for name, values in zip(wanted, rows.columns, strict=True)
            }
        )

    table = _table(folder, "impressions", sorted(stored), compact)
    frame = table.to_pandas(types_mapper={pa.int32(): pd.Int32Dtype()}.get, split_blocks=True)
    if "options" in stored:
        frame["options"] = _all_options(frame, _table(folder, "requests", ["request", "options"]))
    return frame[list(columns)]


def _all_options(frame: pd.DataFrame, requests: pa.Table) -> pd.Categorical:
    """Lay each pair's own options over its call's. Each distinct combination is parsed once."""
    of_calls = requests.to_pandas().drop_duplicates("request").set_index("request")["options"]
    calls, own = frame["request"].cat, frame["options"].cat
    numbers, shared = pd.factorize(of_calls.reindex(calls.categories, fill_value="{}"))
    width = len(own.categories)
    rows, pairs = pd.factorize(numbers[calls.codes] * width + own.codes.to_numpy())
    merged = [
        to_json(json.loads(shared[pair // width]) | json.loads(own.categories[pair % width]))
        for pair in pairs
    ]
    codes, texts = pd.factorize(np.array([text.decode() for text in merged], object))
    return pd.Categorical.from_codes(codes[rows], texts)


def _table(
    folder: Path, table: str, names: list[str], step: Callable[[pa.Table], pa.Table] = lambda t: t
) -> pa.Table:
    parts = [step(rows) for path in _files(folder, table) for _, rows in _blocks(path, names)]
    return pa.concat_tables(parts or [step(_schema(names).empty_table())])


def _schema(names: Iterable[str]) -> pa.Schema:
    return pa.schema({name: _TYPES.get(name, pa.string()) for name in ("format", *names)})


def _files(folder: Path, table: str, since: float = 0) -> Iterator[Path]:
    """A file may have been compressed since, as .gz or .zst."""
    for path in sorted((folder / table).glob("[!.]*.jsonl*")):
        with suppress(FileNotFoundError):
            if path.stat().st_mtime >= since:
                yield path


def _blocks(path: Path, names: list[str]) -> Iterator[tuple[bytes, pa.Table]]:
    """Yield whole lines with their rows. A last line that is cut off is still being written."""
    with suppress(FileNotFoundError), pa.input_stream(path) as file:  # It may expire meanwhile.
        rest = b""
        while more := file.read(_BLOCK_BYTES):
            lines, end, rest = (rest + more).rpartition(b"\n")
            if end:
                yield _parse(path, lines + end, names)
        if _is_row(rest):
            yield _parse(path, rest + b"\n", names)


def _parse(path: Path, lines: bytes, names: list[str]) -> tuple[bytes, pa.Table]:
    schema = _schema(names)
    reading = pyarrow.json.ReadOptions(use_threads=False, block_size=len(lines) + 1)
    parsing = pyarrow.json.ParseOptions(schema, unexpected_field_behavior="ignore")
    try:
        rows = pyarrow.json.read_json(pa.BufferReader(lines), reading, parsing)
    except pa.ArrowInvalid as error:
        whole = list(filter(_is_row, every := lines.splitlines(keepends=True)))
        if len(whole) == len(every):
            check_format(json.loads(whole[0]), FORMAT, path)
            raise InputError(f"{path} is damaged: {brief(error)}") from error
        log.warning(f"Passed over {len(every) - len(whole):,} damaged lines of {path}.")
        return _parse(path, b"".join(whole), names) if whole else (b"", schema.empty_table())
    check_format({"format": pc.max(rows["format"]).as_py() or FORMAT}, FORMAT, path)
    return lines, rows


def _is_row(line: bytes) -> bool:
    try:
        return isinstance(json.loads(line), dict)
    except ValueError:
        return False
