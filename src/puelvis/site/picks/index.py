"""The catalogue laid out for requests: ids as dense integers, and what each photo shows."""

from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from puelvis.core.arrays import BoolArray, FloatArray, Groups, IntArray, unit
from puelvis.geometry.projection import Projection, lower_half
from puelvis.io.ids import as_text, match_id
from puelvis.models.batch_scorer import BatchScorer, People, choose_crowd
from puelvis.site.model.model import SavedModel

Box = tuple[float, float, float, float]
"""Left, top, right and bottom, as shares of the upright photo."""


class Entry(NamedTuple):
    item: str
    author: str
    folder: str
    shown: bool
    """False where a rule or one of the site's conditions hides it."""
    caption: str | None


class Index:
    """A photo is its position in the catalogue. The scorers know it by its row of `encoded`."""

    def __init__(self, model: SavedModel) -> None:
        catalogue, self.model = model.catalogue, model
        self._columns: dict[str, np.ndarray] = {}
        self.rows = catalogue["row"].to_numpy()
        self.author, authors = pd.factorize(catalogue["author"], sort=True)
        self.item, items = pd.factorize(catalogue["item"])
        table = model.users.dropna()
        # A user whose photos were all taken down is still in a model's table of users.
        places = authors.get_indexer(table)
        is_absent = places < 0
        places[is_absent] = len(authors) + np.arange(is_absent.sum())
        users = authors.append(pd.Index(table[is_absent]))
        self.user_ids, self.item_ids = users, items
        self.items: list[str] = items.tolist()
        self.users: list[str] = users.tolist()
        self._item_numbers = dict(zip(self.items, range(len(items)), strict=True))
        self._user_numbers = dict(zip(self.users, range(len(users)), strict=True))
        self.photos = np.append(catalogue["photo"].to_numpy(object), np.array([None]))
        """Each photo's id. Photo -1 is None."""

        everything = np.arange(len(catalogue))
        self.by_item = Groups.of_sizes(everything, np.bincount(self.item))
        self.by_author = Groups.by(self.author, everything, len(users))
        read = np.flatnonzero(catalogue["in_history"])
        self.history = Groups.by(self.author[read], read, len(users))
        table_rows = np.full(len(users), -1)
        table_rows[places] = table.index
        self.batch_scorer = self._batch_scorer(table_rows, read)
        groups = [self.author, catalogue["cluster"], catalogue["duplicates"]]
        self.groups = np.array(groups, np.int32)
        is_shown = shown_mask(catalogue)
        self.is_shown = None if is_shown.all() else is_shown

    def _batch_scorer(self, table_rows: IntArray, read: IntArray) -> BatchScorer:
        author, item = np.zeros((2, len(self.model.encoded)), np.int64)
        author[self.rows], item[self.rows] = self.author, self.item
        history = Groups(self.rows[self.history.values], self.history.offsets)
        is_known = history.sizes > 0 if self.model.scorer.reads_history else table_rows >= 0
        crowd = choose_crowd(self.user_ids, is_known)
        people = People(table_rows, history, crowd, author, item, self.rows[read])
        return BatchScorer(self.model.scorer, self.model.encoded, people)

    def column(self, name: str) -> np.ndarray:
        if name not in self._columns:
            self._columns[name] = self.model.catalogue[name].to_numpy()
        return self._columns[name]

    def embeddings(self, photos: IntArray) -> FloatArray:
        return self.model.embeddings.take(self.rows.take(photos), axis=0)

    def content(self, photos: IntArray) -> FloatArray:
        """Return the part of the embeddings that says what the photos show."""
        return self.model.projection.content(self.embeddings(photos))

    @cached_property
    def shuffled(self) -> IntArray:
        """The shown photos by a hash of their ids, so that any prefix is a stable sample."""
        photos = self.only_shown(np.argsort(self.column("key")))
        return photos if len(photos) else np.zeros(1, int)

    @cached_property
    def subjects(self) -> "Subjects":
        return Subjects(self, self.model.projection.spreads)

    @cached_property
    def likeness(self) -> "Likeness":
        return Likeness(self.model.projection, self.embeddings(self.shuffled[:PAIRED_SAMPLE]))

    @cached_property
    def item_names(self) -> dict[str, str]:
        """The names of the items that have one, by id."""
        names = self.model.catalogue["item_name"].iloc[self.by_item.offsets[:-1]].tolist()
        return {item: name for item, name in zip(self.items, names, strict=True) if name}

    def item_name(self, item: str) -> str:
        """Return what to call an item: its name, or else its id."""
        number = self.item_number(item)
        return self.item_names.get(self.items[number], self.items[number]) if number >= 0 else item

    def crop(self, photo: str, aspect: float) -> Box | None:
        """Return the box of this width over height that keeps the subject, if the size is known."""
        if (number := self.photo_number(photo)) < 0:
            return None
        return self.crop_boxes(np.array([number]), aspect)[0]

    def crop_boxes(self, photos: IntArray, aspect: float) -> list[Box | None]:
        """Return the largest boxes of this shape, each as nearly centred on its subject as fits."""
        names = "width", "height", "subject_x", "subject_y"
        width, height, *subject = (self.column(name).take(photos) for name in names)
        excess = np.maximum(width, 1) / np.maximum(height, 1) / aspect
        sides = np.minimum([1 / excess, excess], 1)
        centres = np.array(subject, float)
        centres[np.isnan(centres)] = 0.5
        starts = np.minimum(np.maximum(centres - sides / 2, 0), 1 - sides)
        boxes = zip(*np.concatenate([starts, starts + sides]).round(5).tolist(), strict=True)
        return [box if side else None for box, side in zip(boxes, height.tolist(), strict=True)]

    @cached_property
    def _photo_numbers(self) -> dict[str, int]:
        return dict(zip(self.photos[:-1].tolist(), range(len(self.rows)), strict=True))

    def user_number(self, user: object) -> int:
        return _number(user, self._user_numbers)

    def user_id(self, number: int, named: object) -> str:
        """Spell a user as the catalogue does, or else as they were named."""
        return self.users[number] if number >= 0 else as_text(named).strip()

    def item_number(self, item: object) -> int:
        return _number(item, self._item_numbers)

    def photo_number(self, photo: object) -> int:
        return _number(as_text(photo).replace("\\", "/"), self._photo_numbers)

    def photo_id(self, number: int) -> str | None:
        """The n-th photo that came with a request has the number -2 - n, and the id "given:n"."""
        return self.photos[number] if number >= -1 else f"given:{-2 - number}"

    def unknown_ids(self, options: Mapping[str, Any]) -> Iterator[tuple[str, str, list[str]]]:
        """Yield each option that names ids which the model lacks, with their kind and the ids."""
        for name in ("exclude", "among", "liked", "history"):
            kind = "item" if name == "history" else "photo"
            number = self.item_number if name == "history" else self.photo_number
            ids = (getattr(each, "item", each) for each in options.get(name) or ())
            if unknown := [one[:200] for one in ids if isinstance(one, str) and number(one) < 0]:
                yield name, kind, unknown

    def photos_of(self, user: str) -> list[str]:
        number = self.user_number(user)
        return self.photos[self.by_author[number]].tolist() if number >= 0 else []

    def only_shown(self, photos: IntArray) -> IntArray:
        return photos if self.is_shown is None else photos[self.is_shown[photos]]

    @cached_property
    def folders(self) -> list[str]:
        return self.model.catalogue["folder"].unique().tolist()

    def find(self, photo: str) -> Entry | None:
        if (n := self.photo_number(photo)) < 0:
            return None
        item, author = self.items[self.item[n]], self.users[self.author[n]]
        folder, caption = (self.model.catalogue[name].iat[n] for name in ("folder", "caption"))
        is_shown = self.is_shown is None or bool(self.is_shown[n])
        return Entry(item, author, folder, is_shown, caption or None)


