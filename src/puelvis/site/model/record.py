"""The record of moderation: all that a site has decided about its photos and users.

It belongs to a folder or a registered name, and outlives each model there. Every decision carries
its time, and so does its undoing. Two copies of a record therefore merge by keeping the later
entry, in any order, and what has changed is just the entries that the other copy lacks.
"""

import io
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, reduce
from pathlib import Path
from typing import Literal, Self, TypeAlias

import numpy as np
import pandas as pd
from pydantic import TypeAdapter

from puelvis.compat.saved_models import mark_keys
from puelvis.core.arrays import BoolArray, FloatArray, IntArray
from puelvis.core.errors import InputError, unknown_name
from puelvis.io.files import check_format

FORMAT = 2
Kind = Literal[
    "photo",  # A takedown, by the key of the photo's id. A copy's name is its original's key.
    "content",  # The same, by a hash of its file or its vector. The name is the photo's key.
    "fingerprint",  # What tells an altered copy, by the photo's key. The name is its author's key.
    "user",  # A forgotten user.
    "erased",  # A photo of a forgotten user, whose key is the name.
    "mark",  # A photo or a user, as formats 1 and 2 hashed them.
    "condition",  # One of --show-if.
    "rejected",  # A photo that fails the named condition.
    "pin",
    "rule",
    "topic",
    "feedback",
]
TAKEDOWNS: tuple[Kind, ...] = ("photo", "content", "user", "mark")
_HIDING: tuple[Kind, ...] = (*TAKEDOWNS, "fingerprint", "condition", "rejected", "rule")
_UUID = r"(?i)^(?:0x|\{)?([0-9a-f]{8})" + "-?([0-9a-f]{4})" * 3 + r"-?([0-9a-f]{12})\}?$"
Ids: TypeAlias = Sequence[str] | pd.Series | pd.Index
Line = tuple[Sequence[float], float]
"""A direction in the encoder's terms, and the cosine above which a photo is of that kind."""
Vectors = tuple[tuple[float, ...], ...]


def keys_of(ids: Iterable[str]) -> IntArray:
    """Hash ids to 64 bits, quickly. Sorting by them gives a steady random order.

    The record holds only these, so that it does not name what was erased.
    """
    return pd.util.hash_array(np.array(ids, dtype=object), categorize=False)


def user_keys(users: Ids) -> IntArray:
    """Hash users' ids, alike for all the ways in which a database or a log spells one."""
    ids = pd.Series(users, dtype="str").str.strip()
    ids = ids.str.replace(r"^(\d+)\.0$", r"\1", regex=True)
    ids = ids.str.replace(r'^ObjectId\("?(\w+)"?\)$', r"\1", regex=True)
    uuids = ids.str.replace(_UUID, r"\1-\2-\3-\4-\5", regex=True).str.lower()
    return keys_of(uuids.where(ids.str.match(_UUID), ids))


@dataclass(frozen=True)
class Rule:
    """A kind of photo, taught by examples or words. A topic is stored as one too."""

    name: str
    encoder: str | None
    direction: tuple[float, ...] = ()
    """In the encoder's terms, so that any model of that encoder can apply it."""
    threshold: float = 0
    more_lines: tuple[Line, ...] = ()
    """A rule of a few examples has a line for each, and catches what any of them does."""
    examples: tuple[int, ...] = ()
    """The keys of the catalogue's photos that it was taught."""
    kept: tuple[int, ...] = ()
    """The counter-examples."""
    files: Vectors = ()
    """The vectors of examples from outside the catalogue, for when it is taught more."""
    kept_files: Vectors = ()
    texts: tuple[str, ...] = ()
    matches: tuple[int, ...] = ()
    """What it caught when it was taught, the surest first. No other model lets these through."""
    soft: bool = False
    """Its photos come last, and are not hidden."""

    def to_json(self) -> bytes:
        return _JSON.dump_json(self)

    @property
    def lines(self) -> tuple[Line, ...]:
        return (self.direction, self.threshold), *self.more_lines

    def fits(self, encoder: str | None, features: int) -> bool:
        return features == len(self.direction) and (
            self.encoder == encoder or None in (self.encoder, encoder)
        )

    def catches(self, margins: FloatArray, keys: IntArray) -> BoolArray:
        """Its examples and counter-examples stay on their side, wherever the line runs."""
        is_known = among(keys, self.examples + self.matches)
        return ((margins >= 0) | is_known) & ~among(keys, self.kept)


