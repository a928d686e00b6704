"""An editor's review: the pair of photos that would teach most, and the file of their choices."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow
import pyarrow.parquet
from filelock import FileLock

from puelvis.core.arrays import FloatArray, IntArray
from puelvis.core.errors import InputError, as_input_error
from puelvis.io.files import atomic, check_format
from puelvis.site.feedback.learner import axis_weights, is_showable
from puelvis.site.model.catalogue import photo_numbers
from puelvis.site.model.model import SavedModel
from puelvis.site.model.record import Record, keys_of

PhotoPairs = Sequence[tuple[str, str]]
_DRAWN, _COMPARED = 4096, 256
_REMEMBERED = 512
"""So many of the latest choices shape the next pair, which bounds its cost."""
_TASTE_SCALE = 0.5
"""The prior standard deviation of the editor's taste, in units of a choice's noise."""


class Question(NamedTuple):
    item: str
    left: str
    right: str


def next_pair(model: SavedModel, choices: PhotoPairs, skipped: PhotoPairs = ()) -> Question | None:
    """Return two showable photos of one item, or None where no new pair is left.

    Of some hundred random pairs, it is the one whose answer would most reduce the variance that
    the `choices` so far leave, each a winner and a loser. The same arguments give the same pair.
    """
    catalogue = model.catalogue
    rng = np.random.default_rng([len(choices), len(skipped)])
    asked = photo_numbers(model.catalogue, keys_of([*chain(*choices, *skipped)])).reshape(-1, 2)
    pairs = _draw_pairs(model, asked, rng)
    if not len(pairs):
        return None
    made = asked[: len(choices)]
    made = made[(made >= 0).all(1)][-_REMEMBERED:]
    rows = catalogue["row"].to_numpy()[np.vstack([pairs, made])]
    embeddings = axis_weights(model) * model.embeddings[rows]
    gaps = _TASTE_SCALE * (embeddings[:, 0] - embeddings[:, 1])
    best = pairs[_information(gaps[: len(pairs)], gaps[len(pairs) :]).argmax()]
    left, right = catalogue["photo"].iloc[rng.permutation(best)]
    return Question(catalogue["item"].iloc[best[0]], left, right)


def _information(offered: FloatArray, made: FloatArray) -> FloatArray:
    """Return how much variance an answer to each offered pair would take from all of them.

    The arguments are differences of features, shape (pairs, width). Close calls get no favour:
    their answers are mostly noise.
    """
    covariance = np.linalg.inv(np.eye(made.shape[1]) + made.T @ made)
    between = offered @ covariance @ offered.T
    return (between**2).sum(1) / (1 + between.diagonal())


def _draw_pairs(model: SavedModel, asked: IntArray, rng: np.random.Generator) -> IntArray:
    """Draw pairs of showable photos of one item that are no near-duplicates, and are new."""
    catalogue = model.catalogue
    photos = np.flatnonzero(is_showable(model))
    if len(photos) < 2:
        return np.zeros((0, 2), int)
    # The catalogue is sorted by item, so a photo's partner is drawn from those that follow it.
    items = catalogue["item"].array
    is_first = np.append(True, items[1:] != items[:-1])
    item = np.cumsum(is_first)[photos]
    later = np.searchsorted(item, item, "right") - np.arange(len(photos)) - 1
    ends = np.cumsum(later)
    if ends[-1] <= _DRAWN + len(asked):
        numbers = rng.permutation(ends[-1])
        first = np.searchsorted(ends, numbers, "right")
        second = first + ends[first] - numbers
    else:  # By photo and not by pair, or the largest item would get nearly all.
        first = rng.choice(np.flatnonzero(later), _DRAWN)
        second = first + rng.integers(1, later[first], endpoint=True)
    pairs = photos[np.column_stack([first, second])]
    shot = catalogue["duplicates"].to_numpy()[pairs]
    code = np.array([len(catalogue), 1])
    is_new = ~np.isin(pairs @ code, np.sort(asked, axis=1) @ code)
    return pairs[is_new & (shot[:, 0] != shot[:, 1])][:_COMPARED]


FORMAT = 1
_KEY = "puelvis.choices"
_SCHEMA = pyarrow.schema(
    {
        "winner": pyarrow.string(),
        "loser": pyarrow.string(),
        "agreed": pyarrow.bool_(),
        "time": pyarrow.timestamp("ms", "UTC"),
        "id": pyarrow.string(),
    },
    metadata={_KEY: str(FORMAT)},
)
Row = dict[str, Any]


class Choices:
    """People choose slowly, so each choice rewrites the file, which is then always whole."""

    def __init__(self, path: Path) -> None:
        if path.suffix.lower() != ".parquet":
            raise InputError(f"--choices {path}: end the file's name in .parquet.")
        self.path = path.absolute()

    def read(self) -> list[Row]:
        if not self.path.exists():
            return []
        with as_input_error((pyarrow.ArrowException, OSError), f"Cannot read {self.path}"):
            # From memory, since another worker may replace the file between two reads of it.
            table = pyarrow.parquet.read_table(pyarrow.BufferReader(self.path.read_bytes()))
        version = (table.schema.metadata or {}).get(_KEY.encode())
        check_format({"format": (version or b"1").decode(errors="replace")}, FORMAT, self.path)
        if not version or table.column_names != _SCHEMA.names:
            raise InputError(
                f"{self.path} was not written by this page, so it stays as it is. Start the "
                "server with --choices and another file."
            )
        return table.to_pylist()

    def add(self, choice: str, winner: str, loser: str, *, agreed: bool) -> list[Row]:
        """A choice that is sent again under its id replaces itself. Return all choices."""
        with self._edit(lambda row: row["id"] == choice) as rows:
            values = winner, loser, agreed, datetime.now(UTC), choice
            rows.append(dict(zip(_SCHEMA.names, values, strict=True)))
        return rows

    def remove(self, choice: str) -> list[Row]:
        with self._edit(lambda row: row["id"] == choice) as rows:
            return rows

    def forget(self, record: Record) -> int:
        """Remove the choices that name a forgotten user's photo. Return how many there were.

        Nobody knows any longer whose a photo was that was taken down, so its choices go too.
        """
        if not len(record.forgotten) or not (rows := self.read()):
            return 0
        photos = pd.Series([row[side] for row in rows for side in ("winner", "loser")], dtype="str")
        authors = record.held("erased")["name"].astype("uint64")
        is_theirs = pd.Index(keys_of(photos)).isin(authors.index[authors.isin(record.forgotten)])
        if not (gone := set(photos[is_theirs | record.takes_down(photos.to_frame("photo"))])):
            return 0
        with self._edit(lambda row: row["winner"] in gone or row["loser"] in gone) as kept:
            return len(rows) - len(kept)

    @contextmanager
    def _edit(self, is_removed: Callable[[Row], bool]) -> Iterator[list[Row]]:
        with as_input_error(OSError, f"Cannot write {self.path}", "Name other --choices."):
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with FileLock(self.path.with_name(f".{self.path.name}.lock")):
                yield (rows := [row for row in self.read() if not is_removed(row)])
                with atomic(self.path) as scratch:
                    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows, _SCHEMA), scratch)