def shown_mask(catalogue: pd.DataFrame) -> BoolArray:
    """Mark the photos that no rule or condition hides."""
    return catalogue["allowed"].to_numpy() & ~catalogue["avoided"].to_numpy()


def _number(asked: object, numbers: dict[str, int]) -> int:
    """Return the number of an id, however a table or a URL has spelt it; -1 if it is unknown."""
    if isinstance(asked, str) and asked in numbers:
        return numbers[asked]
    return numbers.get(match_id(as_text(asked), numbers), -1)


_SAMPLE_SIZE, _MAX_PHOTOS_FITTED, _MAX_AUTHORS_PER_ITEM = 4096, 16_384, 64
_EXPANSION_SAMPLE, _EXPANSION_SHARE = 2048, 0.04
_MIN_AXIS_WEIGHT = 0.15
"""The weight of an axis along which items do not differ, where the best axis has 1."""


class Subjects:
    """The content axes, weighted by how far different authors' photos of one item agree on them."""

    def __init__(self, index: Index, spreads: FloatArray) -> None:
        shown = index.shuffled
        self.sampled = shown[:_SAMPLE_SIZE]
        self.sample = index.content(self.sampled)
        """A stable sample of the catalogue, and its content."""
        photos = _one_photo_per_author(index, shown)
        covariance = _agreement(unit(index.content(photos)), index.item[photos])
        agreement, axes = np.linalg.eigh(covariance)
        axes *= np.sqrt(agreement.clip(0) / max(agreement[-1], 1e-9) + _MIN_AXIS_WEIGHT)
        # Whitening is partly undone, since a kind of photo shows most in the wide directions.
        self.axes = (spreads[:, None] ** 0.25 * axes).astype(np.float32)
        self._subjects = self.of(self.sample[:_EXPANSION_SAMPLE])
        self._mean = self._subjects.mean(0)
        centred = self._subjects - self._mean
        self._covariance = centred.T @ centred / len(centred)
        self._sample_lengths = np.linalg.norm(self.sample @ self.axes, axis=1) + 1e-12
        self._lengths = np.zeros(len(index.item), np.float32)
        """Of each photo's content along the axes; 0 until it is first a candidate."""

    def of(self, content: FloatArray) -> FloatArray:
        """Map content to subjects, whose dot product is their similarity."""
        return unit(content @ self.axes)

    def expand(self, subject: FloatArray) -> FloatArray:
        """Add the catalogue's best matches to a subject, which steadies one of few examples."""
        count = max(int(_EXPANSION_SHARE * len(self._subjects)), 1)
        best = np.argpartition(self._subjects @ subject, -count)[-count:]
        return unit(subject) + unit(self._subjects[best].sum(0))

    def similarity(self, photos: IntArray, content: FloatArray, subject: FloatArray) -> FloatArray:
        """Compare photos with a subject, in standard deviations of the catalogue."""
        lengths = self._lengths.take(photos)
        if not lengths.all():
            is_new = lengths == 0
            found = np.linalg.norm(content[is_new] @ self.axes, axis=1) + 1e-12
            lengths[is_new] = self._lengths[photos[is_new]] = found
        return self._compare(content, lengths, subject)

    def sample_similarity(self, subject: FloatArray) -> FloatArray:
        """Do the same for the `sample`."""
        return self._compare(self.sample, self._sample_lengths, subject)

    def scale(self, subject: FloatArray) -> FloatArray:
        """Scale a subject so that its similarities have a standard deviation of 1."""
        return subject / np.sqrt(max(subject @ self._covariance @ subject, 1e-12))

    def _compare(self, content: FloatArray, lengths: FloatArray, subject: FloatArray) -> FloatArray:
        subject = self.scale(subject)
        return content @ (self.axes @ subject) / lengths - self._mean @ subject