_JSON = TypeAdapter(Rule)


def among(keys: IntArray, some: Sequence[int]) -> BoolArray:
    return np.isin(keys, np.array(some, np.uint64))


def _entries(
    keys: IntArray, times: IntArray, holds: bool, name: object, data: object
) -> pd.DataFrame:
    table = pd.DataFrame({"time": times, "holds": holds, "name": name, "data": data}, keys)
    return table.astype({"name": "str", "data": object})


_NONE = _entries(np.zeros(0, np.uint64), np.zeros(0, np.int64), True, "", b"")


@dataclass(frozen=True, eq=False)
class Record:
    """It never changes: each method that decides something returns a new one."""

    tables: Mapping[Kind, pd.DataFrame] = field(default_factory=dict)
    """By key, oldest first: the `time`, whether it `holds` or was undone, a `name` and `data`."""

    def __len__(self) -> int:
        return sum(map(len, self.tables.values()))

    @property
    def latest(self) -> int:
        return max((int(table["time"].iloc[-1]) for table in self.tables.values()), default=0)

    def held(self, kind: Kind) -> pd.DataFrame:
        table = self.tables.get(kind, _NONE)
        return table[table["holds"]]

    def undone(self, kind: Kind) -> pd.DataFrame:
        table = self.tables.get(kind, _NONE)
        return table[~table["holds"]]

    def holds(self, kind: Kind, keys: IntArray | pd.Series) -> BoolArray:
        return pd.Index(keys).isin(self.held(kind).index)

    def decide(
        self,
        kind: Kind,
        keys: IntArray | pd.Series | pd.Index,
        name: str | Ids | np.ndarray = "",
        data: bytes | list[bytes] = b"",
        *,
        holds: bool = True,
        at: int | None = None,
    ) -> "Record":
        """Add decisions. They are later than all the others, even where a clock is wrong."""
        if not len(keys):
            return self
        start = max(time.time_ns(), self.latest + 1)
        times = np.full(len(keys), at) if at else start + np.arange(len(keys))
        names = name if isinstance(name, str) else np.asarray(name, object)
        table = _entries(np.asarray(keys, np.uint64), times, holds, names, data)
        return self | Record({kind: table[~table.index.duplicated(keep="last")]})

    def undo(self, kind: Kind, keys: IntArray | pd.Series | pd.Index) -> "Record":
        """Undo those of the decisions that hold."""
        held = self.held(kind)
        held = held[held.index.isin(keys)]
        return self.decide(kind, held.index, held["name"], holds=False)

    def __or__(self, other: "Record") -> "Record":
        """Merge two copies of one record: the later entry counts."""
        tables = {**self.tables, **other.tables}
        for kind in self.tables.keys() & other.tables.keys():
            both = pd.concat([self.tables[kind], other.tables[kind]])
            both = both.sort_values("time", kind="stable")
            tables[kind] = both[~both.index.duplicated(keep="last")]
        return Record(tables) if other else self

    def adopt(self, other: "Record") -> "Record":
        """Take over the record of another folder or name. Its undoing lifts nothing here."""
        return self | _of(
            (kind, table[table["holds"] | ~self.holds(kind, table.index)])
            for kind, table in other.tables.items()
        )

    def overruled_by(self, unseen: "Record") -> "Record":
        """Merge decisions whose makers had not seen ours. Clocks may differ, so hiding wins."""
        record = self | unseen
        for kind in _HIDING:
            lost = (held := unseen.held(kind))[~record.holds(kind, held.index)]
            record = record.decide(kind, lost.index, lost["name"], lost["data"].tolist())
        return record

    def after(self, moment: float) -> "Record":
        return _of((kind, table[table["time"] > moment]) for kind, table in self.tables.items())

    def since(self, other: "Record") -> "Record":
        """Return the entries that another copy lacks."""

        def lacking(table: pd.DataFrame, theirs: pd.DataFrame) -> pd.DataFrame:
            if table is theirs:
                return _NONE
            return table[table["time"] != theirs["time"].reindex(table.index, fill_value=0)]

        return _of((k, lacking(t, other.tables.get(k, _NONE))) for k, t in self.tables.items())

    def only(self, *kinds: Kind) -> "Record":
        return _of((kind, table) for kind, table in self.tables.items() if kind in kinds)

    def in_force(self) -> "Record":
        return _of((kind, self.held(kind)) for kind in self.tables)

    # Takedowns

    def takes_down(self, photos: pd.DataFrame) -> BoolArray:
        """Tell which rows of a catalogue were taken down, under this id or another.

        Only `photo` is needed. With `checksum` and `vector`, the content is known too.
        """
        keys = photos["key"] if "key" in photos else keys_of(photos["photo"])
        is_copy = np.zeros(len(photos), bool)
        for column in photos.columns.intersection(["checksum", "vector"]):
            is_copy |= self.holds("content", photos[column])
        is_copy &= ~pd.Index(keys).isin(self.undone("photo").index)
        return self.holds("photo", keys) | is_copy | self._marks("photo", photos["photo"])

    def forgets(self, users: Ids) -> BoolArray:
        if not len(self.forgotten):
            return np.zeros(len(users), bool)
        codes, distinct = pd.factorize(pd.Series(users, dtype="str"))
        found = self.holds("user", user_keys(distinct)) | self._marks("author", distinct)
        found |= self.holds("user", keys_of(distinct))  # Format 1 hashed an id as it was spelt.
        return np.append(found, False)[codes]  # A null id has the code -1.

    def bars(self, photos: pd.DataFrame) -> BoolArray:
        """Tell which rows of a catalogue were taken down, or have a forgotten `author`."""
        if not self.tables.keys() & {*TAKEDOWNS}:
            return np.zeros(len(photos), bool)
        return self.takes_down(photos) | self.forgets(photos["author"])

    @cached_property
    def forgotten(self) -> IntArray:
        """Hashes that change whenever the forgotten users do."""
        return np.union1d(self.held("user").index, self.held("mark").index)

    def _marks(self, kind: str, ids: Ids) -> BoolArray:
        if not len(self.held("mark")):  # They are slow to compute.
            return np.zeros(len(ids), bool)
        return self.holds("mark", mark_keys(kind, ids))

    def with_takedowns(self, photos: pd.DataFrame) -> "Record":
        """Take down some rows of a catalogue."""
        hashes = np.concatenate([photos["checksum"], photos["vector"]])
        names = np.tile(photos["key"].to_numpy().astype(str), 2)
        record = self.decide("content", hashes[hashes != 0], names[hashes != 0])
        return record.decide("photo", photos["key"])

    def without_takedowns(self, photos: Ids = (), users: Ids = ()) -> "Record":
        """Let photos, their copies, and users in again. What was erased does not come back."""
        keys, record = keys_of(photos), self.erase_forgotten()
        theirs = np.append(keys_of(users), user_keys(users))
        for kind in ("content", "photo", "erased"):
            names, lifted = self.held(kind)["name"], theirs if kind == "erased" else keys
            record = record.undo(kind, names.index[names.isin(lifted.astype(str))])
        record = record.undo("photo", keys).undo("fingerprint", keys).undo("user", theirs)
        if len(self.held("mark")):
            marks = np.append(mark_keys("photo", photos), mark_keys("author", users))
            return record.undo("mark", marks)
        return record

    # Decisions that have a name

    def names(self, kind: Kind) -> list[str]:
        return self.held(kind)["name"].tolist()

    def with_named(self, kind: Kind, name: str, data: bytes | None) -> "Record":
        """Make or replace a decision, or with None undo it."""
        if data is not None:
            if not name.strip():
                raise InputError(f"Give the {kind} a --name.")
            return self.decide(kind, keys_of([name]), name, data)
        if not (names := self.names(kind)):
            raise InputError(f"There is no {kind} to undo.")
        if name not in names:
            raise unknown_name(kind, name, names)
        return self.undo(kind, keys_of([name]))

    @property
    def conditions(self) -> list[str]:
        return self.names("condition")

    @cached_property
    def rules(self) -> dict[str, Rule]:
        return {name: _JSON.validate_json(data) for name, data in self._data("rule")}

    @cached_property
    def topics(self) -> dict[str, Rule]:
        return {name: _JSON.validate_json(data) for name, data in self._data("topic")}

    @property
    def feedback(self) -> dict[str, pd.DataFrame]:
        """The tables of feedback, less the rows of forgotten users. Each call reads them anew."""
        tables = {name: pd.read_parquet(io.BytesIO(data)) for name, data in self._data("feedback")}
        return {name: self._less_forgotten(table) for name, table in tables.items()}

    def with_feedback(self, name: str, table: pd.DataFrame | None) -> "Record":
        if table is None:
            return self.with_named("feedback", name, None)
        return self.with_named("feedback", name, self._less_forgotten(table).to_parquet())

    def with_forgotten(self, users: Ids) -> "Record":
        return self.decide("user", user_keys(users)).erase_forgotten()

    def erase_forgotten(self) -> "Record":
        """Erase the forgotten users' rows of feedback, and the fingerprints of their photos."""
        if not len(self.forgotten):
            return self
        authors = self.held("fingerprint")["name"].astype(np.uint64)
        record = self.undo("fingerprint", authors.index[authors.isin(self.forgotten)])
        for key, moment, _, name, data in self.held("feedback").itertuples():
            table = pd.read_parquet(io.BytesIO(data))
            if len(kept := self._less_forgotten(table)) < len(table):
                # Only just later, so that it replaces this table but no newer one elsewhere.
                keys = np.array([key], np.uint64)
                record = record.decide("feedback", keys, name, kept.to_parquet(), at=moment + 1)
        return record

    def _less_forgotten(self, table: pd.DataFrame) -> pd.DataFrame:
        if "user" not in table:
            return table
        return table[~self.forgets(table["user"])].reset_index(drop=True)

    def _data(self, kind: Kind) -> Iterator[tuple[str, bytes]]:
        return zip(self.names(kind), self.held(kind)["data"], strict=True)

    # Storage

    def write(self, path: Path) -> None:
        table = pd.concat(self.tables, names=["kind", "key"]).reset_index()
        table.attrs = {"format": FORMAT}
        table.to_parquet(path, index=False, compression="zstd", write_statistics=False)

    @classmethod
    def read(cls, path: Path, data: bytes | None = None) -> Self:
        """Give the file's `data` if it was read already, as to check it."""
        table = pd.read_parquet(io.BytesIO(data or path.read_bytes()))
        check_format(table.attrs, FORMAT, path)
        table.attrs = {}
        table = table.set_index("key").rename_axis(None)
        return cls({kind: rows.drop(columns="kind") for kind, rows in table.groupby("kind")})

    @cached_property
    def size(self) -> int:
        """About how many bytes it takes."""
        kinds: list[Kind] = ["rule", "topic", "feedback", "fingerprint"]
        return 32 * len(self) + sum(len(data) for kind in kinds for data in self.held(kind)["data"])


def _of(tables: Iterable[tuple[Kind, pd.DataFrame]]) -> Record:
    return Record({kind: table for kind, table in tables if len(table)})


def merged(segments: Iterable[Record]) -> Record:
    return reduce(Record.__or__, reversed([*segments]), Record())


def next_segment(stored: Sequence[Record], record: Record) -> tuple[int, Record]:
    """Return how many of the stored segments to keep, and the one to write after them.

    A segment is kept while it is over twice as large as what follows it. So there are few, and
    the large ones are seldom written again. What may be personal goes once it is replaced.
    """
    kept = len(stored)
    for number, segment in reversed([*enumerate(stored)]):
        if segment.only("feedback", "fingerprint").in_force().since(record):
            kept = number
    while True:
        rest = record.since(merged(stored[:kept]))
        if not kept or stored[kept - 1].size > 2 * rest.size:
            return kept, rest
        kept -= 1