def _one_photo_per_author(index: Index, shown: IntArray) -> IntArray:
    """Choose one photo of each author of some items, since one visit's photos agree on anything."""
    reviews = index.item[shown] * len(index.users) + index.author[shown]
    photos = shown[np.sort(np.unique(reviews, return_index=True)[1])]
    items, firsts, item = np.unique(index.item[photos], return_index=True, return_inverse=True)
    by_item = Groups.by(firsts.argsort().argsort()[item], photos, len(items))
    return by_item.values[by_item.positions < _MAX_AUTHORS_PER_ITEM][:_MAX_PHOTOS_FITTED]


def _agreement(content: FloatArray, item: IntArray) -> FloatArray:
    """Return the covariance between different photos of one item. The photos come item by item."""
    starts = np.flatnonzero(np.diff(item, prepend=-1))
    sizes = np.diff(starts, append=len(item))
    sums, weights = np.add.reduceat(content, starts), 1 / np.maximum(sizes - 1, 1)
    own = (content * weights.repeat(sizes)[:, None]).T @ content
    return ((sums * weights[:, None]).T @ sums - own) / len(content)


_LIKENESS_AXES, _UNWHITENING = 32, 0.75
PAIRED_SAMPLE = 256
"""The number of photos whose pairs give the scale of `Likeness`."""


class Likeness:
    """Says how surely two photos show the same subject, such as a dish or a view.

    The unit is the standard deviation among unrelated photos of the site, so one line serves every
    encoder: under one that tells subjects apart poorly, few pairs reach it. Unlike `Subjects`, it
    learns nothing from the items, so it can judge whether one item's photos agree.
    """

    def __init__(self, projection: Projection, sample: FloatArray) -> None:
        """`sample` holds the embeddings of some photos of the site, in a random order."""
        self._weights = projection.spreads[:_LIKENESS_AXES] ** _UNWHITENING
        subjects = self.of(sample[:PAIRED_SAMPLE])
        cosines = (subjects @ subjects.T)[np.triu_indices(len(subjects), 1)]
        usual, deviation = lower_half(cosines) if len(cosines) else (0.0, 1.0)
        self._usual: float = usual
        # Where a site has few subjects, so many pairs share one that they swell the deviation.
        by_chance = len(self._weights) ** -0.5
        self._deviation = float(np.clip(deviation, by_chance / 2, by_chance))

    def of(self, embeddings: FloatArray) -> FloatArray:
        """Map embeddings to unit vectors, in the few wide directions where subjects differ."""
        return unit(embeddings[..., : len(self._weights)] * self._weights)

    def deviations(self, cosines: FloatArray) -> FloatArray:
        return (cosines - self._usual) / self._deviation
